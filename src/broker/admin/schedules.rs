//! The schedules that a request is about: one address's, or all.

use super::target::locate;
use crate::broker::address::Address;
use crate::broker::context::{Attempt, Context, invalid};
use crate::broker::router::Router;
use crate::journal::{AddressId, Result, Slot};
use crate::message::Record;

/// A scheduled message, and where it is.
pub struct Pick {
    pub address: AddressId,
    pub slot: Slot,
    pub record: Record,
}

#[derive(Clone, Copy)]
pub struct Schedules {
    pub only: Option<AddressId>,
}

impl Schedules {
    pub fn locate(cx: &Context, router: &Router, written: Option<&str>) -> Attempt<Self> {
        let found = written.map(|it| locate(cx, router, it)).transpose()?;
        if let Some(found) = found.filter(|found| found.subscription.is_some()) {
            let name = found.name();
            return invalid(format!(
                "{name:?} is a subscription, and its scheduled messages wait at its topic"
            ));
        }
        let only = found.map(|found| found.address.row.id);
        Ok(Self { only })
    }

    fn addresses(self, router: &Router) -> impl Iterator<Item = &Address> {
        let all = self.only.is_none().then(|| router.directory.addresses());
        let one = self.only.and_then(|id| router.directory.get(id));
        all.into_iter().flatten().chain(one)
    }

    /// How many messages they hold.
    pub fn count(self, router: &Router) -> u64 {
        self.addresses(router).map(|it| it.schedule.len()).sum()
    }

    /// What is pending under a schedule id in each. It must follow [`flush_schedules`].
    pub fn named(self, cx: &mut Context, router: &Router, name: &str) -> Result<Vec<Pick>> {
        let mut picks = Vec::new();
        for each in self.addresses(router).filter(|it| it.schedule.len() > 0) {
            let (address, found) = (each.row.id, each.schedule.find(&mut cx.store, name)?);
            picks.extend(found.map(|(slot, record)| Pick {
                address,
                slot,
                record,
            }));
        }
        Ok(picks)
    }
}

/// Has the journal's rows show what this turn has done so far.
pub fn flush_schedules(cx: &mut Context, router: &mut Router) -> Result<()> {
    let busy = router.directory.busy().iter().copied();
    let gathering = (router.directory.addresses()).filter(|it| it.schedule.is_gathering());
    for id in Vec::from_iter(busy.chain(gathering.map(|address| address.row.id))) {
        if let Some(address) = router.directory.touch(id) {
            address.schedule.flush(&mut cx.store)?;
        }
    }
    Ok(())
}
