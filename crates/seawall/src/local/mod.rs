//! The local tier: the entries that a node holds in its own memory, up to a fixed size.
//!
//! Absences have a share of the memory to themselves, so that no flood of keys that do not exist
//! can push out a row that does. A value costs one lookup and an absence two.
//!
//! Hot keys are pinned against scans, as long as they take no more than a quarter of a share.

mod front;
pub(crate) mod memory;
mod saved;
#[cfg(test)]
mod schedules;

use std::borrow::Borrow;
use std::hash::Hash;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};

use quick_cache::sync::Cache;
use quick_cache::{DefaultHashBuilder, Lifecycle, OptionsBuilder, Weighter};

use self::front::Front;
use crate::entry::Entry;
use crate::entry::life::Life;
use crate::raced::Raced;
use crate::safeguard::Safeguard;
use crate::{Key, MAX_KEY_BYTES};

/// What the map and the allocator spend on an entry, beyond the types' own sizes.
const OVERHEAD: usize = 80;

/// A tier with more entries than this is cleared by starting a new era, and swept later.
const CLEARED_AT_ONCE: u64 = 4096;

type Tier<K, V> = Raced<Cache<K, Entry<V>, Weigher<V>, DefaultHashBuilder, Pins<K>>>;

/// For a hot key, the number of keys that are hot.
pub(crate) type HotAmong<K> = Arc<dyn Fn(&K) -> Option<usize> + Send + Sync>;

pub(crate) struct Local<K, V> {
    front: Front,
    values: Tier<K, V>,
    absences: Tier<K, V>,
    era: Raced<AtomicU32>,
    /// The bytes that it may hold in all.
    memory: Arc<AtomicU64>,
}

impl<K: Key, V: Send + Sync + 'static> Local<K, V> {
    pub(crate) fn new(memory: u64, max_value: u64, hot_among: HotAmong<K>) -> Self {
        let memory = Arc::new(AtomicU64::new(memory));
        let pins = |share| Pins { hot_among: hot_among.clone(), memory: memory.clone(), share };
        let (values, absences) = (tier(pins(of_values), max_value), tier(pins(of_absences), 0));
        Self { front: Front::new(), values, absences, era: Raced::default(), memory }
    }

    /// Whether its shards would each have room for the largest value, after a [`resize`](Self::resize).
    pub(crate) fn could_hold(&self, memory: u64, max_value: u64) -> bool {
        let shards = self.values.num_shards() as u64;
        shards == 1 || of_values(memory) / shards >= largest(max_value)
    }

    pub(crate) fn resize(&self, memory: u64) {
        if self.memory.swap(memory, SeqCst) != memory {
            self.values.set_capacity(of_values(memory));
            self.absences.set_capacity(of_absences(memory));
        }
    }

    #[inline]
    pub(crate) fn get<Q>(&self, key: &Q) -> Option<Entry<V>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        let entry = self.values.get(key).or_else(|| self.absences.get(key))?;
        (entry.era == self.era.load(SeqCst)).then_some(entry)
    }

    /// As [`get`](Self::get), with no lock for a key that this thread reads often. Gives the
    /// value and the life of an entry that `accept` takes.
    #[inline(always)]
    pub(crate) fn hit<Q>(
        &self,
        key: &Q,
        accept: impl FnOnce(&Entry<V>) -> bool,
    ) -> Option<(Option<Arc<V>>, Life)>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        self.front.get(
            key,
            #[inline(always)]
            || self.values.get(key).or_else(|| self.absences.get(key)),
            #[inline(always)]
            |entry| {
                (entry.era == self.era.load(SeqCst) || !Safeguard::HitChecksEra.holds())
                    && accept(entry)
            },
        )
    }

    pub(crate) fn keep(&self, key: &K, entry: Entry<V>) {
        let (into, other) = match entry.value {
            Some(_) => (&self.values, &self.absences),
            None => (&self.absences, &self.values),
        };
        self.front.void_after(key, || {
            other.remove(key);
            let entry = Entry { era: self.era.load(SeqCst), ..entry };
            into.insert(key.clone(), entry);
        });
    }

    pub(crate) fn remove(&self, key: &K) {
        self.front.void_after(key, || {
            self.values.remove(key);
            self.absences.remove(key);
        });
    }

    /// Takes constant time. True if the old entries' memory is left for a [`sweep`](Self::sweep).
    pub(crate) fn clear(&self) -> bool {
        self.era.fetch_add(1, SeqCst);
        let large = self.is_large();
        if !large {
            self.sweep();
        }
        large
    }

    pub(crate) fn is_large(&self) -> bool {
        self.size().0 > CLEARED_AT_ONCE
    }

    pub(crate) fn sweep(&self) {
        // A schedule test must not switch threads inside `retain`, which holds a lock of its own.
        let era: &AtomicU32 = &self.era;
        for tier in [&self.values, &self.absences] {
            tier.retain(|_, entry| entry.era == era.load(SeqCst));
        }
    }

    /// Every entry that is not an absence.
    fn values(&self) -> impl Iterator<Item = (K, Entry<V>)> {
        self.values.iter().filter(|(_, entry)| entry.era == self.era.load(SeqCst))
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = (K, Entry<V>)> {
        self.values().chain(self.absences.iter())
    }

    /// Entries and bytes.
    pub(crate) fn size(&self) -> (u64, u64) {
        let entries = self.values.len() + self.absences.len();
        (entries as u64, self.values.weight() + self.absences.weight())
    }
}

fn of_absences(memory: u64) -> u64 {
    memory / 8
}

fn of_values(memory: u64) -> u64 {
    memory - of_absences(memory)
}

/// An entry that outweighs its shard is not kept, so shards stay larger than this.
fn largest(max_value: u64) -> u64 {
    max_value + max_value / 4 + 64 * MAX_KEY_BYTES as u64
}

fn tier<K: Key, V>(pins: Pins<K>, max_value: u64) -> Tier<K, V> {
    let memory = pins.capacity();
    let cores = std::thread::available_parallelism().map_or(1, usize::from) as u64;
    let shards = 1 << (memory / largest(max_value)).clamp(1, cores * 8).ilog2();
    let options = OptionsBuilder::new()
        .shards(shards)
        .weight_capacity(memory)
        .estimated_items_capacity((memory / 512).clamp(64, 1 << 24) as usize)
        .build()
        .expect("the capacity is set");
    let hasher = DefaultHashBuilder::default();
    Raced(Cache::with_options(options, Weigher(PhantomData), hasher, pins))
}

#[derive(Clone)]
struct Pins<K> {
    hot_among: HotAmong<K>,
    memory: Arc<AtomicU64>,
    /// Gives the tier's part of that.
    share: fn(u64) -> u64,
}

impl<K> Pins<K> {
    fn capacity(&self) -> u64 {
        (self.share)(self.memory.load(SeqCst))
    }
}

impl<K: Key, V> Lifecycle<K, Entry<V>> for Pins<K> {
    type RequestState = ();

    fn is_pinned(&self, key: &K, entry: &Entry<V>) -> bool {
        let fits =
            |hot| Weigher(PhantomData).weight(key, entry) * hot as u64 <= self.capacity() / 4;
        (self.hot_among)(key).is_some_and(fits)
    }
}

struct Weigher<V>(PhantomData<fn(V)>);

impl<V> Clone for Weigher<V> {
    fn clone(&self) -> Self {
        Self(PhantomData)
    }
}

impl<K: Key, V> Weighter<K, Entry<V>> for Weigher<V> {
    fn weight(&self, key: &K, entry: &Entry<V>) -> u64 {
        let spelled = if std::mem::needs_drop::<K>() { key.canonical().len() } else { 0 };
        let value = entry.value.as_ref().map_or(0, |_| size_of::<V>() + entry.size as usize);
        (OVERHEAD + size_of::<(K, Entry<V>)>() + spelled + value) as u64
    }
}
