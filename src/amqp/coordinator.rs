//! A link on which the peer declares and discharges local transactions.

use std::collections::VecDeque;

use super::channel::{Port, Terms};
use super::codec::{DecodeError, Fields, code};
use super::context::{Transaction, transaction_name};
use super::fault::Fault;
use super::inbound::{Arrival, Inbound};
use super::outcome::Outcome;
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
    asker: Option<(u64, Terms)>,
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

    pub fn on_message(&mut self, arrival: Arrival, port: &mut Port) -> Result<(), Fault> {
        if arrival.terms.presettled {
            let text = "a declare or a discharge must be sent unsettled";
            return Err(Fault::of(Condition::IllegalState, text));
        }
        let id = u64::from(arrival.delivery_id);
        let terms = Terms {
            transaction: None,
            ..arrival.terms
        };
        let asked = (arrival.payload.map_err(Fault::from)).and_then(|payload| ask(&payload, port));
        match asked {
            Ok(transaction) => {
                let asker = Some((id, terms));
                self.questions.push_back(Question { transaction, asker });
                Ok(())
            }
            Err(fault) => {
                self.inbound.answered(1);
                port.answer(id..=id, terms, Err(&fault))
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
        if result.is_err() && port.cx.transaction(&name).is_ok() {
            port.cx.transactions.remove(&transaction);
        }
        self.answer(
            transaction,
            result.map(|()| Outcome::Declared(name[..].into())),
            port,
        )
    }

    pub fn on_discharged(
        &mut self,
        transaction: TransactionId,
        result: Result<(), Refusal>,
        port: &mut Port,
    ) -> Result<(), Fault> {
        port.cx.transactions.remove(&transaction);
        self.answer(transaction, result.map(|()| Outcome::Accepted), port)
    }

    /// Rolls back the transactions that were declared here and are still open.
    pub fn roll_back(&mut self, port: &mut Port) {
        let place = port.place();
        for (&transaction, state) in &mut port.cx.transactions {
            if state.coordinator == place && std::mem::take(&mut state.open) {
                port.cx.commands.push(Command::Discharge {
                    transaction,
                    commit: false,
                });
                self.questions.push_back(Question {
                    transaction,
                    asker: None,
                });
            }
        }
    }

    fn answer(
        &mut self,
        transaction: TransactionId,
        result: Result<Outcome, Refusal>,
        port: &mut Port,
    ) -> Result<(), Fault> {
        let index = self
            .questions
            .iter()
            .position(|it| it.transaction == transaction);
        let Some((id, terms)) = index.and_then(|index| self.questions.remove(index)?.asker) else {
            return Ok(());
        };
        self.inbound.answered(1);
        match result {
            Ok(outcome) => port.answer(id..=id, terms, Ok(outcome)),
            Err(refusal) => port.answer(id..=id, terms, Err(&refusal.into())),
        }
    }
}

/// Passes a control message on to the broker.
fn ask(message: &[u8], port: &mut Port) -> Result<TransactionId, Fault> {
    let coordinator = port.place();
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
            cx.transactions.insert(
                transaction,
                Transaction {
                    coordinator,
                    open: true,
                },
            );
            cx.commands.push(Command::Declare { transaction });
            Ok(transaction)
        }
        Control::Discharge { name, fail } => {
            let transaction = cx.transaction(name)?;
            let state = cx.transactions.get_mut(&transaction);
            let Some(state) = state.filter(|it| it.coordinator == coordinator) else {
                let text = "the transaction was declared on another link";
                return Err(Fault::of(Condition::UnknownTransaction, text));
            };
            state.open = false;
            cx.commands.push(Command::Discharge {
                transaction,
                commit: !fail,
            });
            Ok(transaction)
        }
    }
}
