//! The log's files, as a crash, a power cut or damage can leave them.

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

use super::log::paths;
use super::open;
use super::open::read_only;
use crate::journal::tables::{Reader, Stored, Timed, list, plain_list};
use crate::journal::testing::Storage;
use crate::journal::*;

/// A killed broker's journal. Each of three frames of two pages has raised the counter of ids.
struct Killed(TempDir);

const FRAME: usize = 8192;

impl Killed {
    fn new() -> Self {
        let killed = Self(tempfile::tempdir().unwrap());
        let (mut storage, (mut journal, _)) =
            Storage::start(open(&killed.path()).unwrap()).unwrap();
        for reserved_below in [10, 20, 30] {
            journal.put(AnnotationsRow {
                subscription: SubscriptionId(1),
                place: 0,
                added: vec![1; 5000],
            });
            journal.put(IdCounter { reserved_below });
            storage.append(journal.commit(0).unwrap()).unwrap();
        }
        killed
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("journal.db")
    }

    fn change_log(&self, change: impl FnOnce(&mut Vec<u8>)) {
        let [file, _] = paths(&self.path());
        let mut bytes = fs::read(&file).unwrap();
        change(&mut bytes);
        fs::write(file, bytes).unwrap();
    }

    fn counter(&self) -> Result<u64> {
        let (_, (_, recovered)) = Storage::start(open(&self.path())?)?;
        Ok(recovered.next_id)
    }
}

#[test]
fn a_torn_last_frame_is_left_out() {
    assert_eq!(Killed::new().counter().unwrap(), 30);
    let tears: [fn(&mut Vec<u8>); 3] = [
        |log| log[2 * FRAME + 3] ^= 1,
        |log| log[2 * FRAME + 4096..][..512].fill(0),
        |log| log.truncate(2 * FRAME + 4096),
    ];
    for tear in tears {
        let killed = Killed::new();
        killed.change_log(tear);
        assert_eq!(killed.counter().unwrap(), 20);
    }
}

#[test]
fn damage_before_the_last_frame_is_refused_and_found_by_a_check() {
    for (offset, frame) in [(3, 1), (100, 1), (FRAME + 20, 2), (FRAME + 4200, 2)] {
        let killed = Killed::new();
        killed.change_log(|log| log[offset] ^= 1);
        let words = format!("frame {frame} of its log is lost");
        let report = super::check::check(&killed.path(), &|_, _| ()).unwrap();
        assert!(report.findings[0].contains(&words), "{report:?}");
        assert!(killed.counter().unwrap_err().to_string().contains(&words));
        // The refusal has harmed nothing.
        killed.change_log(|log| log[offset] ^= 1);
        assert_eq!(killed.counter().unwrap(), 30);
    }
}

#[test]
fn a_missing_log_is_refused() {
    for missing in 0..2 {
        let killed = Killed::new();
        let log = &paths(&killed.path())[missing];
        fs::rename(log, killed.0.path().join("away")).unwrap();
        assert!(matches!(killed.counter(), Err(JournalError::NoLog(_))));
        fs::rename(killed.0.path().join("away"), log).unwrap();
        assert_eq!(killed.counter().unwrap(), 30);
    }
}

#[test]
fn the_frames_of_another_run_are_never_applied() {
    let (killed, other) = (Killed::new(), Killed::new());
    killed.change_log(|log| *log = fs::read(&paths(&other.path())[0]).unwrap());
    assert_eq!(killed.counter().unwrap(), 1);
}

#[test]
fn a_damaged_position_does_not_pass_for_another_runs_log() {
    for damage in ["epoch = ~epoch", "epoch = 0", "applied = 3"] {
        let killed = Killed::new();
        let db = rusqlite::Connection::open(killed.path()).unwrap();
        (db.execute_batch(&format!("UPDATE log_position SET {damage}"))).unwrap();
        drop(db);
        let refusal = killed.counter().unwrap_err().to_string();
        assert!(refusal.contains("(table log_position) fails"), "{refusal}");
    }
}

#[test]
fn searches_by_time_use_an_index_and_no_sort() {
    fn plan<T: Timed>(db: &mut dyn Reader) -> String {
        let (order, zeros) = (
            plain_list(T::ORDER),
            list(T::ORDER, ", ", |_, _| "0".into()),
        );
        let condition = T::CONDITION.replace("?1", "1");
        let clauses = format!("WHERE {condition} AND ({order}) >= ({zeros}) ORDER BY {order}");
        let sql = format!(
            "EXPLAIN QUERY PLAN {}",
            <T as Stored>::TABLE.select(&clauses)
        );
        let steps = db.rows(&sql, &[]).unwrap();
        assert_eq!(steps.len(), 1, "{sql}");
        String::from_utf8(steps[0][3].bytes().unwrap().to_vec()).unwrap()
    }
    let killed = Killed::new();
    let db = &mut read_only(&killed.path()).unwrap();
    assert!(plan::<ReadyRow>(db).contains("INDEX expiring_blocks"));
    assert!(plan::<HistoryRow>(db).contains("INDEX retries"));
    assert!(plan::<ScheduledBlock>(db).contains("INDEX blocks_by_due"));
}
