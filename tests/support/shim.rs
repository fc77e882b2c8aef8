//! Builds `tests/shim/disk.c`, which lists its settings, and loads it into a command.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    // Another test program may be using the last build.
    let built = tempfile::NamedTempFile::new_in(folder).unwrap();
    let status = Command::new("cc")
        .args(["-std=c23", "-shared", "-fPIC", "-O2", "-o"])
        .arg(built.path())
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/shim/disk.c"))
        .status();
    assert!(status.expect("cannot run cc").success());
    let library = folder.join("disk.so");
    built.persist(&library).unwrap();
    library
});

/// Puts the shim between `command` and the files under `folder`, which must exist.
pub fn preload<'a>(command: &'a mut Command, folder: &Path) -> &'a mut Command {
    command
        .env("LD_PRELOAD", &*LIBRARY)
        .env("SHIM_FOLDER", folder.canonicalize().unwrap())
}
