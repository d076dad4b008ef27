//! A look at every tier that takes no lease, loads nothing and counts as no read.

use std::slice;
use std::time::Duration;

use super::Engine;
use crate::clock::Moment;
use crate::defence::gate::Verdict;
use crate::entry::Entry;
use crate::key::Named;
use crate::policy::freshness::Freshness;
use crate::store::{Peeked, Record, Slot};
use crate::{EntryState, EntryStatus, Error, Explanation, FilterState, GateVerdict, Key, Value};

impl<K: Key, V: Value> Engine<K, V> {
    pub(crate) async fn explain(&self, key: &Named<K>) -> Explanation {
        let evidence = self.gather_evidence(slice::from_ref(key)).await;
        let (Peeked { record, lease_ms, open_writes }, store_error) = match self.peek(key).await {
            Ok(peeked) => (peeked, None),
            Err(error) => (Peeked::default(), Some(error.to_string())),
        };
        let now = self.clock.now();
        let filter = self.gate.stats(self.contact.epoch(now).is_some());
        let gate = match (filter.state, self.judge(key, &evidence)) {
            (FilterState::Off, _) => GateVerdict::Off,
            (FilterState::Building, _) => GateVerdict::NotReady,
            (_, Verdict::Maybe) => GateVerdict::Maybe,
            (_, Verdict::Absent) if filter.rejecting => GateVerdict::Absent,
            _ => GateVerdict::Doubted,
        };
        Explanation {
            key: key.name.to_string(),
            gate,
            hot: self.heat.is_hot(&key.key),
            flight: self.flights.is_aloft(&key.name),
            local: self.local.get(&key.key).map(|entry| self.status(&entry, now)),
            store: record.map(|record| self.status_of_record(&key.key, &record, now)),
            lease_seconds: lease_ms.map(|millis| millis as f64 / 1e3),
            open_writes,
            store_error,
        }
    }

    async fn peek(&self, key: &Named<K>) -> Result<Peeked, Error> {
        let epoch = self.contact.epoch(self.clock.now()).ok_or_else(|| self.out_of_touch())?;
        self.layers.call_store(0)?;
        self.store.peek(&Slot { name: key.name.clone(), epoch }).await
    }

    fn status(&self, entry: &Entry<V>, now: Moment) -> EntryStatus {
        let life = self.life(entry);
        let window = self.settings.stale_while_revalidate.max(self.settings.stale_if_error);
        let window = if entry.is_absence() { Duration::ZERO } else { window };
        let (state, fresh_seconds) = match life.at(now, window) {
            // `life` ends with this node's trust in the feed, which is renewed all the time.
            Freshness::Fresh => {
                (EntryState::Fresh, entry.life.fresh_until.since(now).as_secs_f64())
            }
            Freshness::Stale => (EntryState::Stale, -now.since(life.fresh_until).as_secs_f64()),
            Freshness::Expired => (EntryState::Void, 0.0),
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
        self.decode(key, record, now).map_or(undecodable, |entry| self.status(&entry, now))
    }
}
