//! The journal's log: a damaged file gives an error or a prefix of its frames, and whatever a sound
//! frame holds can be replayed or is refused.
#![no_main]

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::{LazyLock, Mutex};

use duemq::journal::tables::{Batch, Cell, Edit, Sink, Stored, Table};
use duemq::journal::{Backend, Change, IdCounter, JournalError, Layer, Result, sqlite};
use duemq_fuzz::bounded;
use duemq_fuzz::seeds::FRAME_SEPARATOR;
use xxhash_rust::xxh3::xxh3_64;

const EPOCH: u64 = 7;
const ALIGNMENT: usize = 4096;
const MAX_FRAMES: usize = 8;

/// Empty tables, and the files of a log.
struct Rig {
    backend: Backend,
    files: [File; 2],
}

static RIG: LazyLock<Mutex<Rig>> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    Mutex::new(Rig {
        backend: sqlite::open(&folder.path().join("journal.db")).unwrap(),
        files: [(); 2].map(|()| tempfile::tempfile().unwrap()),
    })
});

libfuzzer_sys::fuzz_target!(
    init: duemq_fuzz::seeds::write("log"),
    |input: &[u8]| {
        let rig = &mut *RIG.lock().unwrap();
        bounded(input, || {
            check_contents(rig, input);
            check_damage(rig, input);
        });
    }
);

impl Rig {
    fn replay(&mut self, halves: [&[u8]; 2]) -> Result<Layer> {
        for (file, bytes) in self.files.iter().zip(halves) {
            file.write_all_at(bytes, 0).unwrap();
            file.set_len(bytes.len() as u64).unwrap();
        }
        let replayed = sqlite::read_log(&self.files, EPOCH, 0, &mut *self.backend.reader);
        replayed.inspect_err(|error| assert!(matches!(error, JournalError::Damaged(_)), "{error}"))
    }
}

/// A frame whose header is sound, whatever it says.
fn frame(number: u64, length: u64, edits: &[u8]) -> Vec<u8> {
    let words = [EPOCH, number, length, xxh3_64(edits)].map(u64::to_le_bytes);
    let fields = words.as_flattened();
    let mut frame = [fields, &xxh3_64(fields).to_le_bytes(), edits].concat();
    frame.resize(frame.len().next_multiple_of(ALIGNMENT), 0);
    frame
}

struct Nowhere;

impl Sink for Nowhere {
    fn put(&mut self, _: &'static Table, _: &[Cell]) -> Result<()> {
        Ok(())
    }

    fn delete(&mut self, _: &'static Table, _: &[Cell]) -> Result<()> {
        Ok(())
    }
}

/// Takes the input for the edits of sound frames, and then for a header's number and length.
fn check_contents(rig: &mut Rig, input: &[u8]) {
    let parts = input
        .split(|byte| *byte == FRAME_SEPARATOR)
        .take(MAX_FRAMES);
    let frames = (1..)
        .zip(parts)
        .flat_map(|(number, edits)| frame(number, edits.len() as u64, edits));
    let log = Vec::from_iter(frames);
    if let Ok(layer) = rig.replay([&log, &[]]) {
        layer.write_to(&mut Nowhere).unwrap();
    }
    if let [number, length, ..] = input.as_chunks().0 {
        let [number, length] = [*number, *length].map(u64::from_le_bytes);
        drop(rig.replay([&frame(number, length, input), &log]));
    }
}

/// Takes the input for changes to single bytes of a log whose nth frame sets a counter to n.
fn check_damage(rig: &mut Rig, input: &[u8]) {
    let frames = (1..=MAX_FRAMES as u64).flat_map(|reserved_below| {
        let edit: Edit = IdCounter::edit(Change::Put(IdCounter { reserved_below }));
        let edits = postcard::to_vec(&vec![edit]).unwrap();
        frame(reserved_below, edits.len() as u64, &edits)
    });
    let sound = Vec::from_iter(frames);
    let mut log = sound.clone();
    for [frame, offset, flipped] in input.as_chunks().0.iter().take(3) {
        log[usize::from(*frame) % MAX_FRAMES * ALIGNMENT + usize::from(*offset)] ^= flipped;
    }
    let pairs = log.chunks(ALIGNMENT).zip(sound.chunks(ALIGNMENT));
    let is_whole = Vec::from_iter(pairs.map(|(now, before)| now == before));
    let (first, second) = log.split_at(log.len() / 2);
    let Ok(layer) = rig.replay([second, first]) else {
        return assert!(is_whole[..MAX_FRAMES - 1].contains(&false));
    };
    let counter = layer.of::<IdCounter>().range(..).next();
    let replayed = counter.map_or(0, |it| it.reserved_below as usize);
    assert!(
        !is_whole[replayed..].contains(&true),
        "a whole frame was left out"
    );
}
