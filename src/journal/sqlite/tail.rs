//! Reads a journal's tables and the rest of its log, while its broker may be writing both.

use std::fs::File;
use std::path::Path;

use super::Database;
use super::log::{Position, open_for_reading, read_frames};
use super::open::{needs_upgrade, read_only, real_path};
use crate::journal::log::Replay;
use crate::journal::tables::Reader;
use crate::journal::{JournalError, Layer, Result};

/// Gives the tables and what they lack, which together are all that was accepted before the call.
/// The inner error is [`JournalError::NoLog`], as for a copy that was made with `sqlite3 .backup`.
pub(super) fn with_tail(path: &Path) -> Result<(Database, Result<Layer>)> {
    // The tables lack two layers at most, so they have everything once they have moved on twice.
    let (mut moves, mut doubts) = (0, 0);
    loop {
        let mut tables = read_only(path)?;
        if moves == 2 || needs_upgrade(&tables.db)? {
            return Ok((tables, Ok(Layer::default())));
        }
        let position = Position::read(&mut tables)?;
        let tail = read_tail(path, &mut tables, position);
        // Until the tables move on, no frame that they lack is overwritten.
        if Position::read(&mut read_only(path)?)? != position {
            moves += 1;
            continue;
        }
        match tail {
            // A frame can be written behind the search, and the next one ahead of it.
            Err(JournalError::Damaged(_)) if doubts < 8 => doubts += 1,
            Ok(_) | Err(JournalError::NoLog(_)) => return Ok((tables, tail)),
            Err(error) => return Err(error),
        }
    }
}

fn read_tail(path: &Path, tables: &mut Database, position: Position) -> Result<Layer> {
    match position.epoch {
        0 => Ok(Layer::default()),
        epoch => read_log(
            &open_for_reading(&real_path(path)?)?,
            epoch,
            position.applied,
            tables,
        ),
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
