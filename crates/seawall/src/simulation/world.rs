//! What the nodes share, and what the simulation knows of each.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::copies::Held;
use super::history::{Commit, Fault, History, Mishap, NodeId, Stamp};
use super::link::{Link, Part};
use super::origin::Rows;
use super::scenario::{KEYS, Scenario, chance};
use crate::Cache;
use crate::store::Embedded;

pub(super) struct World {
    pub(super) scenario: Scenario,
    pub(super) store: Arc<Embedded>,
    pub(super) copies: Mutex<Vec<Held>>,
    pub(super) history: Mutex<History>,
    /// The workload is over, and nothing goes wrong any more.
    pub(super) calm: AtomicBool,
    /// The key whose turn it is to be changed.
    pub(super) busy_key: AtomicU64,
    start: Instant,
    ticks: AtomicU64,
    nodes: AtomicUsize,
}

/// A crashed node's tasks run on, but reach nothing and answer nobody.
pub(super) struct Node {
    pub(super) id: NodeId,
    pub(super) world: Arc<World>,
    /// What the node cannot reach, and until when.
    pub(super) partition: Mutex<Option<(&'static [Part], Stamp)>>,
    /// Its next read of the feed finds that it has fallen too far behind.
    pub(super) behind: AtomicBool,
    /// The number of the last event that it has heard.
    pub(super) heard: AtomicU64,
    /// How long the reply to its next call about a key is held up.
    pub(super) stall: AtomicU64,
    /// The change that is deleting each key, since a delete carries nothing to know it by.
    pub(super) deleting: Mutex<BTreeMap<u64, usize>>,
    dead: AtomicBool,
}

impl World {
    pub(super) fn new(scenario: Scenario) -> Arc<Self> {
        let first = |key| {
            let exists = if key < KEYS - 2 { chance(0.6) } else { key == KEYS - 2 };
            let at = Stamp { ms: 0, tick: 0 };
            vec![Commit { at, value: exists.then_some(1000 + key), by: None }]
        };
        let history = History { rows: (0..KEYS).map(first).collect(), ..History::default() };
        Arc::new(Self {
            scenario,
            store: Arc::new(Embedded::shared()),
            copies: Mutex::default(),
            history: Mutex::new(history),
            calm: AtomicBool::new(false),
            busy_key: AtomicU64::new(0),
            start: Instant::now(),
            ticks: AtomicU64::new(1),
            nodes: AtomicUsize::new(0),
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

    pub(super) fn row(&self, key: u64) -> Option<u64> {
        self.history.lock().rows[key as usize].last()?.value
    }

    pub(super) fn commit(&self, key: u64, value: Option<u64>, by: Option<usize>) {
        let at = self.now();
        self.history.lock().rows[key as usize].push(Commit { at, value, by });
    }

    pub(super) fn add_node(self: &Arc<Self>) -> Arc<Node> {
        Arc::new(Node {
            id: self.nodes.fetch_add(1, SeqCst),
            world: self.clone(),
            partition: Mutex::default(),
            behind: AtomicBool::new(false),
            heard: AtomicU64::new(0),
            stall: AtomicU64::new(0),
            deleting: Mutex::default(),
            dead: AtomicBool::new(false),
        })
    }

    pub(super) async fn start_node(self: &Arc<Self>) -> (Arc<Node>, Cache<u64, u64>) {
        let node = self.add_node();
        let cache = self.scenario.configure(Cache::builder("rows", Rows(node.clone())));
        let cache = cache.build_on(Arc::new(Link(node.clone()))).await.unwrap();
        (node, cache)
    }
}

impl Node {
    pub(super) fn crash(&self) {
        if !self.dead.swap(true, SeqCst) {
            self.world.fault(Mishap::Crash(self.id), 0);
        }
    }

    pub(super) fn is_dead(&self) -> bool {
        self.dead.load(SeqCst)
    }
}
