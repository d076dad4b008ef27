//! Which keys are hot: against one key that takes a whole shard, or is lost to a scan.
//!
//! A sample of the reads goes into a HeavyKeeper sketch (Gong and others, 2018), a new one for each
//! slot of time. A key is hot once the last three slots put it at the threshold, and cools only
//! after a long spell under half of that. The sample thins as reads grow, so a read that is not in
//! it pays one multiplication and one comparison, and few are.

use std::borrow::Borrow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use heavykeeper::TopK;
use parking_lot::{Mutex, RwLock};

use crate::clock::Moment;
use crate::{HotKey, HotKeyOptions, Key};

const SLOT_NANOS: i64 = 200_000_000;
const SLOTS: usize = 3;
const COOLING: Duration = Duration::from_secs(5);

/// The most keys that are found hot at a time. Declared ones come on top.
const MAX_FOUND: usize = 64;

const SAMPLES_PER_SLOT: u64 = 10_000;
const MAX_STRIDE: u64 = 256;

/// In a thinned sample, fewer sightings than this may be chance.
const LEAST_SAMPLES: u64 = 8;

pub(crate) struct Heat<K> {
    /// A read is sampled if its draw is below this.
    odds: AtomicU64,
    threshold: u64,
    seed: u64,
    state: Mutex<State<K>>,
    /// Found and declared. Nothing else is locked while this is.
    hot: RwLock<HashSet<K>>,
}

struct State<K> {
    slot: i64,
    /// One read in this many is sampled.
    stride: u64,
    /// The reads that the slot's earlier sketches stood for.
    reads: u64,
    sketch: Option<Sketch<K>>,
    width: usize,
    tallies: BTreeMap<u64, Tally<K>>,
    declared: HashSet<K>,
}

/// It counts hashes, and knows the keys of those in front.
struct Sketch<K> {
    counts: TopK<u64>,
    keys: HashMap<u64, K>,
    samples: u64,
}

struct Tally<K> {
    key: K,
    reads: [u64; SLOTS],
    /// A second, when the last slot ended.
    rate: u64,
    hot_until: Option<Moment>,
}

impl<K: Key> Heat<K> {
    pub(crate) fn new(options: &HotKeyOptions) -> Self {
        let state = State {
            slot: 0,
            stride: 1,
            reads: 0,
            sketch: None,
            width: width_for(0),
            tallies: BTreeMap::new(),
            declared: HashSet::new(),
        };
        Self {
            odds: AtomicU64::new(if options.detect { u64::MAX } else { 0 }),
            threshold: options.threshold.into(),
            seed: fastrand::u64(..),
            state: Mutex::new(state),
            hot: RwLock::default(),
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
        if turn.wrapping_mul(0x9e37_79b9_7f4a_7c15) < self.odds.load(Relaxed) {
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
            self.thin(&mut state, stride);
        }
    }

    pub(crate) fn is_hot(&self, key: &K) -> bool {
        self.hot.read().contains(key)
    }

    /// If the key is hot, how many are.
    pub(crate) fn hot_among(&self, key: &K) -> Option<usize> {
        let hot = self.hot.read();
        hot.contains(key).then(|| hot.len())
    }

    pub(crate) fn declare(&self, keys: HashSet<K>) {
        let mut state = self.state.lock();
        state.declared = keys;
        self.publish(&state);
    }

    /// The busiest first, with no copies counted.
    pub(crate) fn list(&self, now: Moment) -> Vec<HotKey> {
        let mut state = self.state.lock();
        self.roll(&mut state, now);
        let describe = |key: &K| HotKey {
            key: key.canonical().into_owned(),
            rate: state.tallies.get(&self.hash(key)).map_or(0, |tally| tally.rate),
            copies: 0,
            declared: state.declared.contains(key),
        };
        let mut list: Vec<_> = self.hot.read().iter().map(describe).collect();
        drop(state);
        list.sort_by(|a, b| b.rate.cmp(&a.rate).then_with(|| a.key.cmp(&b.key)));
        list
    }

    /// Ends the slots that have passed. There is no timer: an idle cache does nothing.
    fn roll(&self, state: &mut State<K>, now: Moment) {
        let current = now.0 / SLOT_NANOS;
        if current <= state.slot || self.odds.load(Relaxed) == 0 {
            return;
        }
        state.fold();
        while state.slot < current {
            state.judge(self.threshold);
            let stride = std::mem::take(&mut state.reads).div_ceil(SAMPLES_PER_SLOT);
            self.thin(state, stride);
            state.slot = if state.tallies.is_empty() { current } else { state.slot + 1 };
            let column = state.column();
            state.tallies.values_mut().for_each(|tally| tally.reads[column] = 0);
        }
        self.publish(state);
    }

    fn thin(&self, state: &mut State<K>, stride: u64) {
        state.stride = stride.clamp(1, MAX_STRIDE);
        self.odds.store(u64::MAX / state.stride, Relaxed);
    }

    fn publish(&self, state: &State<K>) {
        let found = state.tallies.values().filter(|tally| tally.hot_until.is_some());
        *self.hot.write() = found.map(|tally| &tally.key).chain(&state.declared).cloned().collect();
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
            let new = Tally { key, reads: [0; SLOTS], rate: 0, hot_until: None };
            let tally = self.tallies.entry(leader.item).or_insert(new);
            tally.reads[column] += leader.count * self.stride;
        }
    }

    /// Says which keys are hot at the end of this slot.
    fn judge(&mut self, threshold: u64) {
        let end = Moment((self.slot + 1) * SLOT_NANOS);
        let least = if self.stride > 1 { LEAST_SAMPLES * self.stride } else { 0 };
        let mut ranked = Vec::new();
        for tally in self.tallies.values_mut() {
            let reads: u64 = tally.reads.iter().sum();
            tally.rate = reads * 1_000_000_000 / (SLOTS as u64 * SLOT_NANOS as u64);
            // A key that is hot counts double, both to stay so and to keep its place.
            let weight = if tally.hot_until.is_some() { 2 } else { 1 };
            if tally.rate * weight >= threshold && reads * weight >= least {
                tally.hot_until = Some(end + COOLING);
            }
            tally.hot_until.take_if(|until| *until <= end);
            if tally.hot_until.is_some() {
                ranked.push((tally.rate * weight, tally));
            }
        }
        ranked.sort_by_key(|(rate, _)| Reverse(*rate));
        ranked.into_iter().skip(MAX_FOUND).for_each(|(_, tally)| tally.hot_until = None);
        self.tallies.retain(|_, tally| tally.rate > 0 || tally.hot_until.is_some());
    }
}

/// A quiet cache clears no more buckets than it needs.
fn width_for(samples: u64) -> usize {
    (samples as usize).next_power_of_two().clamp(256, 4096)
}
