//! Reads a journal's tables and the rest of its log, while its broker may be writing both.

use std::fs::File;
use std::path::{Path, PathBuf};

use super::Database;
use super::log::{Position, open_for_reading, read_frames};
use super::open::{needs_upgrade, read_only, real_path};
use crate::journal::log::Replay;
use crate::journal::tables::Reader;
use crate::journal::{JournalError, Layer, Result};

/// What the tables lack.
pub(super) enum Tail {
    Found(Box<Layer>),
    /// This file is not there, as for a copy that was made with `sqlite3 .backup`.
    Missing(PathBuf),
}

impl Tail {
    pub fn required(self) -> Result<Layer> {
        match self {
            Self::Found(layer) => Ok(*layer),
            Self::Missing(log) => Err(JournalError::NoLog(log)),
        }
    }
}

/// Together they have all that was accepted before the call.
pub(super) fn with_tail(path: &Path) -> Result<(Database, Tail)> {
    // The tables lack two layers at most, so they have everything once they have moved on twice.
    let (mut moves, mut doubts) = (0, 0);
    loop {
        let mut tables = read_only(path)?;
        if moves == 2 || needs_upgrade(&tables.db)? {
            return Ok((tables, Tail::Found(Box::default())));
        }
        let position = Position::read(&mut tables)?;
        let tail = read_tail(path, &mut tables, position);
        // Until the tables move on, no frame that they lack is overwritten.
        if Position::read(&mut read_only(path)?)? != position {
            moves += 1;
        } else if matches!(tail, Err(JournalError::Damaged(_))) && doubts < 8 {
            // A frame can be written behind the search, and the next one ahead of it.
            doubts += 1;
        } else {
            return Ok((tables, tail?));
        }
    }
}

fn read_tail(path: &Path, tables: &mut Database, position: Position) -> Result<Tail> {
    let Position { epoch, applied } = position;
    if epoch == 0 {
        return Ok(Tail::Found(Box::default()));
    }
    match open_for_reading(&real_path(path)?) {
        Err(JournalError::NoLog(log)) => Ok(Tail::Missing(log)),
        files => Ok(Tail::Found(
            read_log(&files?, epoch, applied, tables)?.into(),
        )),
    }
}

/// What `tables` lack of the log in `files`. They have its frames up to `applied`.
pub fn read_log(
    files: &[File],
    epoch: u64,
    applied: u64,
    tables: &mut dyn Reader,
) -> Result<Layer> {
    let (mut replay, position) = (Replay::default(), Position { epoch, applied });
    read_frames(files, position, |frame| replay.absorb(frame, tables))?;
    Ok(replay.layer)
}
