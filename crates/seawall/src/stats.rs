//! What a cache has done, counted without a counter that threads share.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde::Serialize;
use thread_local::ThreadLocal;

use crate::health::Troubles;
use crate::{FilterStats, HotKey};

/// A snapshot of one cache on this node. Counts run from the cache's start.
///
/// Every key read ends in exactly one of `local_hits`, `store_hits`, `loaded`, `rejected`, `stale`,
/// `refused` and `failed`.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// Keys read.
    pub reads: u64,
    /// Reads answered from this node's memory.
    pub local_hits: u64,
    /// Reads answered from the store.
    pub store_hits: u64,
    /// Reads answered by a query, their own or a shared one.
    pub loaded: u64,
    /// The part of `loaded` that shared a query which another reader had started.
    pub shared: u64,
    /// Reads that the gate answered.
    pub rejected: u64,
    /// Reads answered with a stale value.
    pub stale: u64,
    /// Reads refused by a limit, the origin's budget or a breaker.
    pub refused: u64,
    /// Reads that ended in any other error.
    pub failed: u64,
    /// Loads sent to the origin. A batch is one.
    pub queries: u64,
    /// The time that those which have ended took, together.
    pub query_seconds: f64,
    /// Refreshes started in the background.
    pub refreshes: u64,
    /// Writes that reached the origin.
    pub writes: u64,
    /// Keys and tags invalidated.
    pub invalidations: u64,
    /// Hits that the audit has compared with the origin.
    pub audits: u64,
    /// Those that differed for longer than `max_lag`, and were repaired.
    pub mismatches: u64,
    /// Values and absences in the local tier.
    pub local_entries: u64,
    /// What they weigh against `local_memory`.
    pub local_bytes: u64,
    /// The gate and its filter.
    pub filter: FilterStats,
    /// How this node stands with the store.
    pub contact: ContactStats,
    /// The keys that are hot on this node, the busiest first.
    pub hot_keys: Vec<HotKey>,
    /// How many times entries were lost in bulk, by cause. A later release may add causes.
    pub losses: BTreeMap<&'static str, u64>,
    /// The error that its calls to the origin are failing with. It stays until a call has been
    /// answered and none has failed for two seconds, or until none has been made for thirty.
    pub failing: Option<String>,
    /// Why its reads or loads are being refused, if one was in the last two seconds. A client's own
    /// limits do not count.
    pub refusing: Option<String>,
    /// Whether so many of its calls have failed that only probes are sent.
    pub breaker_open: bool,
}

/// How one cache on this node stands with the store. A node that runs alone is always in touch.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct ContactStats {
    /// Whether the feed answers. While it does not, loads take no lease, writes are refused, and
    /// after `max_lag` local values count as stale.
    pub in_touch: bool,
    /// Why the last read of the feed failed, until one succeeds.
    pub error: Option<String>,
    /// Invalidated keys and tags that the store has not heard of yet.
    pub unshared_keys: u64,
    /// Whether the store has yet to hear of a clear, which stands for any number of keys.
    pub unshared_clear: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Count {
    Local,
    Store,
    Loaded,
    Shared,
    Rejected,
    Stale,
    Refused,
    Failed,
    Queries,
    QueryMicros,
    Refreshes,
    Writes,
    Audits,
    Mismatches,
    Invalidations,
}

#[derive(Default)]
#[repr(align(128))]
struct Row([AtomicU64; Count::Invalidations as usize + 1]);

#[derive(Default)]
pub(crate) struct Counters(ThreadLocal<Row>);

impl Counters {
    #[inline]
    pub(crate) fn add(&self, count: Count, n: u64) {
        self.raise(count, n);
    }

    /// Adds, and gives this thread's count.
    #[inline]
    pub(crate) fn raise(&self, count: Count, n: u64) -> u64 {
        // Only this thread writes its row, so no locked instruction is needed.
        let cell = &self.0.get_or_default().0[count as usize];
        let raised = cell.load(Relaxed) + n;
        cell.store(raised, Relaxed);
        raised
    }

    /// Adds all that these have counted.
    pub(crate) fn carry_over(&self, old: [&Self; 2]) {
        let own = &self.0.get_or_default().0;
        for row in old.iter().flat_map(|counters| counters.0.iter()) {
            for (own, count) in own.iter().zip(&row.0) {
                own.fetch_add(count.load(Relaxed), Relaxed);
            }
        }
    }

    pub(crate) fn sum(&self, count: Count) -> u64 {
        self.0.iter().map(|row| row.0[count as usize].load(Relaxed)).sum()
    }
}

impl Stats {
    /// `sum` gives each count, and the pair is the local tier's size.
    pub(crate) fn new(
        sum: impl Fn(Count) -> u64,
        (entries, bytes): (u64, u64),
        filter: FilterStats,
        contact: ContactStats,
        hot_keys: Vec<HotKey>,
        losses: BTreeMap<&'static str, u64>,
        Troubles { failing, refusing, breaker_open }: Troubles,
    ) -> Self {
        use Count::*;
        let ends: [u64; 8] =
            [Local, Store, Loaded, Shared, Rejected, Stale, Refused, Failed].map(&sum);
        let [local_hits, store_hits, own, shared, rejected, stale, refused, failed] = ends;
        Self {
            reads: ends.iter().sum(),
            local_hits,
            store_hits,
            loaded: own + shared,
            shared,
            rejected,
            stale,
            refused,
            failed,
            queries: sum(Queries),
            query_seconds: sum(QueryMicros) as f64 / 1e6,
            refreshes: sum(Refreshes),
            writes: sum(Writes),
            invalidations: sum(Invalidations),
            audits: sum(Audits),
            mismatches: sum(Mismatches),
            local_entries: entries,
            local_bytes: bytes,
            filter,
            contact,
            hot_keys,
            losses,
            failing,
            refusing,
            breaker_open,
        }
    }
}
