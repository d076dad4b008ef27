//! Changes to the cache alone, for sessions, locks and counters. Each is atomic across the fleet.
//!
//! An edit reads the entry, asks its caller what to make of it, and swaps that in if the entry is still
//! the same. It revokes the key's lease and is named in the feed, as any write is.

mod backlog;
mod remove;

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout_at};

use self::backlog::{Backlog, Owed};
use super::held::Held;
use crate::entry::Entry;
use crate::feed::{Change, Epoch};
use crate::key::{Name, Named};
use crate::read::Reader;
use crate::request_memory::Tab;
use crate::stats::Count;
use crate::store::{Expected, Record, StoreKey, Swap, Swapped};
use crate::write::invalidate::Invalidator;
use crate::write::{detach, not_shared};
use crate::{Error, ErrorKind, Key, Lookup, Value, WriteOutcome};

/// The longest that an edit tries, while others keep changing its key.
const PATIENCE: Duration = Duration::from_secs(2);

const TURNS: usize = 256;

/// What [`Cache::edit`](crate::Cache::edit) is to do. A lifetime is exact: it has no jitter, and the
/// value is never served stale. The longest is ten years.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Edit<V> {
    /// Change nothing.
    Leave,
    /// Store this value for this long.
    Put(V, Duration),
    /// Store this value until the present one would have expired or, with none, for the longest time.
    Replace(V),
    /// Keep the present value, if there is one, for this long from now.
    Expire(Duration),
}

pub(crate) struct Editor<K, V> {
    reader: Arc<Reader<K, V>>,
    invalidator: Arc<Invalidator<K, V>>,
    /// A node's own edits of one key take turns, so that they need not try again for each other.
    turns: [Mutex<()>; TURNS],
    hasher: RandomState,
    backlog: Backlog,
}

/// An entry to be swapped in, as the store and the local tier would each hold it.
struct Planned<V> {
    swap: Swap,
    /// `None` is a removal.
    entry: Option<Entry<V>>,
}

/// The feed's hearing of a swap that is done. The next edit of the key need not wait for that.
type Announcing = JoinHandle<Result<(), Error>>;

impl<K: Key, V: Value> Editor<K, V> {
    pub(crate) fn new(reader: Arc<Reader<K, V>>, invalidator: Arc<Invalidator<K, V>>) -> Self {
        let turns = std::array::from_fn(|_| Mutex::new(()));
        Self { reader, invalidator, turns, hasher: RandomState::new(), backlog: Backlog::default() }
    }

    /// With no `exact` lifetime, the value lives as a loaded one would.
    pub(crate) async fn insert(
        self: &Arc<Self>,
        key: Named<K>,
        value: V,
        exact: Option<Duration>,
    ) -> Result<(), Error> {
        let epoch = self.admit().await?;
        let planned = self.plan(&key, value, exact, Expected::Anything)?;
        match self.swap(&key, epoch, planned).await? {
            Some(announcing) => announced(announcing).await,
            // A clear has come meanwhile, and counts as the later of the two.
            None => Ok(()),
        }
    }

    pub(crate) async fn edit(
        self: &Arc<Self>,
        key: Named<K>,
        mut choose: impl FnMut(Option<&Lookup<V>>) -> Edit<V>,
    ) -> Result<(), Error> {
        let reader = &self.reader;
        self.admit().await?;
        let contended = || {
            let error = Error::new(ErrorKind::Overloaded, "too many edits of one key are waiting");
            error.retry_in(PATIENCE / 10).with_outcome(WriteOutcome::NotCommitted)
        };
        let (turn, give_up) = (self.hasher.hash_one(&key.name) as usize, Instant::now() + PATIENCE);
        let turn = timeout_at(give_up, self.turns[turn % TURNS].lock()).await;
        let turn = turn.map_err(|_| contended())?;
        while Instant::now() < give_up {
            let epoch = reader.feed.health.last_epoch();
            let tab = Tab::open(&reader.fetcher.request_memory, 1);
            let held = match reader.feed.alone {
                true => reader.held_here(&key),
                false => reader.held_in_store(&key, epoch, &tab).await.map_err(not_committed)?,
            };
            let shown = held.live.clone().map(|entry| reader.lookup_of(Some(entry)));
            let Some(planned) = self.plan_edit(&key, choose(shown.as_ref()), held)? else {
                return Ok(());
            };
            if let Some(announcing) = self.swap(&key, epoch, planned).await? {
                drop(turn);
                return announced(announcing).await;
            }
        }
        Err(contended())
    }

    /// Meets every refusal that it can before a key is touched.
    async fn admit(&self) -> Result<Epoch, Error> {
        self.invalidator.tasks.check_open().map_err(not_committed)?;
        self.reader.fetcher.meter.admit_store_call(1).map_err(not_committed)?;
        self.invalidator.counters.add(Count::Writes, 1);
        self.reader.current_epoch().await.map_err(not_committed)
    }

    fn plan(
        &self,
        key: &Named<K>,
        value: V,
        exact: Option<Duration>,
        expected: Expected,
    ) -> Result<Planned<V>, Error> {
        let Reader { fetcher, memory, clock, .. } = &*self.reader;
        let snapshot = memory.snapshot();
        let record = fetcher.codec.record(&key.key, Some(&value), snapshot, Duration::ZERO, None);
        let record = exact.into_iter().fold(record.map_err(not_committed)?, Record::lasting);
        let entry = Entry::new(Some(Arc::new(value)), &record, clock.now());
        let entry = (record.keep_ms > 0).then(|| fetcher.codec.as_of(&key.key, entry, snapshot));
        Ok(Planned { swap: Swap::new(expected, record), entry })
    }

    fn plan_edit(
        &self,
        key: &Named<K>,
        edit: Edit<V>,
        held: Held<V>,
    ) -> Result<Option<Planned<V>>, Error> {
        let expected = Expected::Version(held.version);
        Ok(Some(match (edit, held.live) {
            (Edit::Leave, _) | (Edit::Expire(_), None) => return Ok(None),
            (Edit::Put(value, life), _) => self.plan(key, value, Some(life), expected)?,
            (Edit::Replace(value), old) => {
                let mut planned = self.plan(key, value, Some(Duration::MAX), expected)?;
                if let (Some(new), Some(old)) = (&mut planned.entry, old) {
                    (new.life, planned.swap.keeps_deadlines) = (old.life, true);
                }
                planned
            }
            // The bytes stay, and with them the position in the feed that its tags are judged by.
            (Edit::Expire(life), Some(old)) => {
                let (bytes, version) = (held.record.and_then(|it| it.bytes), fastrand::u64(..));
                let record = Record { bytes, version, ..Swap::removal().record }.lasting(life);
                let life = Entry::<V>::new(None, &record, self.reader.clock.now()).life;
                let entry = Entry { life, version, load_micros: 0, ..old };
                let entry = (record.keep_ms > 0).then_some(entry);
                Planned { swap: Swap::new(expected, record), entry }
            }
        }))
    }

    /// `None` if the entry was not the one that was expected, or the epoch has ended.
    async fn swap(
        self: &Arc<Self>,
        key: &Named<K>,
        epoch: Epoch,
        mut planned: Planned<V>,
    ) -> Result<Option<Announcing>, Error> {
        let Invalidator { outbox, feed, tasks, .. } = &*self.invalidator;
        // The removal that is waiting there would take this value with it.
        if outbox.covers(&key.name) {
            return Err(not_committed(feed.out_of_touch()));
        }
        let (this, key, fences) = (self.clone(), key.clone(), feed.store.fences());
        let swap = async move {
            let swapped = loop {
                match this.step(&key, epoch, &planned).await {
                    Ok(Swapped::Differs) => return Ok(None),
                    // It is the older entry only if this epoch is still the current one.
                    Ok(Swapped::Foreign(version)) => {
                        if this.reader.current_epoch().await.map_err(not_committed)? != epoch {
                            return Ok(None);
                        }
                        planned.swap.over = Some(version);
                    }
                    Err(error) if this.reader.feed.alone => return Err(not_committed(error)),
                    swapped => break swapped,
                }
            };
            // A swap that got no answer may have been made, so it is announced too.
            let tasks = this.invalidator.tasks.clone();
            let announcing =
                tasks.spawn_work(async move { this.announce_swap(key.name, fences).await });
            swapped.map(|_| Some(announcing)).map_err(|it| it.with_outcome(WriteOutcome::Unknown))
        };
        detach(tasks, swap).await
    }

    async fn step(
        &self,
        key: &Named<K>,
        epoch: Epoch,
        planned: &Planned<V>,
    ) -> Result<Swapped, Error> {
        let Invalidator { keys, listeners, feed, .. } = &*self.invalidator;
        let (store_key, memory) = (StoreKey { name: key.name.clone(), epoch }, &listeners.memory);
        let change = Change::Written(key.name.clone());
        if !feed.alone {
            let swapped = keys.swap(&store_key, &planned.swap).await;
            if matches!(swapped, Ok(Swapped::Done { .. }) | Err(_)) {
                listeners.apply(&change);
            }
            return swapped;
        }
        listeners.gate.apply(&change);
        loop {
            // Whatever else changes the entry either fences this hold, or was fenced by it.
            let (hold, mut swapped) = (memory.flights.take_over(&key.name), None);
            keys.end(&store_key, 0, None).await?;
            hold.withdraw(|| swapped = Some(self.swap_here(key, planned)));
            if let Some(swapped) = swapped {
                return swapped;
            }
        }
    }

    fn swap_here(&self, key: &Named<K>, planned: &Planned<V>) -> Result<Swapped, Error> {
        let (held, memory) = (self.reader.held_here(key), &self.reader.memory);
        if !planned.swap.expected.allows(held.version) {
            return Ok(Swapped::Differs);
        }
        if planned.entry.is_some() && memory.entries.is_held_up() {
            let message =
                "a reader has stalled in the local tier, which takes no more until it leaves";
            return Err(
                Error::new(ErrorKind::Overloaded, message).retry_in(Duration::from_millis(10))
            );
        }
        memory.failures.forget(&key.name);
        match &planned.entry {
            Some(entry) => memory.entries.keep_regardless(&key.key, entry.clone()),
            None => memory.entries.remove(&key.key),
        }
        // Otherwise every caller would be told that it had the lock.
        if planned.entry.is_some() && memory.entries.get(&key.key).is_none() {
            let message =
                "the value does not fit in local_memory, and this node has no other store";
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        Ok(Swapped::Done { had_value: held.live.is_some() })
    }

    async fn announce_swap(self: &Arc<Self>, name: Name, fences: u64) -> Result<(), Error> {
        self.announce(std::slice::from_ref(&name), fences).await.map_err(|error| {
            self.owe(name, Owed::Announcement);
            not_shared(&error).with_outcome(WriteOutcome::Unknown)
        })
    }

    async fn announce(&self, names: &[Name], fences: u64) -> Result<(), Error> {
        let invalidator = &self.invalidator;
        let changes: Vec<_> = names.iter().cloned().map(Change::Written).collect();
        let announced = invalidator.feed.append(&changes).await;
        names.iter().for_each(|name| invalidator.listeners.distrust_copies(name));
        invalidator.listeners.changes.note_own();
        if announced.is_ok() && invalidator.was_fenced_since(fences) {
            invalidator.drop_keys(names).await?;
            return Err(Error::new(ErrorKind::Store, "the key's shard has failed over meanwhile"));
        }
        announced
    }
}

async fn announced(announcing: Announcing) -> Result<(), Error> {
    announcing.await.unwrap_or_else(|_| Err(Error::new(ErrorKind::Store, "the edit was cancelled")))
}

fn not_committed(error: Error) -> Error {
    error.with_outcome(WriteOutcome::NotCommitted)
}
