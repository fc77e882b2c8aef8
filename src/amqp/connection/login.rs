//! Who the peer is. The driver checks its credentials, since that takes time.

use super::{Connection, Phase};
use crate::access::{Credentials, User};
use crate::amqp::fault::Fault;
use crate::amqp::handshake::Handshake;
use crate::broker::api::{Command, Ending};
use crate::message::Condition;

impl Connection {
    /// To be answered with [`Self::on_login`].
    pub fn take_credentials(&mut self) -> Option<Credentials> {
        self.credentials.take()
    }

    /// `None` turns the peer away.
    pub fn on_login(&mut self, user: Option<User>) {
        let Phase::Handshake(Handshake::Checking { sasl }) = self.phase else {
            return;
        };
        match Handshake::conclude(sasl, user.is_some(), self.cx.out.tail()) {
            Ok(next) => {
                self.phase = Phase::after(next);
                self.change_user(user);
            }
            Err(fault) => self.close(Ending::Failed, Some(fault)),
        }
    }

    /// The peer's rights under new settings. `None` means that its login no longer holds.
    pub fn change_user(&mut self, user: Option<User>) {
        let Some(user) = user else {
            let cause = "the credentials that this connection logged in with are no longer valid";
            return self.shut_down(Fault::of(Condition::UnauthorizedAccess, cause));
        };
        self.cx.intake.require_user_id(user.user_id());
        let has_changed = self.user.replace(user.clone()).as_ref() != Some(&user);
        if has_changed && matches!(self.phase, Phase::Opening | Phase::Open) {
            self.cx.commands.push(Command::ChangeRights { user });
        }
    }
}
