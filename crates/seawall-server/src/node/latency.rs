//! How long a cache's reads take, from a random sample of them. A read that is not in the sample
//! pays for one draw, and touches no clock and nothing that threads share.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use serde::Serialize;
use utoipa::ToSchema;

/// One read in this many is timed.
const SAMPLE: u8 = 32;

/// In seconds.
const BOUNDS: [f64; 22] = [
    1e-6, 2.5e-6, 5e-6, 1e-5, 2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025,
    0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0,
];

/// On cache lines of its own, away from what every read looks at.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Latency {
    counts: [AtomicU64; BOUNDS.len() + 1],
    nanos: AtomicU64,
}

/// The times of one read of a single key in 32, without the time on the network.
#[derive(Serialize, ToSchema)]
pub(crate) struct Histogram {
    pub(crate) bounds_seconds: Vec<f64>,
    /// The reads above the bound before and up to this one. The last count has no bound.
    pub(crate) counts: Vec<u64>,
    pub(crate) sum_seconds: f64,
}

/// Counts its read when it is dropped, so that one whose client gave up counts too.
pub(super) struct Timer<'a>(&'a Latency, Instant);

impl Latency {
    #[inline]
    pub(super) fn sample(&self) -> Option<Timer<'_>> {
        fastrand::u8(..).is_multiple_of(SAMPLE).then(|| Timer(self, Instant::now()))
    }

    /// Runs up to 32 reads that are made together, and gives how many were. Each takes an equal part of
    /// the time, and has the usual chance of being counted.
    #[inline]
    pub(super) fn sample_run(&self, most: usize, read: impl FnOnce() -> usize) -> usize {
        let picked = usize::from(fastrand::u8(..) % SAMPLE);
        let started = (picked < most).then(Instant::now);
        let reads = read();
        if let Some(started) = started.filter(|_| picked < reads) {
            self.count(started.elapsed() / reads as u32);
        }
        reads
    }

    fn count(&self, took: Duration) {
        let seconds = took.as_secs_f64();
        self.counts[BOUNDS.partition_point(|bound| *bound < seconds)].fetch_add(1, Relaxed);
        self.nanos.fetch_add(took.as_nanos() as u64, Relaxed);
    }

    pub(crate) fn histogram(&self) -> Histogram {
        Histogram {
            bounds_seconds: BOUNDS.into(),
            counts: self.counts.iter().map(|count| count.load(Relaxed)).collect(),
            sum_seconds: self.nanos.load(Relaxed) as f64 / 1e9,
        }
    }
}

impl Drop for Timer<'_> {
    #[cold]
    fn drop(&mut self) {
        let Self(latency, started) = self;
        latency.count(started.elapsed());
    }
}
