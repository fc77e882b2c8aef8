//! Changes a byte of a stored message while the broker is down. Only that message may be lost.

use rusqlite::{Connection, OptionalExtension};

use super::send_spec::find_label;
use super::*;

impl Run {
    pub fn damage_a_message(&mut self) {
        let Some(file) = self.sim.journal_file() else {
            return;
        };
        let db = Connection::open(file).unwrap();
        let sql = "SELECT id, data FROM blocks WHERE body IS NULL
             LIMIT 1 OFFSET ? % max(1, (SELECT count(*) FROM blocks WHERE body IS NULL))";
        let block = db.query_row(sql, [self.random.u32(..)], |row| row.try_into());
        let Some((id, mut data)): Option<(i64, Vec<u8>)> = block.optional().unwrap() else {
            return;
        };
        let from = self.random.usize(..data.len());
        let Some((offset, label)) = find_label(&data[from..]) else {
            return;
        };
        data[from + offset] ^= 1;
        db.execute("UPDATE blocks SET data = ? WHERE id = ?", (data, id))
            .unwrap();
        self.trace(format_args!("label {label} is damaged in block {id}"));
        self.note("damaged message");
        self.damaged.insert(label);
        if let Some(stored) = self.oracle.stored.get_mut(&label) {
            stored.is_optional = true;
        }
    }
}
