//! The second half of a flight: query the origin, and fill the store.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tracing::{Instrument, debug_span};

use super::failures::{Attempt, Failed};
use super::fetch::LoadRequest;
use super::lease::{FillOutcome, Lease, Leases};
use super::pacer::Pacer;
use super::query::QueryStart;
use crate::budget::{Lane, Priority};
use crate::clock::Clock;
use crate::entry::Entry;
use crate::entry::codec::Codec;
use crate::feed::Feed;
use crate::filter::check::FilterCheck;
use crate::filter::gate::FilterAnswers;
use crate::key::Name;
use crate::limits::meter::Meter;
use crate::local::memory::Memory;
use crate::origin::AnyOrigin;
use crate::stats::Counters;
use crate::tasks::Tasks;
use crate::write::outbox::Outbox;
use crate::{Error, Key, Source, Value};

/// This many doubted keys, or a quarter of the batch, may share the query of keys that are not.
const FEW_DOUBTED: usize = 8;

/// Loads keys from the origin, under its budget.
pub(crate) struct Loader<K, V> {
    pub(crate) cache: Name,
    pub(crate) origin: Arc<dyn AnyOrigin<K, V>>,
    /// The origin is never asked for a value.
    pub(crate) computed: bool,
    pub(crate) compute_timeout: Duration,
    pub(crate) lane: Lane,
    /// The budget's tokens that one key takes.
    pub(crate) cost: u32,
    pub(crate) max_lag: Duration,
    pub(crate) clock: Clock,
    pub(crate) meter: Meter,
    pub(crate) leases: Leases,
    pub(crate) codec: Arc<Codec<K, V>>,
    pub(crate) memory: Arc<Memory<K, V>>,
    pub(crate) filter: Arc<FilterCheck>,
    pub(crate) pacer: Arc<Pacer>,
    pub(crate) counters: Arc<Counters>,
    pub(crate) feed: Arc<Feed>,
    pub(crate) outbox: Arc<Outbox>,
    pub(crate) tasks: Tasks,
}

/// How a value is to be filled.
#[derive(Clone, Copy)]
pub(crate) struct Filling {
    /// The longest that it may be fresh, if its caller has said.
    pub(crate) ttl: Option<Duration>,
    /// It is already known that it cannot be kept.
    pub(crate) is_overtaken: bool,
    /// Whether every reader who is waiting gets a value that cannot be kept.
    pub(crate) shares_overtaken: bool,
}

impl Filling {
    pub(super) const LOADED: Self = Self { ttl: None, is_overtaken: false, shares_overtaken: true };
}

pub(crate) struct Load<K, V> {
    pub(crate) request: LoadRequest<K, V>,
    /// `None` while the store cannot be used for this key.
    pub(crate) lease: Option<Lease>,
}

impl<K: Key, V: Value> Loader<K, V> {
    /// The most keys in one query: what the origin takes, and what its budget can pay for at once.
    pub(super) fn max_batch(&self) -> usize {
        self.origin.max_batch().min(self.lane.budget().most_keys(self.cost))
    }

    /// Makes all these loads, in one query if it can, and ends their flights.
    pub(super) async fn load(self: Arc<Self>, loads: Vec<Load<K, V>>) {
        let in_batch = loads.len() > 1;
        let mut loads = Vec::from_iter(loads.into_iter().filter_map(|it| self.admit(it, in_batch)));
        if loads.is_empty() {
            return;
        }
        let span = debug_span!("load", cache = &*self.cache, keys = loads.len());
        // A caller who computes reads one key at a time.
        if let Some(asker) = loads[0].request.asker.take() {
            return Box::pin(self.hand_over(loads.swap_remove(0), asker)).instrument(span).await;
        }
        let renewal = self.leases.renewal(leases_of(&loads));
        let is_doubted = |load: &Load<K, V>| load.request.priority.is_doubted();
        let doubted = loads.iter().filter(|load| is_doubted(load)).count();
        // A query for suspect values waits for no permit, and a doubted key has nothing to fall back on.
        let priorities = || loads.iter().map(|load| load.request.priority);
        let would_not_wait = priorities().min() == Some(Priority::IfFree)
            && priorities().any(|it| it == Priority::Doubted);
        let go_apart = would_not_wait || doubted > FEW_DOUBTED.max(loads.len() / 4);
        let (doubted, others) = loads.into_iter().partition(|load| go_apart && is_doubted(load));
        let both = async { tokio::join!(biased; self.query_all(others), self.query_all(doubted)) };
        renewal.during(pin!(both)).instrument(span).await;
    }

    /// Fails the load if its key has just failed, or its client cannot pay for a miss.
    fn admit(&self, load: Load<K, V>, in_batch: bool) -> Option<Load<K, V>> {
        let attempt = Attempt { in_batch, now: self.clock.now() };
        let failed = self.memory.failures.standing(&load.request.key.name, attempt);
        let store_knows_better = load.lease.is_some() && self.meter.store_is_shared;
        if let Some(failed) = failed.filter(|it| !(it.is_shared() && store_knows_better)) {
            self.end_with(load.request, failed);
            return None;
        }
        if let Err(refusal) = self.meter.charge_miss(load.request.payer) {
            load.request.guard.fail(refusal);
            return None;
        }
        Some(load)
    }

    /// Ends a load that got no answer. If the origin was the cause, the key is not tried again at once.
    pub(super) fn fail(&self, load: Load<K, V>, error: &Error, in_batch: bool) {
        let (Load { request, lease }, now) = (load, self.clock.now());
        let (attempt, has_old_value) = (Attempt { in_batch, now }, request.guard.has_old_value());
        let failed = self.memory.failures.after(&request.key.name, error, attempt, has_old_value);
        let Some(failed) = failed else { return self.refuse(request, error.clone()) };
        if let Some(mut lease) = lease {
            lease.failure = failed.to_share();
        }
        self.end_with(request, failed);
    }

    /// Ends the flight with the key's failure, and remembers it unless the flight was fenced.
    pub(crate) fn end_with(&self, request: LoadRequest<K, V>, failed: Failed) {
        let (LoadRequest { key, guard, .. }, error) = (request, failed.error(self.clock.now()));
        self.lane.health().note_failed_load(&key.name, &error, guard.has_old_value());
        guard.fail_and(error, || self.memory.failures.remember(&key.name, failed));
    }

    pub(crate) fn refuse(&self, request: LoadRequest<K, V>, refusal: Error) {
        if request.is_optional() && refusal.is_refusal() {
            self.pacer.pause(self.clock.now());
            request.guard.decline();
        } else {
            request.guard.fail(refusal);
        }
    }

    /// Answers the flight's readers, and keeps the entry unless the flight was fenced.
    /// Says whether it was kept.
    pub(super) fn complete(
        &self,
        request: LoadRequest<K, V>,
        entry: Entry<V>,
        source: Source,
    ) -> bool {
        let LoadRequest { key, guard, .. } = request;
        if !entry.is_absence() {
            self.filter.note_found(&key.name, &FilterAnswers::NONE);
        }
        self.memory.failures.forget(&key.name);
        let mut kept = false;
        guard.complete(entry, source, |entry| {
            self.memory.entries.keep(&key.key, entry.clone());
            kept = true;
        });
        kept
    }

    /// Ends the flight with this value, and says whether it is kept.
    pub(crate) async fn fill(
        &self,
        mut load: Load<K, V>,
        value: Option<V>,
        start: QueryStart,
        filling: Filling,
    ) -> Result<bool, Error> {
        let (key, sent) = (&load.request.key, self.clock.now());
        let took = sent.since(start.at);
        let record = self.codec.record(&key.key, value.as_ref(), start.snapshot, took, filling.ttl);
        let record = record.and_then(|record| load.request.pay_for(&record).map(|()| record));
        let mut record = match record {
            Ok(record) => record,
            Err(error) => {
                if value.is_some() {
                    self.filter.note_found(&load.request.key.name, &FilterAnswers::NONE);
                }
                self.fail(load, &error, false);
                return Err(error);
            }
        };
        let Load { request, lease } = load;
        let key = &request.key;
        if value.is_none() {
            self.filter.gate.observe_absent(&key.name, &FilterAnswers::NONE);
        }
        // The encoded value waits for its turn to be sent, and with no memory for that it is not stored.
        let encoded = if self.meter.store_is_shared { request.room } else { 0 };
        let outcome = match lease.and_then(|lease| request.tab.lend(encoded).map(|it| (lease, it)))
        {
            Some((lease, _)) if filling.is_overtaken => {
                let _ = lease.release(None).await;
                FillOutcome::Refused
            }
            None if filling.is_overtaken => FillOutcome::Refused,
            Some((lease, _memory)) => lease.fill(&record).await,
            None => FillOutcome::Unreached,
        };
        if let FillOutcome::Stored { keep_ms } = outcome {
            record.keep_ms = keep_ms;
        }
        let entry = Entry::new(value.map(Arc::new), &record, sent);
        let entry = self.codec.as_of(&key.key, entry, start.snapshot);
        let unstored_until = start.at + self.max_lag;
        Ok(match outcome {
            FillOutcome::Stored { .. } => {
                self.complete(request, entry, Source::Origin);
                true
            }
            FillOutcome::Unreached => {
                self.complete(request, entry.unstored(unstored_until), Source::Origin)
            }
            // A write has overtaken this load, so the value is good only for the readers who are
            // already waiting. The local entry is older still, and goes.
            FillOutcome::Refused => {
                let (LoadRequest { key, guard, .. }, entry) =
                    (request, entry.unstored(unstored_until));
                let remove = || self.memory.entries.remove(&key.key);
                match filling.shares_overtaken {
                    true => guard.complete(entry, Source::Origin, |_| remove()),
                    false => guard.discard(entry, remove),
                }
                false
            }
        })
    }
}

pub(super) fn leases_of<K, V>(loads: &[Load<K, V>]) -> impl Iterator<Item = &Lease> {
    loads.iter().filter_map(|load| load.lease.as_ref())
}
