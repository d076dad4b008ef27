//! Finds the keys that are hot.
//!
//! A sample of the reads goes into a HeavyKeeper sketch (Gong and others, 2018), a new one for each
//! slot of time. A key is hot once the last three slots put it at the threshold, and cools only
//! after a long spell under half of that. The sample thins as reads grow, so a read that is not in
//! it pays one multiplication and one comparison, and few are.
//!
//! A hit only leaves its hash in [`Samples`]. A task adds those at the end of each slot, and asks the
//! local tier for the keys of the leaders. It sleeps while there are few hits.

use std::borrow::Borrow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use heavykeeper::TopK;
use parking_lot::{Mutex, RwLock};

use super::samples::Samples;
use crate::clock::{Clock, Moment};
use crate::key::Named;
use crate::local::memory::Memory;
use crate::{Error, ErrorKind, HotKey, HotKeyOptions, Key, MAX_DECLARED_KEYS, Value};

const SLOT_NANOS: i64 = 200_000_000;
const SLOTS: usize = 3;
const COOLING: Duration = Duration::from_secs(5);

/// The most keys that are found hot at a time. Declared ones come on top.
const MAX_FOUND: usize = 64;

const SAMPLES_PER_SLOT: u64 = 10_000;
const MAX_STRIDE: u64 = 256;

/// In a thinned sample, fewer sightings than this may be chance.
const LEAST_SAMPLES: u64 = 8;

pub(crate) struct HotKeyDetector<K, V> {
    pub(crate) hits: Samples,
    threshold: u64,
    clock: Clock,
    memory: Arc<Memory<K, V>>,
    state: Mutex<State<K>>,
    hot: Arc<HotSet<K>>,
}

/// The keys that are hot now, whether found or declared. Nothing else is locked while this is.
pub(crate) struct HotSet<K>(RwLock<HashSet<K>>);

impl<K: Key> HotSet<K> {
    pub(crate) fn contains(&self, key: &K) -> bool {
        self.0.read().contains(key)
    }

    /// The number of hot keys, if this key is one of them.
    pub(crate) fn size_if_hot(&self, key: impl FnOnce() -> Option<K>) -> Option<usize> {
        let hot = self.0.read();
        (!hot.is_empty() && hot.contains(&key()?)).then(|| hot.len())
    }
}

impl<K> Default for HotSet<K> {
    fn default() -> Self {
        Self(RwLock::default())
    }
}

struct State<K> {
    slot: i64,
    /// One read in this many is sampled.
    stride: u64,
    /// The most reads that one sample has stood for in this slot.
    coarsest: f64,
    /// The reads that the slot's earlier sketches stood for.
    reads: u64,
    sketch: Option<Sketch<K>>,
    width: usize,
    rates: BTreeMap<u32, KeyRate<K>>,
    declared: HashSet<K>,
}

/// It counts hashes, and knows the keys of those that a read other than a hit has put in front.
struct Sketch<K> {
    counts: TopK<u32>,
    keys: HashMap<u32, K>,
    samples: u64,
}

struct KeyRate<K> {
    key: K,
    reads: [u64; SLOTS],
    /// Reads a second, as of the end of the last slot.
    rate: u64,
    hot_until: Option<Moment>,
}

impl<K: Key, V: Value> HotKeyDetector<K, V> {
    pub(crate) fn new(
        options: &HotKeyOptions,
        clock: Clock,
        hot: Arc<HotSet<K>>,
        memory: Arc<Memory<K, V>>,
    ) -> Self {
        let state = State {
            slot: clock.now().0 / SLOT_NANOS,
            stride: 1,
            coarsest: 1.0,
            reads: 0,
            sketch: None,
            width: width_for(0),
            rates: BTreeMap::new(),
            declared: HashSet::new(),
        };
        let threshold = options.threshold.into();
        let hits = Samples::new(options.detect.then_some(threshold));
        Self { hits, threshold, clock, memory, state: Mutex::new(state), hot }
    }

    /// Ends each slot on time, for as long as there are reads.
    pub(crate) async fn run(self: Arc<Self>) {
        loop {
            self.hits.until_enough().await;
            loop {
                let now = self.clock.now();
                self.roll(&mut self.state.lock(), now);
                let slot_ends = Moment((now.0 / SLOT_NANOS + 1) * SLOT_NANOS);
                tokio::time::sleep(slot_ends.since(now)).await;
                let mut state = self.state.lock();
                self.roll(&mut state, self.clock.now());
                if state.rates.values().all(|counted| counted.rate == 0) {
                    break;
                }
            }
        }
    }

    /// Notes a read that is not a hit. `turn` is as for [`Samples::wants`].
    #[inline]
    pub(crate) fn note<Q>(&self, key: &Q, turn: u64, now: Moment)
    where
        K: Borrow<Q>,
        Q: Hash + ToOwned<Owned = K> + ?Sized,
    {
        if self.hits.wants(turn) {
            self.sample(key, now);
        }
    }

    #[cold]
    #[inline(never)]
    fn sample<Q: Hash + ToOwned<Owned = K> + ?Sized>(&self, key: &Q, now: Moment) {
        let hash = self.memory.entries.hash(key);
        let mut state = self.state.lock();
        self.roll(&mut state, now);
        let sketch = state.sketch();
        if sketch.add(hash) {
            sketch.keys.insert(hash, key.to_owned());
        }
        // A sudden flood must not have every thread queue here until the slot ends.
        if sketch.samples >= 2 * SAMPLES_PER_SLOT && state.stride < MAX_STRIDE {
            self.fold(&mut state, 1);
            let stride = 4 * state.stride;
            self.set_stride(&mut state, stride);
        }
    }

    pub(crate) fn is_hot(&self, key: &K) -> bool {
        self.hot.contains(key)
    }

    /// Makes these keys hot whatever their rate, in place of those declared before.
    pub(crate) fn declare(&self, keys: &[K]) -> Result<(), Error> {
        if keys.len() > MAX_DECLARED_KEYS {
            let count = keys.len();
            let message =
                format!("{count} keys are declared hot, and the limit is {MAX_DECLARED_KEYS}");
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        let keys = keys.iter().map(|key| Ok(Named::new(key.clone())?.key));
        let keys = keys.collect::<Result<_, Error>>()?;
        let mut state = self.state.lock();
        state.declared = keys;
        self.publish(&state);
        Ok(())
    }

    /// The busiest first, with no copies counted.
    pub(crate) fn list(&self, now: Moment) -> Vec<HotKey> {
        let mut state = self.state.lock();
        self.roll(&mut state, now);
        let describe = |key: &K| HotKey {
            key: key.canonical().into_owned(),
            rate: state.rates.get(&self.memory.entries.hash(key)).map_or(0, |counted| counted.rate),
            copies: 0,
            declared: state.declared.contains(key),
        };
        let mut list: Vec<_> = self.hot.0.read().iter().map(describe).collect();
        drop(state);
        list.sort_by(|a, b| b.rate.cmp(&a.rate).then_with(|| a.key.cmp(&b.key)));
        list
    }

    /// Ends the slots that have passed.
    fn roll(&self, state: &mut State<K>, now: Moment) {
        let current = now.0 / SLOT_NANOS;
        if current <= state.slot || !self.hits.is_on() {
            return;
        }
        self.fold(state, current - state.slot);
        while state.slot < current {
            state.rank(self.threshold);
            let stride = std::mem::take(&mut state.reads).div_ceil(SAMPLES_PER_SLOT);
            self.set_stride(state, stride);
            state.coarsest = 1.0;
            state.slot = if state.rates.is_empty() { current } else { state.slot + 1 };
            let column = state.column();
            state.rates.values_mut().for_each(|counted| counted.reads[column] = 0);
        }
        self.publish(state);
    }

    /// Moves the samples into the tallies. Those of hits were taken over this many slots.
    fn fold(&self, state: &mut State<K>, slots: i64) {
        let (stride, key_of) = (state.stride as f64, |hash| self.memory.entries.key_of(hash));
        let (taken, hashes) = self.hits.take();
        let hashes = Vec::from_iter(hashes);
        let weight = stride * taken as f64 / hashes.len().max(1) as f64 / slots as f64;
        if weight != stride {
            state.fold(stride, key_of);
        }
        hashes.into_iter().for_each(|hash| _ = state.sketch().add(hash));
        state.fold(weight, key_of);
    }

    fn set_stride(&self, state: &mut State<K>, stride: u64) {
        state.stride = stride.clamp(1, MAX_STRIDE);
        self.hits.set_stride(state.stride);
    }

    fn publish(&self, state: &State<K>) {
        let found = state.rates.values().filter(|counted| counted.hot_until.is_some());
        *self.hot.0.write() =
            found.map(|counted| &counted.key).chain(&state.declared).cloned().collect();
    }
}

impl<K> Sketch<K> {
    /// True if the hash has just come to be among the leaders.
    fn add(&mut self, hash: u32) -> bool {
        self.samples += 1;
        let (overtaken, entered) = self.counts.add_with_evicted(&hash, 1);
        if let Some(overtaken) = overtaken {
            self.keys.remove(&overtaken);
        }
        entered
    }
}

impl<K> State<K> {
    fn column(&self) -> usize {
        self.slot as usize % SLOTS
    }

    fn sketch(&mut self) -> &mut Sketch<K> {
        self.sketch.get_or_insert_with(|| Sketch {
            counts: TopK::with_seed(2 * MAX_FOUND, self.width, 2, 0.9, fastrand::u64(..)),
            keys: HashMap::new(),
            samples: 0,
        })
    }

    /// Moves the sketch's leaders into the tallies. Each sample stands for `weight` reads.
    fn fold(&mut self, weight: f64, key_of: impl Fn(u32) -> Option<K>) {
        let Some(mut sketch) = self.sketch.take() else { return };
        let reads = |samples: u64| (samples as f64 * weight) as u64;
        self.reads += reads(sketch.samples);
        self.coarsest = self.coarsest.max(weight);
        self.width = width_for(sketch.samples);
        let column = self.column();
        for leader in sketch.counts.list() {
            if !self.rates.contains_key(&leader.item)
                && let Some(key) = sketch.keys.remove(&leader.item).or_else(|| key_of(leader.item))
            {
                let new = KeyRate { key, reads: [0; SLOTS], rate: 0, hot_until: None };
                self.rates.insert(leader.item, new);
            }
            self.rates.entry(leader.item).and_modify(|it| it.reads[column] += reads(leader.count));
        }
    }

    /// Says which keys are hot at the end of this slot.
    fn rank(&mut self, threshold: u64) {
        let end = Moment((self.slot + 1) * SLOT_NANOS);
        let weight = self.coarsest.max(self.stride as f64);
        let least = if weight > 1.0 { LEAST_SAMPLES * weight as u64 } else { 0 };
        let mut ranked = Vec::new();
        for counted in self.rates.values_mut() {
            let reads: u64 = counted.reads.iter().sum();
            counted.rate = reads * 1_000_000_000 / (SLOTS as u64 * SLOT_NANOS as u64);
            // A key that is hot counts double, both to stay so and to keep its place.
            let weight = if counted.hot_until.is_some() { 2 } else { 1 };
            if counted.rate * weight >= threshold && reads * weight >= least {
                counted.hot_until = Some(end + COOLING);
            }
            counted.hot_until.take_if(|until| *until <= end);
            if counted.hot_until.is_some() {
                ranked.push((counted.rate * weight, counted));
            }
        }
        ranked.sort_by_key(|(rate, _)| Reverse(*rate));
        ranked.into_iter().skip(MAX_FOUND).for_each(|(_, counted)| counted.hot_until = None);
        self.rates.retain(|_, counted| counted.rate > 0 || counted.hot_until.is_some());
    }
}

/// A quiet cache clears no more buckets than it needs.
fn width_for(samples: u64) -> usize {
    (samples as usize).next_power_of_two().clamp(256, 4096)
}
