//! A flight's second leg: query the origin, and fill the store.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tracing::{Instrument, debug_span};

use super::fetch::Errand;
use super::{Engine, together};
use crate::clock::Moment;
use crate::defence::gate::Evidence;
use crate::defence::lease::Lease;
use crate::defence::tags::Knowledge;
use crate::entry::{Entry, encode};
use crate::policy::jitter::lengthen;
use crate::settings::TEN_YEARS;
use crate::stats::Count;
use crate::store::Record;
use crate::{Error, Key, Source, Value};

pub(super) struct Load<K, V> {
    pub(super) errand: Errand<K, V>,
    /// `None` while the store cannot be used for this key.
    pub(super) lease: Option<Lease>,
}

impl<K: Key, V: Value> Engine<K, V> {
    pub(super) async fn load(self: Arc<Self>, loads: Vec<Load<K, V>>) {
        let loads = self.charge_misses(loads);
        let Some(priority) = loads.iter().map(|load| load.errand.priority).min() else { return };
        let keys: Vec<K> = loads.iter().map(|load| load.errand.key.key.clone()).collect();
        let query = async {
            let permit = self.permit_to_load(priority, &loads).await?;
            self.counters.add(Count::Queries, 1);
            let asked = (self.clock.now(), self.tags.knowledge());
            let rows = permit.query(self.origin.load(&keys)).instrument(debug_span!("query")).await;
            self.counters
                .add(Count::QueryMicros, self.clock.now().since(asked.0).as_micros() as u64);
            Ok::<_, Error>((rows?, asked))
        };
        let query = query.instrument(debug_span!("load", cache = self.name, keys = keys.len()));
        let outcome = tokio::select! {
            biased;
            outcome = query => outcome,
            never = self.keep_renewing(&loads) => match never {},
        };
        match outcome {
            Ok((rows, asked)) => {
                let mut rows: HashMap<K, V> = rows.into_iter().collect();
                let found = keys.iter().map(|key| rows.remove(key));
                together(loads.into_iter().zip(found).map(|(load, v)| self.fill(load, v, asked)))
                    .await;
            }
            Err(error) => loads.into_iter().for_each(|load| load.errand.pilot.fail(error.clone())),
        }
    }

    async fn keep_renewing(&self, loads: &[Load<K, V>]) -> Infallible {
        loop {
            tokio::time::sleep(self.renewal_period()).await;
            self.renew(loads).await;
        }
    }

    pub(super) fn renewal_period(&self) -> Duration {
        self.settings.lease / 3
    }

    pub(super) fn renew(&self, loads: &[Load<K, V>]) -> impl Future<Output: Send> + use<K, V> {
        let leases = loads.iter().filter_map(|load| load.lease.as_ref());
        together(leases.map(|lease| lease.renew(self.settings.lease)).collect::<Vec<_>>())
    }

    async fn fill(
        self: &Arc<Self>,
        load: Load<K, V>,
        value: Option<V>,
        (asked, known): (Moment, Knowledge),
    ) {
        let Load { errand, lease } = load;
        let sent = self.clock.now();
        let mut record =
            match self.record(&errand.key.key, value.as_ref(), known, sent.since(asked)) {
                Ok(record) => record,
                Err(error) => {
                    self.note_found(&errand.key.name, &Evidence::NONE);
                    return errand.pilot.fail(error);
                }
            };
        if value.is_none() {
            self.gate.observe_absent(&errand.key.name, &Evidence::NONE);
        }
        let filled = match lease {
            Some(lease) => lease.fill(&record).await.ok(),
            None => None,
        };
        record.keep_ms = filled.flatten().unwrap_or(record.keep_ms);
        let mut entry =
            self.tag(&errand.key.key, Entry::new(value.map(Arc::new), &record, sent), known);
        if filled.flatten().is_none() {
            entry.stored = false;
            entry.life = entry.life.fresh_at_most_until(asked + self.settings.max_lag);
        }
        match filled {
            // Refused: a write overtook this load, so it is good only for those who were waiting.
            // It has shown the local copy to be old all the same.
            Some(None) => {
                errand.pilot.land(entry, Source::Origin, |_| self.local.remove(&errand.key.key));
            }
            _ => self.land(errand, entry, Source::Origin),
        }
    }

    /// What the origin has just said, with its deadlines drawn.
    pub(super) fn record(
        &self,
        key: &K,
        value: Option<&V>,
        known: Knowledge,
        load_time: Duration,
    ) -> Result<Record, Error> {
        let settings = &self.settings;
        let (ttl, stale) = match value {
            Some(value) => {
                let chosen = self.choices.ttl.as_ref().and_then(|choose| choose(key, value));
                let stale = settings.stale_while_revalidate.max(settings.stale_if_error);
                (chosen.map_or(settings.ttl, |ttl| ttl.min(TEN_YEARS)), stale)
            }
            None => (settings.absent_ttl, Duration::ZERO),
        };
        let fresh = lengthen(ttl, settings.jitter, fastrand::f64());
        Ok(Record {
            bytes: value.map(|value| encode(value, known.place, settings.max_value)).transpose()?,
            version: fastrand::u64(..),
            age_ms: 0,
            fresh_ms: fresh.as_millis() as i64,
            keep_ms: if ttl.is_zero() { 0 } else { (fresh + stale).as_millis() as i64 },
            load_micros: load_time.as_micros().try_into().unwrap_or(u32::MAX),
        })
    }
}
