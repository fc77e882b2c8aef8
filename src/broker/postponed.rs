//! Commands that their turn had no budget for, in order for each connection.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::api::{Command, ConnectionId, Output};
use super::outbox::Outbox;

/// A connection is asked to stop reading once it has more than its share of this many bytes waiting.
const MAX_WEIGHT: usize = 1 << 20;

#[derive(Default)]
struct Line {
    commands: VecDeque<Command>,
    weight: usize,
    is_held: bool,
}

#[derive(Default)]
pub struct Postponed {
    lines: FxHashMap<ConnectionId, Line>,
    /// The connections take turns, one command each.
    order: VecDeque<ConnectionId>,
}

fn weight(command: &Command) -> usize {
    size_of::<Command>()
        + match command {
            Command::Send {
                content: Ok((message, _)),
                ..
            } => message.stored().len(),
            _ => 0,
        }
}

impl Postponed {
    pub fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    #[inline]
    pub fn has(&self, connection: ConnectionId) -> bool {
        !self.is_empty() && self.lines.contains_key(&connection)
    }

    pub fn push_back(&mut self, outbox: &mut Outbox, connection: ConnectionId, command: Command) {
        let share = MAX_WEIGHT / self.order.len().max(1);
        let line = self.line_for(connection, &command);
        line.commands.push_back(command);
        if line.weight > share && !std::mem::replace(&mut line.is_held, true) {
            outbox.push(connection, Output::Hold(true));
        }
    }

    /// For a command whose turn has come, or for the rest of it.
    pub fn push_front(&mut self, connection: ConnectionId, command: Command) {
        let line = self.line_for(connection, &command);
        line.commands.push_front(command);
    }

    fn line_for(&mut self, connection: ConnectionId, command: &Command) -> &mut Line {
        let line = self.lines.entry(connection).or_insert_with(|| {
            self.order.push_back(connection);
            Line::default()
        });
        line.weight += weight(command);
        line
    }

    pub fn pop(&mut self, outbox: &mut Outbox) -> Option<(ConnectionId, Command)> {
        let connection = self.order.pop_front()?;
        let line = self.lines.get_mut(&connection)?;
        let command = line.commands.pop_front()?;
        line.weight -= weight(&command);
        let share = MAX_WEIGHT / (self.order.len() + 1);
        if line.weight <= share / 2 && std::mem::take(&mut line.is_held) {
            outbox.push(connection, Output::Hold(false));
        }
        match line.commands.is_empty() {
            true => drop(self.lines.remove(&connection)),
            false => self.order.push_back(connection),
        }
        Some((connection, command))
    }
}
