//! A write through the cache: a permit, `begin`, the origin's commit, and `end` or `abort`.

use std::sync::Arc;

use tracing::{Instrument, debug_span};

use super::delayed::Invalidation;
use super::invalidate::Invalidator;
use super::outbox::Outbox;
use super::rules::Rule;
use super::{detach, not_shared};
use crate::budget::{Lane, Permit, Priority};
use crate::clock::Moment;
use crate::entry::Entry;
use crate::entry::codec::Codec;
use crate::feed::listeners::Listeners;
use crate::feed::{Change, Feed};
use crate::filter::tally::{Tally, WriteEffect};
use crate::key::{Name, Named};
use crate::limits::meter::Meter;
use crate::local::memory::Snapshot;
use crate::origin::AnyOrigin;
use crate::stats::{Count, Counters};
use crate::store::{KeyStore, Record, StoreKey};
use crate::tasks::Tasks;
use crate::{Error, Key, OriginError, Value, WriteOutcome, Written};

pub(crate) struct Writer<K, V> {
    pub(crate) cache: Name,
    pub(crate) origin: Arc<dyn AnyOrigin<K, V>>,
    pub(crate) lane: Lane,
    pub(crate) meter: Meter,
    pub(crate) codec: Arc<Codec<K, V>>,
    pub(crate) keys: Arc<dyn KeyStore>,
    pub(crate) feed: Arc<Feed>,
    pub(crate) listeners: Arc<Listeners<K, V>>,
    pub(crate) outbox: Arc<Outbox>,
    pub(crate) invalidator: Arc<Invalidator<K, V>>,
    pub(crate) tasks: Tasks,
    pub(crate) counters: Arc<Counters>,
}

/// A write between `begin` and `end`.
///
/// Dropping it means that nobody knows the outcome. The mark then stays, and the key is invalidated
/// at the deadline, by when the origin has either committed or given up.
struct OpenWrite<'a, K: Key, V: Value> {
    writer: &'a Arc<Writer<K, V>>,
    key: &'a Named<K>,
    change: Change,
    mark: u64,
    deadline: Moment,
    ended: bool,
}

/// What the origin holds after a write.
struct ReadBack<V> {
    value: Option<Arc<V>>,
    record: Record,
    snapshot: Snapshot,
}

impl<K: Key, V: Value> Writer<K, V> {
    /// Writes the value through the origin or, with `None`, deletes the row.
    pub(crate) async fn write(
        self: &Arc<Self>,
        key: Named<K>,
        value: Option<V>,
    ) -> Result<Option<Arc<V>>, Error> {
        let change = if value.is_some() { Change::Written } else { Change::Deleted };
        let writer = self.clone();
        detach(&self.tasks, async move {
            writer.write_with(&key, change, writer.origin.write(&key.key, value)).await
        })
        .await
    }

    /// Runs `commit` between a `begin` and an `end`. `change` makes the event for the feed.
    pub(crate) async fn write_with(
        self: &Arc<Self>,
        key: &Named<K>,
        change: fn(Name) -> Change,
        commit: impl Future<Output = Result<Written<V>, OriginError>>,
    ) -> Result<Option<Arc<V>>, Error> {
        let span = debug_span!("write", cache = &*self.cache);
        self.transact(key, change(key.name.clone()), commit).instrument(span).await
    }

    async fn transact(
        self: &Arc<Self>,
        key: &Named<K>,
        change: Change,
        commit: impl Future<Output = Result<Written<V>, OriginError>>,
    ) -> Result<Option<Arc<V>>, Error> {
        let _tracked = self.tasks.track_work();
        let not_committed = |error: Error| error.with_outcome(WriteOutcome::NotCommitted);
        let permit = self.admit().await.map_err(not_committed)?;
        let write = self.begin(key, change).await.map_err(not_committed)?;
        let (started, snapshot) = (self.feed.clock.now(), self.listeners.memory.snapshot());
        self.counters.add(Count::Writes, 1);
        let outcome = permit.write(commit).instrument(debug_span!("commit")).await;
        let effect = WriteEffect::of(&outcome);
        let value = match outcome {
            Ok(Written::Value(value) | Written::Updated(value)) => Some(Arc::new(value)),
            Ok(Written::Absent | Written::Deleted) => None,
            Ok(Written::Unread) => return write.end(None, effect).await.map(|()| None),
            Err(error) => {
                match error.write_outcome() {
                    Some(WriteOutcome::NotCommitted) => write.abort(effect).await,
                    Some(WriteOutcome::Committed) => drop(write.end(None, effect).await),
                    Some(WriteOutcome::Unknown) | None => {}
                }
                return Err(error);
            }
        };
        // A value that is too large to hold was committed all the same, so that is no error here.
        let took = self.feed.clock.now().since(started);
        let record = self.codec.record(&key.key, value.as_deref(), snapshot, took, None).ok();
        let read_back = record.map(|record| ReadBack { value: value.clone(), record, snapshot });
        write.end(read_back, effect).await?;
        Ok(value)
    }

    /// Meets every refusal that it can before the key is touched.
    async fn admit(&self) -> Result<Permit, Error> {
        self.tasks.check_open()?;
        // A write that has begun must end, so all four of its calls are paid for here.
        self.meter.admit_store_call(3)?;
        self.feed.reach().await?;
        self.lane.permit(Priority::Waiting).await
    }

    /// Marks the key as being written, and tells every node.
    async fn begin<'a>(
        self: &'a Arc<Self>,
        key: &'a Named<K>,
        change: Change,
    ) -> Result<OpenWrite<'a, K, V>, Error> {
        let store_key = StoreKey { name: key.name.clone(), epoch: self.feed.reach().await? };
        let (mark, span) = (fastrand::u64(..), self.lane.budget().write_deadline());
        self.keys.begin(&store_key, mark, span).await?;
        let tally = self.listeners.gate.is_counting().then_some(Change::Tally(Tally::Opened(mark)));
        let changes: Vec<_> = [change.clone()].into_iter().chain(tally).collect();
        if Rule::BeginIsAnnounced.holds()
            && let Err(error) = self.feed.store.append(self.feed.node, &changes, Some(span)).await
        {
            let keys = self.keys.clone();
            self.tasks.spawn_work(async move { keys.abort(&store_key, mark).await });
            return Err(error);
        }
        for change in &changes {
            match self.feed.alone {
                // On a node that is alone, the local entry stands for the store's, and so it lasts
                // until the write ends.
                true => self.listeners.gate.apply(change),
                false => self.listeners.apply(change),
            }
        }
        let deadline = self.feed.clock.now() + span;
        Ok(OpenWrite { writer: self, key, change, mark, deadline, ended: false })
    }

    /// Takes back a `begin`. If the store does not hear of it, the entry only ends sooner.
    async fn abort(&self, key: &Named<K>, change: Change, mark: u64, effect: WriteEffect) {
        let store_key = StoreKey { name: key.name.clone(), epoch: self.feed.health.last_epoch() };
        let _ = self.keys.abort(&store_key, mark).await;
        // Lists and a counting filter wait to hear that the write is over. A node that has fetched
        // the entry meanwhile fetches it again, with its whole life.
        let events = self.closing_events(change, mark, effect);
        if !self.feed.alone {
            self.listeners.memory.forget(&key.name);
        }
        let _ = self.feed.append(&events).await;
        self.listeners.distrust_copies(&key.name);
    }

    /// The events that end a write, which the gate is given at once.
    fn closing_events(&self, change: Change, mark: u64, effect: WriteEffect) -> Vec<Change> {
        let gate = &self.listeners.gate;
        let tally = Tally::closing(&change, mark, effect).filter(|_| gate.is_counting());
        let events: Vec<_> = [change].into_iter().chain(tally.map(Change::Tally)).collect();
        events.iter().for_each(|event| gate.apply(event));
        events
    }

    /// Stores what the origin now holds, or drops the entry, and tells every node.
    async fn end(
        &self,
        key: &Named<K>,
        change: Change,
        mark: u64,
        read_back: Option<ReadBack<V>>,
        effect: WriteEffect,
    ) -> Result<(), Error> {
        let Listeners { memory, changes, .. } = &*self.listeners;
        self.outbox.delayed.add(Invalidation::Key(key.name.clone()));
        let events = self.closing_events(change, mark, effect);
        // Holding the key's flight lets a later write fence this one's value, as it would a load's.
        let hold = memory.flights.take_over(&key.name);
        memory.entries.remove(&key.key);
        memory.failures.forget(&key.name);
        // An invalidation that the store has not heard cannot have marked this write as overlapped.
        let read_back = read_back.filter(|_| !self.outbox.covers(&key.name));
        let (sent, fences) = (self.feed.clock.now(), self.feed.store.fences());
        let store_key = StoreKey { name: key.name.clone(), epoch: self.feed.health.last_epoch() };
        let stored = self.keys.end(&store_key, mark, read_back.as_ref().map(|it| &it.record)).await;
        if stored.is_err() {
            self.outbox.add_key(&key.name);
        }
        let entry = read_back.filter(|_| matches!(stored, Ok(true))).map(|it| {
            self.codec.as_of(&key.key, Entry::new(it.value, &it.record, sent), it.snapshot)
        });
        if !hold.withdraw(|| entry.into_iter().for_each(|it| memory.entries.keep(&key.key, it))) {
            memory.forget(&key.name);
        }
        let announced = self.feed.append(&events).await;
        self.listeners.distrust_copies(&key.name);
        let shared = stored.and(announced).inspect_err(|_| self.outbox.add_key(&key.name));
        changes.note_write();
        if shared.is_ok() && self.invalidator.was_fenced_since(fences) {
            return self.invalidator.drop_keys(std::slice::from_ref(&key.name)).await;
        }
        shared.map_err(|error| not_shared(&error))
    }
}

impl<K: Key, V: Value> OpenWrite<'_, K, V> {
    async fn end(
        mut self,
        read_back: Option<ReadBack<V>>,
        effect: WriteEffect,
    ) -> Result<(), Error> {
        self.ended = true;
        let (writer, key, change) = (self.writer.clone(), self.key.clone(), self.change.clone());
        let mark = self.mark;
        let end = async move { writer.end(&key, change, mark, read_back, effect).await };
        let ended = detach(&self.writer.tasks, end).await;
        ended.map_err(|error| error.with_outcome(WriteOutcome::Committed))
    }

    async fn abort(mut self, effect: WriteEffect) {
        self.ended = true;
        let (writer, key, change) = (self.writer.clone(), self.key.clone(), self.change.clone());
        let mark = self.mark;
        let abort = async move { writer.abort(&key, change, mark, effect).await };
        let _ = self.writer.tasks.spawn_work(abort).await;
    }
}

impl<K: Key, V: Value> Drop for OpenWrite<'_, K, V> {
    fn drop(&mut self) {
        if self.ended {
            return;
        }
        let (writer, key, mark) = (self.writer.clone(), self.key.clone(), self.mark);
        writer.listeners.memory.forget(&key.name);
        let left = self.deadline.since(writer.feed.clock.now());
        let unsettled = writer.tasks.track_unsettled();
        self.writer.tasks.spawn_background(async move {
            let _unsettled = unsettled;
            tokio::time::sleep(left).await;
            let change = Change::Written(key.name.clone());
            writer.end(&key, change, mark, None, WriteEffect::Unknown).await
        });
    }
}
