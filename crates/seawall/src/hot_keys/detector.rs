//! Finds the keys that are hot.
//!
//! A sample of the reads goes into a HeavyKeeper sketch (Gong and others, 2018), a new one for each
//! slot of time. A key is hot once the last three slots put it at the threshold, and cools only
//! after a long spell under half of that. The sample thins as reads grow, so a read that is not in
//! it pays one multiplication and one comparison, and few are.

use std::borrow::Borrow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use heavykeeper::TopK;
use parking_lot::{Mutex, RwLock};

use crate::clock::Moment;
use crate::key::Named;
use crate::{Error, ErrorKind, HotKey, HotKeyOptions, Key, MAX_DECLARED_KEYS};

const SLOT_NANOS: i64 = 200_000_000;
const SLOTS: usize = 3;
const COOLING: Duration = Duration::from_secs(5);

/// The most keys that are found hot at a time. Declared ones come on top.
const MAX_FOUND: usize = 64;

const SAMPLES_PER_SLOT: u64 = 10_000;
const MAX_STRIDE: u64 = 256;

/// In a thinned sample, fewer sightings than this may be chance.
const LEAST_SAMPLES: u64 = 8;

pub(crate) struct HotKeyDetector<K> {
    /// A read is sampled if its draw is below this.
    sample_below: AtomicU64,
    threshold: u64,
    seed: u64,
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
    pub(crate) fn size_if_hot(&self, key: &K) -> Option<usize> {
        let hot = self.0.read();
        hot.contains(key).then(|| hot.len())
    }
}

struct State<K> {
    slot: i64,
    /// One read in this many is sampled.
    stride: u64,
    /// The reads that the slot's earlier sketches stood for.
    reads: u64,
    sketch: Option<Sketch<K>>,
    width: usize,
    rates: BTreeMap<u64, KeyRate<K>>,
    declared: HashSet<K>,
}

/// It counts hashes, and knows the keys of those in front.
struct Sketch<K> {
    counts: TopK<u64>,
    keys: HashMap<u64, K>,
    samples: u64,
}

struct KeyRate<K> {
    key: K,
    reads: [u64; SLOTS],
    /// Reads a second, as of the end of the last slot.
    rate: u64,
    hot_until: Option<Moment>,
}

impl<K: Key> HotKeyDetector<K> {
    pub(crate) fn new(options: &HotKeyOptions) -> Self {
        Self::publishing_to(Arc::new(HotSet(RwLock::default())), options)
    }

    pub(crate) fn publishing_to(hot: Arc<HotSet<K>>, options: &HotKeyOptions) -> Self {
        let state = State {
            slot: 0,
            stride: 1,
            reads: 0,
            sketch: None,
            width: width_for(0),
            rates: BTreeMap::new(),
            declared: HashSet::new(),
        };
        Self {
            sample_below: AtomicU64::new(if options.detect { u64::MAX } else { 0 }),
            threshold: options.threshold.into(),
            seed: fastrand::u64(..),
            state: Mutex::new(state),
            hot,
        }
    }

    /// Notes a read. `turn` is random, or counts up: multiples of the golden ratio fall evenly on
    /// any pattern of reads that repeats.
    #[inline]
    pub(crate) fn note<Q>(&self, key: &Q, turn: u64, now: Moment)
    where
        K: Borrow<Q>,
        Q: Hash + ToOwned<Owned = K> + ?Sized,
    {
        if turn.wrapping_mul(0x9e37_79b9_7f4a_7c15) < self.sample_below.load(Relaxed) {
            self.sample(key, now);
        }
    }

    #[cold]
    #[inline(never)]
    fn sample<Q: Hash + ToOwned<Owned = K> + ?Sized>(&self, key: &Q, now: Moment) {
        let hash = self.hash(key);
        let mut state = self.state.lock();
        self.roll(&mut state, now);
        let width = state.width;
        let sketch = state.sketch.get_or_insert_with(|| Sketch {
            counts: TopK::with_seed(2 * MAX_FOUND, width, 2, 0.9, fastrand::u64(..)),
            keys: HashMap::new(),
            samples: 0,
        });
        sketch.samples += 1;
        let (overtaken, entered) = sketch.counts.add_with_evicted(&hash, 1);
        if let Some(overtaken) = overtaken {
            sketch.keys.remove(&overtaken);
        }
        if entered {
            sketch.keys.insert(hash, key.to_owned());
        }
        // A sudden flood must not have every thread queue here until the slot ends.
        if sketch.samples >= 2 * SAMPLES_PER_SLOT && state.stride < MAX_STRIDE {
            state.fold();
            let stride = 4 * state.stride;
            self.set_stride(&mut state, stride);
        }
    }

    pub(crate) fn is_hot(&self, key: &K) -> bool {
        self.hot.contains(key)
    }

    pub(crate) fn hot_set(&self) -> Arc<HotSet<K>> {
        self.hot.clone()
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
            rate: state.rates.get(&self.hash(key)).map_or(0, |counted| counted.rate),
            copies: 0,
            declared: state.declared.contains(key),
        };
        let mut list: Vec<_> = self.hot.0.read().iter().map(describe).collect();
        drop(state);
        list.sort_by(|a, b| b.rate.cmp(&a.rate).then_with(|| a.key.cmp(&b.key)));
        list
    }

    /// Ends the slots that have passed. There is no timer: an idle cache does nothing.
    fn roll(&self, state: &mut State<K>, now: Moment) {
        let current = now.0 / SLOT_NANOS;
        if current <= state.slot || self.sample_below.load(Relaxed) == 0 {
            return;
        }
        state.fold();
        while state.slot < current {
            state.rank(self.threshold);
            let stride = std::mem::take(&mut state.reads).div_ceil(SAMPLES_PER_SLOT);
            self.set_stride(state, stride);
            state.slot = if state.rates.is_empty() { current } else { state.slot + 1 };
            let column = state.column();
            state.rates.values_mut().for_each(|counted| counted.reads[column] = 0);
        }
        self.publish(state);
    }

    fn set_stride(&self, state: &mut State<K>, stride: u64) {
        state.stride = stride.clamp(1, MAX_STRIDE);
        self.sample_below.store(u64::MAX / state.stride, Relaxed);
    }

    fn publish(&self, state: &State<K>) {
        let found = state.rates.values().filter(|counted| counted.hot_until.is_some());
        *self.hot.0.write() =
            found.map(|counted| &counted.key).chain(&state.declared).cloned().collect();
    }

    fn hash<Q: Hash + ?Sized>(&self, key: &Q) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self.seed, key).hash(&mut hasher);
        hasher.finish()
    }
}

impl<K> State<K> {
    fn column(&self) -> usize {
        self.slot as usize % SLOTS
    }

    /// Moves the sketch's leaders into the tallies.
    fn fold(&mut self) {
        let Some(mut sketch) = self.sketch.take() else { return };
        self.reads += sketch.samples * self.stride;
        self.width = width_for(sketch.samples);
        let column = self.column();
        for leader in sketch.counts.list() {
            let Some(key) = sketch.keys.remove(&leader.item) else { continue };
            let new = KeyRate { key, reads: [0; SLOTS], rate: 0, hot_until: None };
            let counted = self.rates.entry(leader.item).or_insert(new);
            counted.reads[column] += leader.count * self.stride;
        }
    }

    /// Says which keys are hot at the end of this slot.
    fn rank(&mut self, threshold: u64) {
        let end = Moment((self.slot + 1) * SLOT_NANOS);
        let least = if self.stride > 1 { LEAST_SAMPLES * self.stride } else { 0 };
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
