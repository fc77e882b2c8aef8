//! A link on which the peer declares and discharges local transactions.

use std::collections::VecDeque;

use super::channel::{AnswerMode, Port};
use super::codec::{DecodeError, Fields, code};
use super::fault::Fault;
use super::inbound::{Inbound, InboundMessage};
use super::outcome::WireOutcome;
use super::transactions::{Gap, transaction_name};
use crate::broker::api::{Command, TransactionId};
use crate::message::wire::{Reader, Value};
use crate::message::{Condition, Refusal};

enum Control<'a> {
    Declare { global: bool },
    Discharge { name: &'a [u8], fail: bool },
}

impl<'a> Control<'a> {
    fn decode(message: &'a [u8]) -> Result<Self, DecodeError> {
        const EXPECTED: DecodeError = DecodeError::Expected("a declare or a discharge");
        let mut reader = Reader::new(message);
        while !reader
            .descriptor()?
            .ok_or(EXPECTED)?
            .is(0x77, "amqp:amqp-value:*")
        {
            reader.skip()?;
        }
        match Fields::read(&mut reader)? {
            (code::DECLARE, mut fields) => Ok(Self::Declare {
                global: fields.encoded()?.is_some(),
            }),
            (code::DISCHARGE, mut fields) => Ok(Self::Discharge {
                name: fields.required("txn-id", Value::as_bytes)?,
                fail: fields.flag("fail")?,
            }),
            _ => Err(EXPECTED),
        }
    }
}

/// A command that the broker has yet to answer.
struct Question {
    transaction: TransactionId,
    /// The delivery that asked; `None` for the rollback at the link's end.
    asker: Option<(u64, AnswerMode)>,
    /// What keeps the commit that it asked for from succeeding.
    gap: Option<Gap>,
}

pub struct Coordinator {
    pub inbound: Inbound,
    questions: VecDeque<Question>,
}

impl Coordinator {
    pub fn new(inbound: Inbound) -> Self {
        Self {
            inbound,
            questions: VecDeque::new(),
        }
    }

    pub fn is_waiting(&self) -> bool {
        !self.questions.is_empty()
    }

    pub fn on_message(&mut self, message: InboundMessage, port: &mut Port) -> Result<(), Fault> {
        if message.answer_mode.presettled {
            let text = "a declare or a discharge must be sent unsettled";
            return Err(Fault::of(Condition::IllegalState, text));
        }
        let id = u64::from(message.delivery_id);
        let answer_mode = AnswerMode {
            transaction: None,
            ..message.answer_mode
        };
        let asked = (message.payload.map_err(Fault::from)).and_then(|payload| ask(&payload, port));
        match asked {
            Ok((transaction, gap)) => {
                let asker = Some((id, answer_mode));
                self.questions.push_back(Question {
                    transaction,
                    asker,
                    gap,
                });
                Ok(())
            }
            Err(fault) => {
                self.inbound.answered(1);
                port.answer(id..=id, answer_mode, Err(&fault))
            }
        }
    }

    pub fn on_declared(
        &mut self,
        transaction: TransactionId,
        result: Result<(), Refusal>,
        port: &mut Port,
    ) -> Result<(), Fault> {
        let name = transaction_name(transaction);
        // One that is being discharged is forgotten when that is answered.
        if result.is_err() && port.cx.transactions.is_open(transaction) {
            port.cx.transactions.forget(transaction);
        }
        self.answer(
            transaction,
            result.map(|()| WireOutcome::Declared(name[..].into())),
            port,
        )
    }

    pub fn on_discharged(
        &mut self,
        transaction: TransactionId,
        result: Result<(), Refusal>,
        port: &mut Port,
    ) -> Result<(), Fault> {
        port.cx.transactions.forget(transaction);
        self.answer(transaction, result.map(|()| WireOutcome::Accepted), port)
    }

    /// Rolls back the transactions that were declared here and are still open.
    pub fn roll_back(&mut self, port: &mut Port) {
        for transaction in port.cx.transactions.close_all(port.attachment()) {
            port.cx.commands.push(Command::Discharge {
                transaction,
                commit: false,
            });
            self.questions.push_back(Question {
                transaction,
                asker: None,
                gap: None,
            });
        }
    }

    fn answer(
        &mut self,
        transaction: TransactionId,
        result: Result<WireOutcome, Refusal>,
        port: &mut Port,
    ) -> Result<(), Fault> {
        let index = self
            .questions
            .iter()
            .position(|it| it.transaction == transaction);
        let Some(Question {
            asker: Some((id, answer_mode)),
            gap,
            ..
        }) = index.and_then(|index| self.questions.remove(index))
        else {
            return Ok(());
        };
        self.inbound.answered(1);
        let fault = match result {
            Ok(outcome) => return port.answer(id..=id, answer_mode, Ok(outcome)),
            Err(refusal) => Fault::from(refusal),
        };
        port.answer(id..=id, answer_mode, Err(&fault))?;
        // AMQP has this one error end the link.
        match gap {
            Some(Gap::HalfSent) => Err(fault),
            _ => Ok(()),
        }
    }
}

/// Passes a control message on to the broker.
fn ask(message: &[u8], port: &mut Port) -> Result<(TransactionId, Option<Gap>), Fault> {
    let coordinator = port.attachment();
    let cx = &mut *port.cx;
    match Control::decode(message)? {
        Control::Declare { global: true } => Err(Fault::of(
            Condition::NotImplemented,
            "only local transactions are supported",
        )),
        Control::Declare { .. } if cx.transactions.len() >= cx.limits.max_links => {
            let limit = cx.limits.max_links;
            Err(Fault::over_limit(format!(
                "a connection may have {limit} open transactions"
            )))
        }
        Control::Declare { .. } => {
            cx.check_crowding(cx.transactions.len())?;
            let transaction = TransactionId(cx.next_id());
            cx.transactions.declare(transaction, coordinator);
            cx.commands.push(Command::Declare { transaction });
            Ok((transaction, None))
        }
        Control::Discharge { name, fail } => {
            let transaction = cx.transactions.find(name)?;
            if cx.transactions.coordinator(transaction) != Some(&coordinator) {
                let text = "the transaction was declared on another link";
                return Err(Fault::of(Condition::UnknownTransaction, text));
            }
            let gap = cx.transactions.close(transaction).filter(|_| !fail);
            if let Some(cause) = gap.map(Gap::cause) {
                cx.commands.push(Command::Doom { transaction, cause });
            }
            cx.commands.push(Command::Discharge {
                transaction,
                commit: !fail,
            });
            Ok((transaction, gap))
        }
    }
}
