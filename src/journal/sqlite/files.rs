//! The files that make up an open journal, and how such files are made and synced.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use super::lock::Lock;
use super::space::Space;
use super::watch::Watch;
use crate::journal::Result;

/// Closing a handle to a database drops this process's SQLite locks on it, so each connection
/// keeps this until it has closed.
pub(super) struct Files {
    pub path: PathBuf,
    /// Only a broker's journal has these two.
    pub space: Option<Arc<Space>>,
    pub watch: Option<Watch>,
    pub lock: Lock,
}

impl Files {
    /// Fails if one has been deleted or moved.
    pub fn check(&self) -> Result<()> {
        self.watch.as_ref().map_or(Ok(()), Watch::check)
    }
}

pub(super) fn private_folder(path: &Path) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    builder.mode(0o700).recursive(true).create(path)
}

/// Syncs each folder on the way to a file, as far up as its file system goes. Any of them may have
/// been made by a process that was killed before it could do this.
pub(super) fn sync_name(file: &Path) -> io::Result<()> {
    let file = fs::canonicalize(file)?;
    let device = file.metadata()?.dev();
    for folder in file.ancestors().skip(1) {
        match File::open(folder) {
            // A folder that is closed to us is not of our making.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => break,
            Ok(folder) if folder.metadata()?.dev() != device => break,
            folder => folder?.sync_all()?,
        }
    }
    Ok(())
}

/// Syncs `file` again and again while `work` writes it, and also gives how that went. The disk then
/// works at the same time, and the log's syncs do not queue behind one long sync at the end.
pub(super) fn syncing_meanwhile<T>(
    file: Option<&File>,
    work: impl FnOnce() -> T,
) -> (T, io::Result<()>) {
    const INTERVAL: Duration = Duration::from_millis(2);
    let Some(file) = file else {
        return (work(), Ok(()));
    };
    let (working, is_working) = mpsc::channel::<()>();
    let sync = move || {
        while is_working.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
            file.sync_data()?;
        }
        Ok(())
    };
    thread::scope(|scope| {
        let syncing = thread::Builder::new().spawn_scoped(scope, sync);
        let done = work();
        drop(working);
        let joined = syncing.map_or(Ok(Ok(())), |thread| thread.join());
        (
            done,
            joined.unwrap_or_else(|it| std::panic::resume_unwind(it)),
        )
    })
}

/// SQLite gives the WAL the database's permissions.
pub(super) fn private_file(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.mode(0o600).read(true).write(true);
    options.create(true).truncate(false).open(path)
}

pub(super) fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
