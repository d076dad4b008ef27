//! Asks the origin for some loads' rows, so that a bad key fails only itself.
//!
//! An origin answers a batch whole or not at all. A batch that fails is therefore asked for again in
//! halves, and those in halves, until the keys at fault stand alone.

use std::collections::HashMap;
use std::sync::Arc;

use tracing::{Instrument, debug_span};

use super::load::{Filling, Load, Loader};
use crate::clock::Moment;
use crate::error::Scope;
use crate::local::memory::Snapshot;
use crate::soft_clears::Flaw;
use crate::stats::Count;
use crate::store::together;
use crate::{Error, ErrorKind, Key, Value};

/// The most splits of one batch, which is enough for about fifty bad keys in the largest.
const MOST_SPLITS: usize = 500;

/// How things stood just before the origin was asked.
#[derive(Clone, Copy)]
pub(crate) struct QueryStart {
    pub(crate) at: Moment,
    pub(crate) snapshot: Snapshot,
}

/// Loads whose query has failed.
struct Unanswered<K, V> {
    loads: Vec<Load<K, V>>,
    error: Error,
}

impl<K, V> Unanswered<K, V> {
    /// Whether one key may be the cause. An error that does not say so is taken for a key's only
    /// while the origin `is_answering` the other half, so one that is failing gets two more queries.
    fn may_be_one_keys(&self, is_answering: bool) -> bool {
        let Self { loads, error } = self;
        let is_unexplained = error.kind() == ErrorKind::Origin && error.retry_after().is_none();
        loads.len() > 1
            && match error.scope() {
                Scope::Key => !error.is_refusal() && error.kind() != ErrorKind::Unsupported,
                Scope::Cache => is_answering && is_unexplained,
                Scope::Server | Scope::Memory | Scope::Caller => false,
            }
    }
}

impl<K: Key, V: Value> Loader<K, V> {
    pub(super) async fn query_all(&self, loads: Vec<Load<K, V>>) {
        let Some(whole) = self.query_and_fill(loads).await else { return };
        let give_up = self.clock.now() + self.lane.budget().timeout();
        let (mut failed, mut splits) = (vec![(whole, true)], 0);
        while let Some((mut part, is_answering)) = failed.pop() {
            let has_time = splits < MOST_SPLITS && self.clock.now() < give_up;
            if !(has_time && part.may_be_one_keys(is_answering)) {
                let in_batch = part.loads.len() > 1;
                part.loads.into_iter().for_each(|load| self.fail(load, &part.error, in_batch));
                continue;
            }
            splits += 1;
            let second = part.loads.split_off(part.loads.len() / 2);
            let halves = [self.query_and_fill(part.loads).await, self.query_and_fill(second).await];
            let is_answering = halves.iter().any(Option::is_none);
            failed.extend(halves.into_iter().flatten().map(|half| (half, is_answering)));
        }
    }

    /// One query. It gives the loads back if that fails.
    async fn query_and_fill(&self, loads: Vec<Load<K, V>>) -> Option<Unanswered<K, V>> {
        if loads.is_empty() {
            return None;
        }
        let keys: Vec<K> = loads.iter().map(|load| load.request.key.key.clone()).collect();
        let (rows, start) = match self.query(&loads, &keys).await {
            Ok(answer) => answer,
            // The batch as a whole was too much, and any one of its keys may not be.
            Err(error) if error.scope() == Scope::Memory => {
                let error = loads[0].request.tab.refuse(error);
                return Some(Unanswered { loads, error });
            }
            Err(error) => return Some(Unanswered { loads, error }),
        };
        let mut rows: HashMap<K, V> = rows.into_iter().collect();
        let loads = loads.into_iter().zip(keys.iter().map(|key| rows.remove(key)));
        together(loads.map(|(load, value)| self.fill(load, value, start, Filling::LOADED))).await;
        None
    }

    async fn query(
        &self,
        loads: &[Load<K, V>],
        keys: &[K],
    ) -> Result<(Vec<(K, V)>, QueryStart), Error> {
        let priorities = loads.iter().map(|load| load.request.priority);
        let priority = priorities.fold(loads[0].request.priority, Ord::min);
        loads[0].request.tab.check()?;
        let cost = loads.len() as u64 * u64::from(self.cost);
        let permit = self.lane.permit_for(priority, cost).await.inspect_err(|_| {
            loads.iter().for_each(|load| self.meter.refund_miss(load.request.payer));
        })?;
        self.counters.add(Count::Queries, 1);
        let start = QueryStart { at: self.clock.now(), snapshot: self.memory.snapshot() };
        let (held, permit) = (self.held_value(keys), permit.about(&loads[0].request.key.name));
        let query = permit.load(keys.len(), self.origin.load(keys, held.as_deref()));
        let rows = query.instrument(debug_span!("query")).await;
        self.counters.add(Count::QueryMicros, self.clock.now().since(start.at).as_micros() as u64);
        Ok((rows?, start))
    }

    /// The value that a load of a single key is about to replace, unless it is void or of an old
    /// shape.
    fn held_value(&self, keys: &[K]) -> Option<Arc<V>> {
        let [key] = keys else { return None };
        let entry = self.memory.entries.get(key)?;
        let held = self.memory.candidate(&entry);
        entry.value.filter(|_| !held.void && held.flaw != Some(Flaw::Outdated))
    }
}
