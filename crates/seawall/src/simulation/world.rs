//! What the nodes share, and what the simulation knows of each.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::history::{Commit, Fault, History, Mishap, NodeId, Stamp};
use super::link::{Part, Routes};
use super::scenario::{KEYS, Scenario, chance};
use super::store::Servers;
use crate::repair::Shards;

pub(super) struct World {
    pub(super) scenario: Scenario,
    pub(super) servers: Mutex<Servers>,
    pub(super) feed_moved: Notify,
    pub(super) failed_over: Notify,
    pub(super) log: Mutex<Log>,
    pub(super) history: Mutex<History>,
    /// The workload is over, and nothing goes wrong any more.
    pub(super) calm: AtomicBool,
    /// The key whose turn it is to be changed.
    pub(super) busy_key: AtomicU64,
    nodes: Mutex<Vec<Weak<Node>>>,
    pub(super) start: Instant,
    ticks: AtomicU64,
}

/// The origin's own log of changes.
#[derive(Default)]
pub(super) struct Log {
    /// The key of each commit, in order, and the value that it replaced.
    pub(super) commits: Vec<(u64, Option<u64>)>,
    /// How many of them the follower has let the origin forget.
    pub(super) forgotten: usize,
    /// When queries see the last of them.
    visible: u64,
}

/// A crashed node's tasks run on, but reach nothing and answer nobody.
pub(super) struct Node {
    pub(super) id: NodeId,
    pub(super) world: Arc<World>,
    pub(super) routes: Mutex<Routes>,
    pub(super) shards: OnceLock<Weak<Shards>>,
    /// It hears from no sentinel, nor from the majority of a Cluster.
    pub(super) isolated: AtomicBool,
    /// Ends the tasks that the simulation runs for the node.
    pub(super) stopped: CancellationToken,
    /// What the node cannot reach, and until when.
    pub(super) partition: Mutex<Option<(&'static [Part], Stamp)>>,
    /// Its next read of the feed finds that it has fallen too far behind.
    pub(super) behind: AtomicBool,
    /// The number of the last event that it has heard.
    pub(super) heard: AtomicU64,
    /// When it last asked to join the feed.
    pub(super) joining: Mutex<Stamp>,
    /// How long the reply to its next call about a key is held up.
    pub(super) stall: AtomicU64,
    /// The same for its next call of this name, for a test that stages a race.
    pub(super) held: Mutex<Option<(&'static str, u64)>>,
    /// The change that is deleting each key, since a delete carries nothing to know it by.
    pub(super) deleting: Mutex<BTreeMap<u64, usize>>,
    dead: AtomicBool,
}

impl World {
    pub(super) fn new(scenario: Scenario) -> Arc<Self> {
        let first = |key| {
            let exists = if key < KEYS - 2 { chance(0.6) } else { key == KEYS - 2 };
            let at = Stamp { ms: 0, tick: 0 };
            vec![Commit { at, visible: 0, value: exists.then_some(1000 + key), by: None }]
        };
        let history = History { rows: (0..KEYS).map(first).collect(), ..History::default() };
        Arc::new(Self {
            servers: Mutex::new(Servers::new(scenario.topology)),
            scenario,
            feed_moved: Notify::new(),
            failed_over: Notify::new(),
            log: Mutex::default(),
            history: Mutex::new(history),
            calm: AtomicBool::new(false),
            busy_key: AtomicU64::new(0),
            nodes: Mutex::default(),
            start: Instant::now(),
            ticks: AtomicU64::new(1),
        })
    }

    pub(super) fn now(&self) -> Stamp {
        Stamp { ms: self.start.elapsed().as_millis() as u64, tick: self.ticks.fetch_add(1, SeqCst) }
    }

    /// Whether a fault with these odds happens now.
    pub(super) fn strikes(&self, odds: f64) -> bool {
        !self.calm.load(SeqCst) && chance(odds)
    }

    pub(super) fn fault(&self, what: Mishap, lasting: u64) {
        let now = self.now();
        self.history.lock().faults.push(Fault { span: now.to(now.plus(lasting)), what });
    }

    pub(super) fn fault_since(&self, what: Mishap, start: Stamp) {
        let span = start.to(self.now());
        self.history.lock().faults.push(Fault { span, what });
    }

    pub(super) fn busy_key(&self) -> u64 {
        self.busy_key.load(SeqCst)
    }

    pub(super) fn any_key(&self) -> u64 {
        if chance(0.7) { self.busy_key() } else { fastrand::u64(..KEYS) }
    }

    /// The row as it was last committed.
    pub(super) fn row(&self, key: u64) -> Option<u64> {
        self.history.lock().rows[key as usize].last()?.value
    }

    /// The row as a query sees it.
    pub(super) fn visible_row(&self, key: u64) -> Option<u64> {
        let now = self.now().ms;
        self.history.lock().rows[key as usize].iter().rfind(|it| it.visible <= now)?.value
    }

    /// A replica that lags still shows commits in their order.
    pub(super) fn commit(&self, key: u64, value: Option<u64>, by: Option<usize>) {
        let (at, mut log) = (self.now(), self.log.lock());
        let visible = log.visible.max(at.ms + fastrand::u64(..=self.scenario.replica_lag));
        log.commits.push((key, self.row(key)));
        log.visible = visible;
        self.history.lock().rows[key as usize].push(Commit { at, visible, value, by });
    }

    /// A node that knows the primaries as they are now, and has yet to connect.
    pub(super) fn add_node(self: &Arc<Self>) -> Arc<Node> {
        let (now, starts) = (self.now(), &mut self.history.lock().starts);
        starts.push(now);
        let node = Arc::new(Node {
            id: starts.len() - 1,
            world: self.clone(),
            routes: Mutex::new(Routes::new(&self.scenario, self.servers.lock().naming(now.ms))),
            shards: OnceLock::new(),
            isolated: AtomicBool::new(false),
            stopped: CancellationToken::new(),
            partition: Mutex::default(),
            behind: AtomicBool::new(false),
            heard: AtomicU64::new(0),
            joining: Mutex::new(Stamp::NEVER),
            stall: AtomicU64::new(0),
            held: Mutex::default(),
            deleting: Mutex::default(),
            dead: AtomicBool::new(false),
        });
        self.nodes.lock().push(Arc::downgrade(&node));
        node
    }

    pub(super) fn crash_every_node(&self) {
        self.nodes.lock().iter().filter_map(Weak::upgrade).for_each(|node| node.crash());
    }
}

impl Node {
    pub(super) fn crash(&self) {
        if !self.dead.swap(true, SeqCst) {
            self.world.fault(Mishap::Crash(self.id), 0);
            self.stopped.cancel();
        }
    }

    pub(super) fn cut_off(&self, lasting: u64) {
        *self.partition.lock() = Some((&[Part::Keys, Part::Feed], self.world.now().plus(lasting)));
    }

    pub(super) fn fall_behind(&self) {
        self.behind.store(true, SeqCst);
        self.world.fault(Mishap::Gap(self.id), 0);
    }

    pub(super) fn is_dead(&self) -> bool {
        self.dead.load(SeqCst)
    }
}
