//! What one seed varies. Each fault is off in many seeds, so that the others are seen alone too.

use std::time::Duration;

use super::row;
use crate::filter::store::SplitId;
use crate::safeguard::Safeguard;
use crate::store::succession::Timing;
use crate::{Budget, CacheBuilder, Consistency, FilterOptions, HotKeyOptions};

/// Keys run from 0 to this. The last two are never changed: one has a row and one has none.
pub(super) const KEYS: u64 = 8;

/// The longest that a healthy link takes, each way.
pub(super) const LATENCY: u64 = 2;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Topology {
    Single,
    Sentinel,
    Cluster { shards: usize },
}

impl Topology {
    pub(super) fn shards(self) -> usize {
        if let Self::Cluster { shards } = self { shards } else { 1 }
    }

    pub(super) fn is_cluster(self) -> bool {
        matches!(self, Self::Cluster { .. })
    }

    pub(super) fn shard_of_key(self, name: &str) -> usize {
        name.bytes().map(usize::from).sum::<usize>() % self.shards()
    }

    pub(super) fn shard_of_split(self, id: SplitId) -> usize {
        (id.image ^ u64::from(id.sub + id.split)) as usize % self.shards()
    }

    pub(super) fn budget_shard(self) -> usize {
        1 % self.shards()
    }

    pub(super) fn role_shard(self) -> usize {
        2 % self.shards()
    }
}

/// All times are in milliseconds.
#[derive(Debug, Clone)]
pub(super) struct Scenario {
    pub(super) nodes: usize,
    pub(super) steps: u64,
    /// The longest pause between two steps of the workload.
    pub(super) pace: u64,
    /// How many keys are changed. They take turns, so that what a race leaves behind in one is not
    /// mended by the next write.
    pub(super) busy_keys: u64,
    pub(super) change_share: f64,

    pub(super) consistency: Consistency,
    pub(super) max_lag: u64,
    pub(super) lease: u64,
    pub(super) ttl: u64,
    pub(super) absent_ttl: u64,
    pub(super) stale_while_revalidate: u64,
    pub(super) stale_if_error: u64,
    pub(super) local_memory: u64,
    pub(super) filter: bool,
    pub(super) trust: bool,
    pub(super) verify_rate: f64,
    pub(super) hot_threshold: Option<u32>,
    pub(super) declares_hot: bool,
    /// Whether callers compute the values, in place of the cache's own loads.
    pub(super) computed: bool,
    pub(super) tags: bool,
    pub(super) lists: bool,
    /// The rows that the list holds for each group.
    pub(super) keep: usize,
    /// Whether a follower announces the changes that other programs make.
    pub(super) followed: bool,
    /// How late the origin may show a commit to queries.
    pub(super) replica_lag: u64,

    /// Whether the nodes share one budget, or each has its own.
    pub(super) fleet_budget: bool,
    pub(super) concurrency: u32,
    pub(super) rate: Option<u32>,
    pub(super) timeout: u64,
    pub(super) wait: u64,
    pub(super) max_batch: usize,
    pub(super) topology: Topology,
    pub(super) store_timeout: u64,
    /// Whether a rollback is repaired, or answered with a clear.
    pub(super) repairs: bool,
    /// Whether a node hears of events at once, or only at its heartbeat.
    pub(super) feed_rings: bool,

    /// The odds for each call to the store.
    pub(super) link_faults: f64,
    /// The odds for each call to the origin.
    pub(super) origin_faults: f64,
    /// The odds that a caller with a token fills late, and that it fills twice. It dies at their square.
    pub(super) caller_faults: f64,
    /// The odds that a node dies as its write commits.
    pub(super) writer_crashes: f64,
    /// The odds for each step of the workload.
    pub(super) crashes: f64,
    pub(super) partitions: f64,
    pub(super) evictions: f64,
    pub(super) gaps: f64,
    pub(super) clears: f64,
    pub(super) soft_clears: f64,
    /// That one shard's primary restarts or is replaced.
    pub(super) failovers: f64,
    /// The odds that every node dies as a former primary returns, so that none remembers the other.
    pub(super) blackouts: f64,
}

const HOUR: u64 = 3_600_000;

impl Scenario {
    pub(super) fn draw() -> Self {
        let stormy = chance(0.8);
        let odds = |most: f64| if stormy && chance(0.5) { most * fastrand::f64() } else { 0.0 };
        let fleet_budget = chance(0.15);
        Self {
            nodes: fastrand::usize(3..=5),
            steps: fastrand::u64(30..70),
            // The budget's own deadlines are seconds, which only a slow run meets.
            pace: if fleet_budget { pick([6, 40, 120]) } else { pick([6, 20, 40]) },
            busy_keys: pick([1, 3, KEYS - 2, KEYS - 2]),
            change_share: pick([0.08, 0.2, 0.4]),
            consistency: pick([Consistency::Local, Consistency::Safe, Consistency::Strict]),
            max_lag: pick([80, 200, 400]),
            lease: pick([45, 150]),
            ttl: pick([150, HOUR, HOUR]),
            absent_ttl: pick([100, HOUR, HOUR]),
            stale_while_revalidate: pick([0, 100, HOUR]),
            stale_if_error: pick([0, HOUR]),
            local_memory: pick([0, 400, 1 << 16, 1 << 16]),
            filter: chance(0.8),
            trust: chance(0.7),
            verify_rate: pick([0.0, 10.0]),
            hot_threshold: pick([None, Some(3)]),
            declares_hot: chance(0.7),
            computed: false,
            tags: chance(0.3),
            lists: chance(0.3),
            keep: pick([2, 3, 8]),
            followed: chance(0.2),
            replica_lag: if chance(0.15) { pick([20, 150]) } else { 0 },
            fleet_budget,
            concurrency: if fleet_budget { pick([2, 5, 8]) } else { pick([1, 4, 32]) },
            rate: pick([None, Some(10), Some(40)]).filter(|_| fleet_budget),
            timeout: pick([60, 150]),
            wait: pick([10, 60]),
            max_batch: pick([1, 4]),
            topology: pick([
                Topology::Single,
                Topology::Sentinel,
                Topology::Sentinel,
                Topology::Cluster { shards: 2 },
                Topology::Cluster { shards: 3 },
            ]),
            store_timeout: pick([30, 150]),
            repairs: chance(0.9),
            feed_rings: chance(0.6),
            link_faults: odds(0.4),
            origin_faults: odds(0.3),
            caller_faults: 0.0,
            writer_crashes: odds(0.5),
            crashes: odds(0.04),
            partitions: odds(0.1),
            evictions: odds(0.2),
            gaps: odds(0.05),
            clears: odds(0.3),
            soft_clears: odds(0.8),
            failovers: odds(0.06),
            blackouts: odds(1.0),
        }
    }

    /// No optional feature and no expiry, for a test that stages its own case.
    pub(super) fn plain() -> Self {
        Self {
            consistency: Consistency::Safe,
            max_lag: 200,
            ttl: HOUR,
            absent_ttl: HOUR,
            stale_while_revalidate: HOUR,
            local_memory: 1 << 16,
            filter: false,
            hot_threshold: None,
            declares_hot: false,
            tags: false,
            lists: false,
            followed: false,
            replica_lag: 0,
            fleet_budget: false,
            concurrency: 32,
            rate: None,
            timeout: 60,
            topology: Topology::Cluster { shards: 2 },
            repairs: true,
            feed_rings: true,
            ..Self::draw()
        }
    }

    /// Whether the follower names the tag of each changed row, in place of its key.
    pub(super) fn depends(&self) -> bool {
        self.followed && self.tags
    }

    pub(super) fn let_callers_compute(&mut self) {
        (self.computed, self.lists, self.caller_faults) = (true, false, pick([0.0, 0.2, 0.5]));
    }

    /// A caller gives its query `timeout`, and so has filled by then unless it is late.
    pub(super) fn compute_timeout(&self) -> u64 {
        self.timeout + 20
    }

    pub(super) fn configure(&self, cache: CacheBuilder<u64, u64>) -> CacheBuilder<u64, u64> {
        let filter =
            FilterOptions::default().enabled(self.filter).trust(self.trust && !self.depends());
        let budget = Budget::builder("rows").concurrency(self.concurrency);
        let budget = self.rate.into_iter().fold(budget, |budget, rate| budget.rate(rate));
        let tags = |_: &u64, value: &u64| vec![row::tag(*value).to_string()];
        let cache = if self.tags { cache.tags_with(tags) } else { cache };
        let cache = if self.computed { cache.computed() } else { cache };
        let hot = HotKeyOptions::default().detect(self.hot_threshold.is_some());
        cache
            .hot_keys(hot.threshold(self.hot_threshold.unwrap_or(1)))
            .consistency(self.consistency)
            .max_lag(ms(self.max_lag))
            .replica_lag(ms(if Safeguard::ChangesAreRepeated.holds() {
                self.replica_lag
            } else {
                0
            }))
            .lease(ms(self.lease))
            .compute_timeout(ms(self.compute_timeout()))
            .ttl(ms(self.ttl))
            .absent_ttl(ms(self.absent_ttl))
            .stale_while_revalidate(ms(self.stale_while_revalidate))
            .stale_if_error(ms(self.stale_if_error))
            .local_memory(self.local_memory)
            .filter(filter.capacity(64).mirror(chance(0.7)).verify_rate(self.verify_rate))
            .budget(budget.timeout(ms(self.timeout)).wait(ms(self.wait)).build().unwrap())
    }

    /// Failovers take a tenth of their real time, so that a short run sees the end of several.
    /// The budget's deadlines cannot be shortened with them, so beside it they take all of it.
    pub(super) fn timing(&self) -> Timing {
        let real = if self.topology.is_cluster() { Timing::CLUSTER } else { Timing::SENTINEL };
        let speed = if self.fleet_budget { 1 } else { 10 };
        Timing { ask_every: real.ask_every / speed, handover: real.handover / speed }
    }

    /// From a failover until every node has heard of it and may use the new primary.
    pub(super) fn failover_time(&self) -> u64 {
        let Timing { ask_every, handover } = self.timing();
        millis(2 * ask_every + handover)
    }

    pub(super) fn write_deadline(&self) -> u64 {
        self.wait + 2 * self.timeout
    }

    /// From a lease being asked for to the answer to its fill.
    pub(super) fn longest_load(&self) -> u64 {
        self.wait + self.timeout + 2 * self.store_timeout
    }

    /// How long a healthy node takes to share what it owes: a pause and a few round trips.
    pub(super) fn replay_time(&self) -> u64 {
        self.max_lag / 4 + 20 + 24 * LATENCY
    }
}

pub(super) fn chance(odds: f64) -> bool {
    fastrand::f64() < odds
}

pub(super) fn pick<T: Copy, const N: usize>(choices: [T; N]) -> T {
    choices[fastrand::usize(..N)]
}

pub(super) fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(super) fn millis(span: Duration) -> u64 {
    span.as_millis() as u64
}

/// Even a pause of nothing lets other tasks run.
pub(super) async fn pause(millis: u64) {
    match millis {
        0 => tokio::task::yield_now().await,
        _ => tokio::time::sleep(ms(millis)).await,
    }
}
