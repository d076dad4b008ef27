//! Where a read pays: on the way in, before it asks the store, and before it reaches the origin.

use super::Engine;
use super::fetch::Errand;
use super::load::Load;
use super::read::Answer;
use crate::defence::layers::Payer;
use crate::defence::limit::{Permit, Priority};
use crate::entry::Entry;
use crate::stats::Count;
use crate::{Error, Key, Lookup, Source, Value};

impl<K: Key, V: Value> Engine<K, V> {
    /// Pays for a hit. One that cannot be paid for is left to `read`, which says why, and so is a
    /// client's absence, which costs a miss as well.
    #[inline(never)]
    pub(super) fn pay_for_hit(&self, payer: Payer, entry: &Entry<V>) -> bool {
        !(entry.is_absence() && self.layers.limits_misses(payer)) && self.layers.admit_one(payer)
    }

    /// Pays the client, the node and the cache for `keys` keys.
    pub(super) fn admit(&self, payer: Payer, keys: usize) -> Result<(), Error> {
        if !self.layers.apply_to(payer) {
            return Ok(());
        }
        let admitted = self.layers.admit(payer, keys.try_into().unwrap_or(u32::MAX));
        admitted.inspect_err(|_| self.counters.add(Count::Refused, keys as u64))
    }

    /// Charges for an absence that no load was paid for, and refunds a key that was refused.
    pub(super) fn settle(&self, payer: Payer, answer: Answer<V>) -> Answer<V> {
        if !self.layers.apply_to(payer) {
            return answer;
        }
        let unpaid =
            |found: &Lookup<V>| found.value().is_none() && found.source() != Source::Origin;
        let answer = match answer {
            Ok(found) if unpaid(&found) => self.layers.charge_miss(payer).map(|()| found),
            answer => answer,
        };
        if answer.as_ref().is_err_and(Error::is_refusal) {
            self.layers.refund(payer, 1);
        }
        answer
    }

    /// Pays for asking the store about a key. A client that has no misses left is stopped here,
    /// before it costs the store anything.
    pub(super) fn pay_for_fetch(&self, errand: &Errand<K, V>, at_store: bool) -> Result<(), Error> {
        self.layers.check_miss(errand.payer)?;
        if at_store { self.layers.call_store(0) } else { Ok(()) }
    }

    /// Keeps the loads whose clients can pay for a miss, and fails the others.
    pub(super) fn charge_misses(&self, loads: Vec<Load<K, V>>) -> Vec<Load<K, V>> {
        let charge = |load: Load<K, V>| match self.layers.charge_miss(load.errand.payer) {
            Ok(()) => Some(load),
            Err(refusal) => {
                load.errand.pilot.fail(refusal);
                None
            }
        };
        loads.into_iter().filter_map(charge).collect()
    }

    /// The permit for one query that makes all these loads.
    pub(super) async fn permit_to_load(
        &self,
        priority: Priority,
        loads: &[Load<K, V>],
    ) -> Result<Permit, Error> {
        let cost = loads.len() as u64 * u64::from(self.settings.cost);
        let permit = self.budget.permit_for(priority, cost).await.inspect_err(|_| {
            loads.iter().for_each(|load| self.layers.refund_miss(load.errand.payer));
        })?;
        Ok(permit.about((&self.name, loads.first().map(|load| &load.errand.key.name))))
    }

    /// The most keys in one query: what the origin takes, and its budget can pay for at once.
    pub(super) fn max_batch(&self) -> usize {
        self.origin.max_batch().min(self.budget.most_keys(self.settings.cost))
    }
}
