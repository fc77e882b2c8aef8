//! The log beside a SQLite journal: two files, which take a layer each in turn.
//!
//! A file is written from its start again once the tables have its layer. So a sync seldom has
//! metadata to commit, and what follows the last frame is left from earlier layers or runs.

use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use memmap2::MmapMut;
use xxhash_rust::xxh3::xxh3_64;

use super::files::{Files, with_suffix};
use crate::journal::log::unreadable;
use crate::journal::tables::{Columns, Edit, Reader, Sink, Table, with_checksum};
use crate::journal::{JournalError, Log, Result, Stalls};

pub(super) const SUFFIXES: [&str; 2] = ["-log0", "-log1"];
const POSITION: Table = Table::new("log_position", "", "epoch applied checksum");
/// Frames begin at multiples of this, so that a torn write harms no earlier one.
const ALIGNMENT: usize = 4096;
/// A small frame has zeros written ahead of it, so that the next ones need not lengthen the file.
const SMALL_FRAME: usize = 64 << 10;
const ZEROS_AHEAD: usize = 256 << 10;
const HUGE_PAGE: usize = 2 << 20;
/// What a file or the buffer may keep while it is not needed.
const SPARE_BYTES: usize = 4 << 20;

/// How far the tables are in a log.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Position {
    /// Random for each start, so that no frame of another run is taken. 0 if no log is needed.
    pub epoch: u64,
    pub applied: u64,
}

impl Position {
    pub fn read(db: &mut dyn Reader) -> Result<Self> {
        let (epoch, applied) = POSITION.only(db)?;
        Ok(Self { epoch, applied })
    }

    pub fn write(self, sink: &mut dyn Sink) -> Result<()> {
        sink.put(
            &POSITION,
            &with_checksum((self.epoch, self.applied).to_row()),
        )
    }
}

/// Is stored as four little-endian words, and their checksum.
#[derive(Clone, Copy)]
struct Header {
    epoch: u64,
    number: u64,
    length: u64,
    /// Of the edits.
    checksum: u64,
}

impl Header {
    const BYTES: usize = 40;

    fn write(self, to: &mut [u8]) {
        let words = [self.epoch, self.number, self.length, self.checksum].map(u64::to_le_bytes);
        let (fields, checksum) = to.split_at_mut(Self::BYTES - 8);
        fields.copy_from_slice(words.as_flattened());
        checksum.copy_from_slice(&xxh3_64(fields).to_le_bytes());
    }

    fn read(bytes: &[u8]) -> Option<Self> {
        let bytes = bytes.get(..Self::BYTES)?;
        let words: [[u8; 8]; 5] = bytes.as_chunks().0.try_into().ok()?;
        let [epoch, number, length, checksum, own] = words.map(u64::from_le_bytes);
        (own == xxh3_64(&bytes[..Self::BYTES - 8])).then_some(Self {
            epoch,
            number,
            length,
            checksum,
        })
    }
}

pub(super) fn paths(journal: &Path) -> [PathBuf; 2] {
    SUFFIXES.map(|suffix| with_suffix(journal, suffix))
}

/// Opens the files of a journal that needs its log.
pub(super) fn open_for_reading(journal: &Path) -> Result<Vec<File>> {
    let open = |path: PathBuf| {
        File::open(&path).map_err(|cause| match cause.kind() {
            ErrorKind::NotFound => JournalError::NoLog(path),
            _ => JournalError::Log(cause),
        })
    };
    paths(journal).into_iter().map(open).collect()
}

/// The frames of this run that are after `position`. Damage hides none but its own.
fn find_frames(file: &File, position: Position) -> io::Result<Vec<(Header, &File, u64)>> {
    let (mut frames, mut bytes, mut offset) = (Vec::new(), [0; Header::BYTES], 0);
    let length = file.metadata()?.len();
    while file.read_at(&mut bytes, offset)? == bytes.len() {
        match Header::read(&bytes).filter(|header| header.length <= length) {
            // A later frame could only be beyond this if this had been overwritten.
            Some(old) if old.epoch != position.epoch || old.number <= position.applied => break,
            Some(header) => {
                frames.push((header, file, offset + Header::BYTES as u64));
                offset += (Header::BYTES as u64 + header.length).next_multiple_of(ALIGNMENT as u64);
            }
            None => offset += ALIGNMENT as u64,
        }
    }
    Ok(frames)
}

/// Visits the edits of each frame after `position`, in order, and gives the number of the last.
pub(super) fn read_frames(
    files: &[File],
    position: Position,
    mut visit: impl FnMut(&[u8]) -> Result<()>,
) -> Result<u64> {
    let mut frames = Vec::new();
    for file in files {
        frames.extend(find_frames(file, position).map_err(JournalError::Log)?);
    }
    frames.sort_by_key(|(header, ..)| header.number);
    let (mut last, mut frames) = (position.applied, frames.into_iter().peekable());
    while let Some((header, file, offset)) = frames.next() {
        let mut edits = vec![0; header.length as usize];
        let is_sound = match file.read_exact_at(&mut edits, offset) {
            Err(cause) if cause.kind() == ErrorKind::UnexpectedEof => false,
            Err(cause) => return Err(JournalError::Log(cause)),
            Ok(()) => xxh3_64(&edits) == header.checksum,
        };
        // Each frame is synced before the next is written, so only the last can be torn.
        if header.number - 1 != last || !is_sound && frames.peek().is_some() {
            let lost = last + 1;
            let problem = format!("frame {lost} of its log is lost, and later ones are there");
            return Err(JournalError::Damaged(problem));
        }
        if is_sound {
            visit(&edits)?;
            last = header.number;
        }
    }
    Ok(last)
}

/// Past the page cache, a large write costs a fraction of the CPU. Some file systems refuse that.
fn open_for_writing(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.write(true);
    #[cfg(target_os = "linux")]
    {
        use std::os::unix::fs::OpenOptionsExt;
        let direct = rustix::fs::OFlags::DIRECT.bits().cast_signed();
        match options.clone().custom_flags(direct).open(path) {
            Err(error) if error.kind() == ErrorKind::InvalidInput => {}
            opened => return opened,
        }
    }
    options.open(path)
}

struct Half {
    file: File,
    length: u64,
}

impl Half {
    fn empty(&mut self) -> io::Result<()> {
        self.length = 0;
        self.file.set_len(0)
    }
}

pub(super) struct FileLog {
    halves: [Half; 2],
    /// Which half has the active layer, and where its next frame goes.
    current: usize,
    offset: u64,
    epoch: u64,
    last_frame: u64,
    buffer: Option<MmapMut>,
    stalls: Stalls,
    files: Arc<Files>,
}

impl FileLog {
    /// The tables must have all that the files hold.
    pub fn begin(files: Arc<Files>, epoch: u64, stalls: Stalls) -> io::Result<Self> {
        let half = |path: PathBuf| -> io::Result<Half> {
            let file = open_for_writing(&path)?;
            let length = file.metadata()?.len();
            Ok(Half { file, length })
        };
        let [first, second] = paths(&files.path).map(half);
        Ok(Self {
            halves: [first?, second?],
            current: 0,
            offset: 0,
            epoch,
            last_frame: 0,
            buffer: None,
            stalls,
            files,
        })
    }
}

/// Memory whose address suits a write past the page cache.
fn frame_buffer(length: usize) -> io::Result<MmapMut> {
    if length <= SMALL_FRAME + ZEROS_AHEAD {
        return MmapMut::map_anon(SMALL_FRAME + ZEROS_AHEAD);
    }
    let mut buffer = MmapMut::map_anon(length.next_multiple_of(HUGE_PAGE))?;
    // Without them, it is only slower.
    let _ = use_huge_pages(&mut buffer);
    Ok(buffer)
}

/// A device takes each run of contiguous memory as a piece of its own, and a virtual disk can be
/// twice as fast with a few large ones.
#[cfg(target_os = "linux")]
fn use_huge_pages(buffer: &mut MmapMut) -> io::Result<()> {
    use rustix::thread::{disable_transparent_huge_pages, transparent_huge_pages_are_disabled};
    buffer.advise(memmap2::Advice::HugePage)?;
    // The allocator turns them off for the whole process, to keep the heap small.
    if transparent_huge_pages_are_disabled()? {
        disable_transparent_huge_pages(false)?;
        buffer.fill(0);
        disable_transparent_huge_pages(true)?;
    }
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn use_huge_pages(_: &mut MmapMut) -> io::Result<()> {
    Ok(())
}

impl Log for FileLog {
    fn append(&mut self, edits: &[Edit]) -> Result<()> {
        let length = postcard::serialized_size(edits).map_err(unreadable)?;
        let padded = (Header::BYTES + length).next_multiple_of(ALIGNMENT);
        let half = &mut self.halves[self.current];
        let grows = self.offset + padded as u64 > half.length;
        let written = padded + usize::from(grows && padded <= SMALL_FRAME) * ZEROS_AHEAD;
        let end = self.offset + written as u64;
        if let Some(space) = self.files.space.as_ref().filter(|_| grows) {
            (self.stalls).wait_out(|| space.secure_for_log(self.current, end))?;
        }

        let buffer = self.buffer.take().filter(|buffer| buffer.len() >= written);
        let buffer = buffer.map_or_else(|| frame_buffer(written), Ok);
        let frame = &mut self.buffer.insert(buffer.map_err(JournalError::Log)?)[..written];
        let (header, rest) = frame.split_at_mut(Header::BYTES);
        let (payload, padding) = rest.split_at_mut(length);
        postcard::to_slice(edits, payload).map_err(unreadable)?;
        padding.fill(0);
        Header {
            epoch: self.epoch,
            number: self.last_frame + 1,
            length: length as u64,
            checksum: xxh3_64(payload),
        }
        .write(header);
        (half.file.write_all_at(frame, self.offset)).map_err(JournalError::Log)?;
        half.file.sync_data().map_err(JournalError::Sync)?;

        half.length = half.length.max(end);
        (self.offset, self.last_frame) = (self.offset + padded as u64, self.last_frame + 1);
        self.buffer.take_if(|buffer| buffer.len() > 2 * SPARE_BYTES);
        // A sync is worth nothing if the next start cannot find the files.
        self.files.check()
    }

    fn end_layer(&mut self) -> u64 {
        (self.current, self.offset) = (1 - self.current, 0);
        self.last_frame
    }

    fn rest(&mut self) -> Result<()> {
        self.buffer = None;
        // On a disk that something else has filled, space that is given back is lost to it.
        if self
            .files
            .space
            .as_ref()
            .is_none_or(|it| it.may_give_back())
        {
            let mut long = (self.halves.iter_mut()).filter(|it| it.length > SPARE_BYTES as u64 / 8);
            long.try_for_each(Half::empty).map_err(JournalError::Log)?;
        }
        Ok(())
    }
}
