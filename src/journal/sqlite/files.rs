//! The files that make up an open journal, and how such files are made.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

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
