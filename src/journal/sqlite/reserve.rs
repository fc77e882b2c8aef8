//! Takes disk space before SQLite needs it, so that no other program can fill it.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use rustix::io::Errno;

use super::files::{private_file, with_suffix};
use super::lock::LockedFile;
use super::log;

const PLACEHOLDER_SUFFIX: &str = "-reserve";
/// The WAL's index has 8 bytes for each page, and grows by 32 KiB.
const WAL_BYTES_PER_INDEX_BYTE: u64 = super::PAGE_SIZE / 8;
const INDEX_MARGIN: u64 = 64 << 10;
/// Generous bounds on what a file system takes to list a file's extents.
const LISTING_MARGIN: u64 = 32 << 10;
const BYTES_PER_LISTING_BYTE: u64 = 64 << 10;

pub(super) struct Disk {
    pub size: u64,
    pub free: u64,
}

impl Disk {
    pub fn of(file: &File) -> io::Result<Self> {
        let status = rustix::fs::fstatvfs(file)?;
        let bytes = |blocks: u64| match status.f_blocks {
            // Some file systems report no size at all.
            0 => u64::MAX / 4,
            _ => blocks.saturating_mul(status.f_frsize).min(u64::MAX / 4),
        };
        Ok(Self {
            size: bytes(status.f_blocks),
            free: bytes(status.f_bavail),
        })
    }

    /// The measure of what is set aside: one for the WAL, and two in the placeholder.
    pub fn unit(&self) -> u64 {
        (self.size / 32).min(16 << 20)
    }
}

/// A clean stop deletes the WAL, so on a full disk a start needs some of the placeholder.
pub(super) fn free_space_to_open(journal: &Path) -> io::Result<()> {
    let path = with_suffix(journal, PLACEHOLDER_SUFFIX);
    if path.exists() {
        let placeholder = private_file(&path)?;
        let disk = Disk::of(&placeholder)?;
        release(&placeholder, disk.unit().saturating_sub(disk.free))?;
    }
    Ok(())
}

/// Says whether there was any to release.
fn release(placeholder: &File, bytes: u64) -> io::Result<bool> {
    let length = placeholder.metadata()?.len();
    if length.min(bytes) > 0 {
        placeholder.set_len(length.saturating_sub(bytes))?;
    }
    Ok(length > 0)
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Part {
    Database,
    Wal,
    Log(usize),
    /// A file that holds nothing but space. The database cannot hold its own for long:
    /// each checkpoint cuts it to size.
    Placeholder,
}

/// Closing the database or the index would drop SQLite's locks, so this outlives its connections.
pub(super) struct Reserve {
    database: Arc<LockedFile>,
    wal: File,
    index: File,
    logs: [File; 2],
    placeholder: File,
}

impl Reserve {
    pub fn open(journal: &Path, database: Arc<LockedFile>) -> io::Result<Self> {
        let existing = |suffix| {
            OpenOptions::new()
                .write(true)
                .open(with_suffix(journal, suffix))
        };
        Ok(Self {
            database,
            placeholder: private_file(&with_suffix(journal, PLACEHOLDER_SUFFIX))?,
            wal: existing("-wal")?,
            index: existing("-shm")?,
            logs: [existing(log::SUFFIXES[0])?, existing(log::SUFFIXES[1])?],
        })
    }

    pub fn disk(&self) -> io::Result<Disk> {
        Disk::of(&self.database)
    }

    /// Has a file own `wanted` bytes, as far as the disk can give them and keep `leave` free.
    /// Gives what it owns.
    pub fn hold(&self, part: Part, wanted: u64, leave: u64) -> io::Result<u64> {
        let file = match part {
            Part::Database => &self.database,
            Part::Wal => &self.wal,
            Part::Log(file) => &self.logs[file],
            Part::Placeholder => &self.placeholder,
        };
        let mut usable = u64::MAX;
        if part == Part::Wal {
            let index = wanted / WAL_BYTES_PER_INDEX_BYTE + INDEX_MARGIN;
            let index = hold(&self.index, index, 0, true)?;
            usable = (index - index % (INDEX_MARGIN / 2)) * WAL_BYTES_PER_INDEX_BYTE;
        }
        Ok(hold(file, wanted, leave, part != Part::Placeholder)?.min(usable))
    }

    /// As [`Self::hold`], but takes from the placeholder what the disk lacks.
    pub fn insist(&self, part: Part, wanted: u64) -> io::Result<u64> {
        loop {
            let held = self.hold(part, wanted, 0)?;
            // In small pieces, since another program may snatch what is released.
            let piece = wanted.saturating_sub(held).clamp(INDEX_MARGIN, 1 << 20);
            if held >= wanted || !release(&self.placeholder, piece)? {
                return Ok(held);
            }
        }
    }
}

fn hold(file: &File, wanted: u64, leave: u64, keep_length: bool) -> io::Result<u64> {
    // A file's count of blocks includes those in which the file system lists the rest.
    let listing = u64::from(keep_length) * (LISTING_MARGIN + wanted / BYTES_PER_LISTING_BYTE);
    let owned = || -> io::Result<u64> {
        let status = file.metadata()?;
        Ok(status
            .len()
            .max((status.blocks() * 512).saturating_sub(listing)))
    };
    let held = owned()?;
    if held >= wanted {
        return Ok(held);
    }
    // Some file systems give nothing when they cannot give all.
    let free = Disk::of(file)?.free.saturating_sub(leave + listing);
    let reachable = wanted.min(held + free);
    if reachable == held {
        return Ok(held);
    }
    let from = file.metadata()?.len().min(held);
    match allocate(file, from, reachable + listing - from, keep_length) {
        // Where space cannot be taken in advance, what is free is the best guess.
        Ok(()) | Err(Errno::OPNOTSUPP | Errno::NOSYS) => Ok(reachable),
        Err(Errno::NOSPC | Errno::DQUOT | Errno::FBIG | Errno::INTR) => owned(),
        Err(error) => Err(error.into()),
    }
}

#[cfg(target_os = "linux")]
fn allocate(file: &File, from: u64, length: u64, keep_length: bool) -> Result<(), Errno> {
    let mut flags = rustix::fs::FallocateFlags::empty();
    flags.set(rustix::fs::FallocateFlags::KEEP_SIZE, keep_length);
    rustix::fs::fallocate(file, flags, from, length)
}

#[cfg(not(target_os = "linux"))]
fn allocate(_: &File, _: u64, _: u64, _: bool) -> Result<(), Errno> {
    Err(Errno::OPNOTSUPP)
}
