//! The sample of hits, which threads add to with no lock. It holds each key's hash in the local tier.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use tokio::sync::Notify;

/// Well above the samples that one slot of time is meant to have.
const ROOM: u64 = 1 << 14;

/// Past that, only one sample in this many is counted, so that a sudden flood writes little that is shared.
const THINNED: u64 = 64;

pub(crate) struct Samples {
    /// A read is sampled if its draw is below this.
    below: AtomicU64,
    /// So many samples wake the detector, if it is asleep.
    enough: u64,
    shared: Box<Shared>,
}

/// On cache lines apart from what every hit reads.
#[repr(align(128))]
struct Shared {
    taken: AtomicU64,
    hashes: Box<[AtomicU32]>,
    waiting: Notify,
}

impl Samples {
    /// `None` takes no samples.
    pub(super) fn new(threshold: Option<u64>) -> Self {
        let hashes = (0..threshold.map_or(0, |_| ROOM)).map(|_| AtomicU32::new(0)).collect();
        Self {
            below: AtomicU64::new(threshold.map_or(0, |_| u64::MAX)),
            enough: threshold.map_or(0, |threshold| (threshold / 10).clamp(1, 32)),
            shared: Box::new(Shared { taken: AtomicU64::new(0), hashes, waiting: Notify::new() }),
        }
    }

    /// `turn` is random, or counts up: multiples of the golden ratio fall evenly on any pattern of reads
    /// that repeats.
    #[inline(always)]
    pub(super) fn wants(&self, turn: u64) -> bool {
        draw(turn) < self.below.load(Relaxed)
    }

    #[inline(always)]
    pub(crate) fn note(&self, hash: u32, turn: u64) {
        if self.wants(turn) {
            self.add(hash, turn);
        }
    }

    #[cold]
    #[inline(never)]
    fn add(&self, hash: u32, turn: u64) {
        let Shared { taken, hashes, waiting } = &*self.shared;
        if taken.load(Relaxed) >= ROOM {
            if draw(turn) < self.below.load(Relaxed) / THINNED {
                taken.fetch_add(THINNED, Relaxed);
            }
            return;
        }
        let place = taken.fetch_add(1, Relaxed);
        hashes.get(place as usize).into_iter().for_each(|it| it.store(hash, Relaxed));
        if place + 1 == self.enough {
            waiting.notify_one();
        }
    }

    pub(super) async fn until_enough(&self) {
        self.shared.waiting.notified().await;
    }

    /// Empties it. Gives the number of samples that were taken, and those of them that it had room for.
    /// One that is added meanwhile may stand in for an older one.
    pub(super) fn take(&self) -> (u64, impl Iterator<Item = u32>) {
        let taken = self.shared.taken.swap(0, Relaxed);
        (taken, self.shared.hashes.iter().take(taken as usize).map(|it| it.load(Relaxed)))
    }

    pub(super) fn is_on(&self) -> bool {
        self.below.load(Relaxed) > 0
    }

    /// Samples one read in `stride` from now on.
    pub(super) fn set_stride(&self, stride: u64) {
        self.below.store(u64::MAX / stride, Relaxed);
    }
}

#[inline(always)]
fn draw(turn: u64) -> u64 {
    turn.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}
