//! A look at every tier that takes no lease, loads nothing and counts as no read.

use std::slice;

use super::Reader;
use super::decide::{Decision, Occasion, Situation, decide};
use crate::clock::Moment;
use crate::entry::Entry;
use crate::entry::codec::Asking;
use crate::key::Named;
use crate::store::{Peeked, Record, StoreKey};
use crate::{EntryState, EntryStatus, Error, Explanation, Key, Value};

impl<K: Key, V: Value> Reader<K, V> {
    pub(crate) async fn explain(&self, key: &Named<K>) -> Explanation {
        let stored = self.filter.ask_store(slice::from_ref(key), &self.memory.entries).await;
        let (Peeked { record, lease_ms, open_writes }, store_error) = match self.peek(key).await {
            Ok(peeked) => (peeked, None),
            Err(error) => (Peeked::default(), Some(error.to_string())),
        };
        let now = self.clock.now();
        Explanation {
            key: key.name.to_string(),
            gate: self.filter.explain(&key.name, &stored),
            hot: self.detector.is_hot(&key.key),
            flight: self.memory.flights.is_pending(&key.name),
            local: self.memory.entries.get(&key.key).map(|entry| self.status(&entry, now)),
            store: record.map(|record| self.status_of_record(&key.key, &record, now)),
            lease_seconds: lease_ms.map(|millis| millis as f64 / 1e3),
            open_writes,
            store_error,
        }
    }

    /// The state that an entry is in, whatever a reader would have to do before taking it.
    pub(crate) fn inspect(&self, entry: &Entry<V>, now: Moment) -> Decision {
        let trusted_until = self.feed.health.trusted_until();
        let situation = Situation { now, trusted_until, caught_up: false };
        decide(&self.policy, self.memory.candidate(entry), Occasion::Inspected, situation)
    }

    async fn peek(&self, key: &Named<K>) -> Result<Peeked, Error> {
        let epoch = self.feed.epoch().ok_or_else(|| self.feed.out_of_touch())?;
        self.admission.meter.admit_store_call(0)?;
        self.fetcher.leases.store.peek(&StoreKey { name: key.name.clone(), epoch }).await
    }

    fn status(&self, entry: &Entry<V>, now: Moment) -> EntryStatus {
        let (state, fresh_seconds) = match self.inspect(entry, now) {
            // This shows the entry's own deadline. The node's trust in the feed ends sooner, but is
            // renewed all the time.
            Decision::Serve | Decision::ServeAndRefresh | Decision::ServeOutdated => {
                (EntryState::Fresh, entry.life.fresh_until.since(now).as_secs_f64())
            }
            Decision::ServeStale { since } | Decision::ServeUnchecked { since } => {
                (EntryState::Stale, -now.since(since).as_secs_f64())
            }
            Decision::CatchUp | Decision::LoadIfFree | Decision::Load => (EntryState::Void, 0.0),
        };
        let age_seconds = now.since(entry.life.born).as_secs_f64();
        let (absence, bytes) = (entry.is_absence(), entry.size.into());
        EntryStatus { state, absence, bytes, age_seconds, fresh_seconds }
    }

    fn status_of_record(&self, key: &K, record: &Record, now: Moment) -> EntryStatus {
        let undecodable = EntryStatus {
            state: EntryState::Void,
            absence: record.bytes.is_none(),
            bytes: record.bytes.as_ref().map_or(0, |bytes| bytes.len() as u64),
            age_seconds: record.age_ms as f64 / 1e3,
            fresh_seconds: 0.0,
        };
        let asking = Asking { at: now, epoch: self.feed.health.last_epoch() };
        let entry = self.fetcher.codec.decode(key, record, asking, &self.memory);
        entry.map_or(undecodable, |entry| self.status(&entry, now))
    }
}
