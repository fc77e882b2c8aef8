//! One turn's share of a job.

use crate::api::Job;
use crate::broker::context::Context;
use crate::broker::router::Router;
use crate::message::Refusal;

pub struct Slice<'a> {
    pub cx: &'a mut Context,
    pub router: &'a mut Router,
    pub job: &'a mut Job,
    /// How many messages the job may change in all.
    pub limit: u64,
    /// Messages that were sent after the job began have this id or a higher one.
    pub first_new_id: u64,
}

impl Slice<'_> {
    pub fn has_enough(&self) -> bool {
        self.job.affected >= self.limit
    }

    /// Notes a message that matched, and has to stay as it is.
    pub fn leave(&mut self, id: u64, refusal: &Refusal) {
        self.job.refused += 1;
        (self.job.error).get_or_insert_with(|| format!("message {id}: {refusal}"));
    }
}
