//! Plays the disk under a broker: reads the shim's trace, knows what is synced, and loses the rest.
//! It is as unkind as POSIX allows. Syncing a file does not save its name, nor that of its folder,
//! and what a failed sync did not write, no later one does.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bytes::{Buf, Bytes};
use fastrand::Rng;

const SECTOR: usize = 512;

/// What becomes of a file's unsynced changes.
#[derive(Clone, Copy, Debug)]
pub enum Loss {
    Nothing,
    Everything,
    Newest,
    SomeWrites,
    SomeSectors,
}

pub const LOSSES: [Loss; 5] = [
    Loss::Nothing,
    Loss::Everything,
    Loss::Newest,
    Loss::SomeWrites,
    Loss::SomeSectors,
];

enum Change {
    Write(usize, Bytes),
    Truncate(usize),
}

#[derive(Default)]
struct File {
    cached: Vec<u8>,
    synced: Vec<u8>,
    /// Each with its place in the trace.
    unsynced: Vec<(u64, Change)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Node {
    Folder,
    File(usize),
}

#[derive(Default)]
struct Name {
    synced: Option<Node>,
    current: Option<Node>,
}

#[derive(Default)]
pub struct Disk {
    names: BTreeMap<PathBuf, Name>,
    files: Vec<File>,
    /// The length of the traces read so far.
    read: u64,
}

impl Change {
    fn apply(&self, bytes: &mut Vec<u8>) {
        let (Self::Write(start, _) | Self::Truncate(start)) = *self;
        bytes.extend_from_slice(&vec![0; start.saturating_sub(bytes.len())]);
        match self {
            Self::Write(_, data) => {
                let (over, beyond) = data.split_at(data.len().min(bytes.len() - start));
                bytes[start..start + over.len()].copy_from_slice(over);
                bytes.extend_from_slice(beyond);
            }
            Self::Truncate(_) => bytes.truncate(start),
        }
    }

    fn into_sectors(self) -> Vec<Self> {
        let Self::Write(mut start, mut data) = self else {
            return vec![self];
        };
        let mut sectors = Vec::new();
        while !data.is_empty() {
            let length = data.len().min(SECTOR - start % SECTOR);
            sectors.push(Self::Write(start, data.split_to(length)));
            start += length;
        }
        sectors
    }
}

impl File {
    fn lose(&mut self, loss: Loss, random: &mut Rng) {
        let mut changes = Vec::from_iter(self.unsynced.drain(..).map(|(_, change)| change));
        let rarity = random.choice([2, 10, 100]).unwrap();
        if let Loss::SomeSectors = loss {
            changes = changes.into_iter().flat_map(Change::into_sectors).collect();
        }
        match loss {
            Loss::Nothing => {}
            Loss::Everything => changes.clear(),
            Loss::Newest => changes.truncate(random.usize(..=changes.len())),
            Loss::SomeWrites | Loss::SomeSectors => changes.retain(|_| random.u8(..rarity) > 0),
        }
        changes.iter().for_each(|it| it.apply(&mut self.synced));
        self.cached.clone_from(&self.synced);
    }
}

/// SQLite maps this file, so the shim cannot see its changes. It is never synced.
fn is_mapped(path: &Path) -> bool {
    path.as_os_str().as_bytes().ends_with(b"-shm")
}

impl Disk {
    /// Takes in the trace of a process that has died, and what it created under `root`.
    pub fn absorb(&mut self, trace: &Path, root: &Path) {
        let mut rest = Bytes::from(fs::read(trace).unwrap_or_default());
        fs::write(trace, []).unwrap();
        let (start, end) = (self.read, self.read + rest.len() as u64);
        self.read = end;
        // The kill may have cut the last record short.
        while rest.len() >= 32 {
            let place = end - rest.len() as u64;
            let [kind, number, path_length, data_length] = [(); 4].map(|()| rest.get_u64_ne());
            if (rest.len() as u64) < path_length + data_length {
                break;
            }
            let path = PathBuf::from(OsStr::from_bytes(&rest.split_to(path_length as usize)));
            let data = rest.split_to(data_length as usize);
            match kind as u8 {
                b'W' => self.change(&path, place, Change::Write(number as usize, data)),
                b'T' => self.change(&path, place, Change::Truncate(number as usize)),
                b'U' => self.names.entry(path).or_default().current = None,
                b'S' => self.sync(&path, start + number),
                b'E' => self.fail_sync(&path),
                b'F' => self.sync_folder(&path, &data),
                other => panic!("the trace has a record of kind {other}"),
            }
        }
        self.discover(root);
    }

    /// Says what each file lost.
    pub fn cut_power(&mut self, losses: &[Loss], random: &mut Rng) -> String {
        let mut choose = || *random.choice(losses).unwrap();
        let names = self.names.iter_mut();
        let chosen = Vec::from_iter(names.map(|(path, name)| (path, name, choose())));
        let (mut story, mut gone) = (String::new(), Vec::new());
        for (path, name, loss) in chosen {
            if gone.iter().any(|folder| path.starts_with(folder)) {
                name.current = None;
            } else if matches!(loss, Loss::Everything | Loss::SomeWrites) {
                name.current = name.synced;
            }
            name.synced = name.current;
            match name.current {
                Some(Node::File(index)) => self.files[index].lose(loss, random),
                Some(Node::Folder) => continue,
                None => gone.push(path),
            }
            story += &format!(" {}: {loss:?}", path.file_name().unwrap().display());
        }
        story
    }

    /// Makes the real files what this disk would show. A mapped file may be left stale.
    pub fn store(&self, random: &mut Rng) {
        for (path, name) in &self.names {
            match name.current {
                Some(Node::Folder) => {}
                Some(Node::File(_)) if is_mapped(path) && random.bool() => {}
                Some(Node::File(index)) => fs::write(path, &self.files[index].cached).unwrap(),
                None if path.is_dir() => fs::remove_dir_all(path).unwrap(),
                None if path.exists() => fs::remove_file(path).unwrap(),
                None => {}
            }
        }
    }

    fn node(&mut self, path: &Path) -> Node {
        let name = self.names.entry(path.to_owned()).or_default();
        *name.current.get_or_insert_with(|| {
            if path.is_dir() {
                return Node::Folder;
            }
            self.files.push(File::default());
            Node::File(self.files.len() - 1)
        })
    }

    fn change(&mut self, path: &Path, place: u64, change: Change) {
        if let Node::File(index) = self.node(path) {
            change.apply(&mut self.files[index].cached);
            self.files[index].unsynced.push((place, change));
        }
    }

    fn fail_sync(&mut self, path: &Path) {
        if let Node::File(index) = self.node(path) {
            self.files[index].unsynced.clear();
        }
    }

    fn sync(&mut self, path: &Path, began: u64) {
        if let Node::File(index) = self.node(path) {
            let file = &mut self.files[index];
            let covered = file.unsynced.partition_point(|(place, _)| *place < began);
            for (_, change) in file.unsynced.drain(..covered) {
                change.apply(&mut file.synced);
            }
        }
    }

    fn sync_folder(&mut self, folder: &Path, listing: &[u8]) {
        for name in listing.split(|&byte| byte == 0) {
            if !matches!(name, b"" | b"." | b"..") {
                self.node(&folder.join(OsStr::from_bytes(name)));
            }
        }
        for (path, name) in &mut self.names {
            if path.parent() == Some(folder) {
                name.synced = name.current;
            }
        }
    }

    fn discover(&mut self, folder: &Path) {
        for entry in fs::read_dir(folder).unwrap() {
            let path = entry.unwrap().path();
            if self.node(&path) == Node::Folder {
                self.discover(&path);
            }
        }
    }
}
