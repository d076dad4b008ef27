//! Write-through: `begin`, commit, `end`. The rules are in [`Rule`].

use std::slice;
use std::sync::Arc;

use tracing::{Instrument, debug_span};

use super::Engine;
use super::ask_gate::Proof;
use crate::clock::Moment;
use crate::defence::echo::Echo;
use crate::defence::limit::Priority;
use crate::defence::tags::Knowledge;
use crate::entry::Entry;
use crate::key::{Name, Named};
use crate::policy::rules::Rule;
use crate::stats::Count;
use crate::store::{Change, Record, Slot};
use crate::{Error, ErrorKind, Key, OriginError, Value, WriteOutcome, Written};

/// A write between `begin` and `end`. Dropping it means that nobody knows its outcome: the mark
/// stays, and the key is invalidated at the deadline, when the origin has surely made up its mind.
struct OpenWrite<'a, K: Key, V: Value> {
    engine: &'a Arc<Engine<K, V>>,
    key: &'a Named<K>,
    change: Change,
    mark: u64,
    deadline: Moment,
    ended: bool,
}

/// What the origin holds after a write.
struct Stored<V> {
    value: Option<Arc<V>>,
    record: Record,
    known: Knowledge,
}

impl<K: Key, V: Value> Engine<K, V> {
    pub(crate) async fn put(
        self: &Arc<Self>,
        key: Named<K>,
        value: V,
    ) -> Result<Option<Arc<V>>, Error> {
        let engine = self.clone();
        self.detach(async move {
            let commit = engine.origin.write(&key.key, Some(value));
            engine.write(&key, Change::Written, commit).await
        })
        .await
    }

    pub(crate) async fn delete(self: &Arc<Self>, key: Named<K>) -> Result<(), Error> {
        let engine = self.clone();
        self.detach(async move {
            let commit = engine.origin.write(&key.key, None);
            engine.write(&key, Change::Deleted, commit).await.map(drop)
        })
        .await
    }

    pub(crate) async fn write(
        self: &Arc<Self>,
        key: &Named<K>,
        change: fn(Name) -> Change,
        commit: impl Future<Output = Result<Written<V>, OriginError>>,
    ) -> Result<Option<Arc<V>>, Error> {
        self.transact(key, change, commit).instrument(debug_span!("write", cache = self.name)).await
    }

    async fn transact(
        self: &Arc<Self>,
        key: &Named<K>,
        change: fn(Name) -> Change,
        commit: impl Future<Output = Result<Written<V>, OriginError>>,
    ) -> Result<Option<Arc<V>>, Error> {
        let _counted = self.work.token();
        let not_committed = |error: Error| error.with_outcome(WriteOutcome::NotCommitted);
        let write = self.begin(key, change(key.name.clone())).await.map_err(not_committed)?;
        let (started, known) = (self.clock.now(), self.tags.knowledge());
        let committed = async {
            let permit = self.budget.permit(Priority::Waiting).await.map_err(not_committed)?;
            self.counters.add(Count::Writes, 1);
            permit.write(commit).instrument(debug_span!("commit")).await
        };
        let outcome = committed.await;
        let proof = Proof::of(&outcome);
        let value = match outcome {
            Ok(Written::Value(value) | Written::Updated(value)) => Some(Arc::new(value)),
            Ok(Written::Absent | Written::Deleted) => None,
            Ok(Written::Unread) => return write.end(None, proof).await.map(|()| None),
            Err(error) if error.write_outcome() == Some(WriteOutcome::Unknown) => {
                return Err(error);
            }
            Err(error) => return write.end(None, proof).await.or(Ok(())).and(Err(error)),
        };
        // A value that is too large to hold was committed all the same.
        let record =
            self.record(&key.key, value.as_deref(), known, self.clock.now().since(started));
        let stored = record.ok().map(|record| Stored { value: value.clone(), record, known });
        write.end(stored, proof).await?;
        Ok(value)
    }

    async fn begin<'a>(
        self: &'a Arc<Self>,
        key: &'a Named<K>,
        change: Change,
    ) -> Result<OpenWrite<'a, K, V>, Error> {
        self.check_open()?;
        // Once begun, a write must end, so all four of its calls are paid for here.
        self.layers.call_store(3)?;
        let slot = Slot { name: key.name.clone(), epoch: self.reach_store().await? };
        let (mark, span) = (fastrand::u64(..), self.budget.write_deadline());
        self.store.begin(&slot, mark, span).await?;
        let changes: Vec<_> = [change.clone()].into_iter().chain(self.opening(mark)).collect();
        if Rule::BeginIsAnnounced.holds() {
            self.store.append(self.node, &changes, Some(span)).await?;
        }
        for change in &changes {
            match change {
                // Alone, the local copy is the store's entry, which lasts until the write ends.
                Change::Written(name) if self.alone => self.gate.add(name),
                Change::Deleted(_) if self.alone => {}
                _ => self.apply(change),
            }
        }
        let deadline = self.clock.now() + span;
        Ok(OpenWrite { engine: self, key, change, mark, deadline, ended: false })
    }

    /// Runs a write as its own task, so that a caller who hangs up cannot leave it half done.
    pub(super) async fn detach<T: Send + 'static>(
        &self,
        write: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Result<T, Error> {
        self.spawn(write).await.unwrap_or_else(|_| {
            let error = Error::new(ErrorKind::Origin, "the write panicked or was cancelled");
            Err(error.with_outcome(WriteOutcome::Unknown))
        })
    }
}

impl<K: Key, V: Value> OpenWrite<'_, K, V> {
    async fn end(mut self, stored: Option<Stored<V>>, proof: Proof) -> Result<(), Error> {
        self.ended = true;
        let (engine, key, change) = (self.engine.clone(), self.key.clone(), self.change.clone());
        let mark = self.mark;
        let ended =
            self.engine.detach(async move { engine.end(&key, change, mark, stored, proof).await });
        ended.await.map_err(|error| error.with_outcome(WriteOutcome::Committed))
    }
}

impl<K: Key, V: Value> Drop for OpenWrite<'_, K, V> {
    fn drop(&mut self) {
        if self.ended {
            return;
        }
        let (engine, key, mark) = (self.engine.clone(), self.key.clone(), self.mark);
        engine.forget(&key.name);
        let left = self.deadline.since(engine.clock.now());
        self.engine.runtime.spawn(engine.closed.clone().run_until_cancelled_owned(async move {
            tokio::time::sleep(left).await;
            engine.end(&key, Change::Written(key.name.clone()), mark, None, Proof::Unknown).await
        }));
    }
}

impl<K: Key, V: Value> Engine<K, V> {
    /// Stores what the origin now holds, or drops the entry, and tells the other nodes.
    async fn end(
        &self,
        key: &Named<K>,
        change: Change,
        mark: u64,
        stored: Option<Stored<V>>,
        proof: Proof,
    ) -> Result<(), Error> {
        self.echoes.add(Echo::Key(key.name.clone()));
        if let Change::Written(name) = &change {
            self.gate.add(name);
        }
        let settlement = self.settlement(&change, mark, proof);
        settlement.iter().for_each(|settlement| self.apply(settlement));
        // Holding the key's flight lets a later write fence this one's value as it would a load's.
        let hold = self.flights.take_over(&key.name);
        self.local.remove(&key.key);
        // An invalidation that the store has not heard could not mark this write as overlapped.
        let stored = stored.filter(|_| !self.backlog.covers(&key.name));
        let sent = self.clock.now();
        let slot = Slot { name: key.name.clone(), epoch: self.contact.last_epoch() };
        let taken = self.store.end(&slot, mark, stored.as_ref().map(|it| &it.record)).await;
        if taken.is_err() {
            self.backlog.add(&key.name);
        }
        let stored = stored.filter(|_| matches!(taken, Ok(true)));
        let entry =
            stored.map(|it| self.tag(&key.key, Entry::new(it.value, &it.record, sent), it.known));
        if !hold.withdraw(|| entry.into_iter().for_each(|entry| self.local.keep(&key.key, entry))) {
            self.forget(&key.name);
        }
        let changes: Vec<_> = [change].into_iter().chain(settlement).collect();
        let announced = self.store.append(self.node, &changes, None).await;
        self.distrust_copies(&key.name);
        let shared = taken.and(announced);
        let shared = shared.map_err(|error| self.owe(slice::from_ref(&key.name), &error));
        self.revision.wrote();
        shared
    }
}
