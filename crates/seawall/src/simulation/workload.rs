//! What callers ask of the fleet, and what befalls it meanwhile.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use futures_util::future::join_all;
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::history::{Answer, Change, History, Kind, Mishap, Outcome, Read, Stamp};
use super::link::Part::{Copies, Feed, Keys};
use super::origin::Rows;
use super::scenario::{KEYS, LATENCY, Scenario, chance, ms, pause, pick};
use super::world::{Node, World};
use crate::{Cache, Error, Lookup, WriteOutcome, Written};

/// Far beyond every deadline.
const FOREVER: u64 = 20_000;

/// A caller of one node.
#[derive(Clone)]
struct Client {
    node: Arc<Node>,
    cache: Cache<u64, u64>,
}

pub(super) async fn run(scenario: Scenario) -> History {
    let world = World::new(scenario);
    let start = || async {
        let (node, cache) = world.start_node().await;
        let client = Client { node, cache };
        if world.scenario.declares_hot {
            client.declare_hot();
        }
        client
    };
    let mut fleet = join_all((0..world.scenario.nodes).map(|_| start())).await;
    let mut callers = JoinSet::new();
    for step in 0..world.scenario.steps {
        world.busy_key.store(step * world.scenario.busy_keys / world.scenario.steps, SeqCst);
        let at = fastrand::usize(..fleet.len());
        if fleet[at].node.is_dead() {
            fleet[at] = start().await;
        }
        befall(&world, &fleet[fastrand::usize(..fleet.len())].node);
        if chance(0.08) {
            let key = any_key(&world);
            for client in [&fleet[..], &fleet].concat() {
                callers.spawn(async move { client.read(&[key]).await });
            }
        } else if chance(world.scenario.change_share / 2.0) {
            // A race: changes and reads of one key set out together, often on one node.
            for change_share in [1.0, 0.7, 0.0, 0.0] {
                let at = if fastrand::bool() { at } else { fastrand::usize(..fleet.len()) };
                callers.spawn(fleet[at].clone().act(change_share));
                befall(&world, &fleet[at].node);
                pause(fastrand::u64(..6)).await;
            }
        } else {
            callers.spawn(fleet[at].clone().act(world.scenario.change_share / 2.0));
        }
        pause(fastrand::u64(..=world.scenario.pace)).await;
    }
    if timeout(ms(FOREVER), callers.join_all()).await.is_err() {
        world.history.lock().leftovers.push("a call never returned".into());
    }
    recover(&world, fleet).await;
    std::mem::take(&mut world.history.lock())
}

fn befall(world: &World, node: &Node) {
    let scenario = &world.scenario;
    if chance(scenario.crashes) {
        node.crash();
    }
    if chance(scenario.partitions) {
        let parts = pick::<&[_], 4>([&[Keys, Feed, Copies], &[Keys], &[Feed], &[Copies]]);
        let end = world.now().plus(fastrand::u64(..pick([30, 3 * scenario.max_lag])));
        *node.partition.lock() = Some((parts, end));
    }
    if chance(scenario.link_faults) {
        node.stall.store(scenario.store_timeout - LATENCY, SeqCst);
    }
    if chance(scenario.evictions) {
        let key = any_key(world);
        world.store.evict(&key.to_string());
        world.fault(Mishap::Eviction(key), 0);
    }
    if chance(scenario.gaps) {
        node.behind.store(true, SeqCst);
    }
    if chance(scenario.gaps / 3.0) {
        world.store.flush();
        world.fault(Mishap::Flush, 0);
    }
}

/// With the faults over, the fleet must mend unaided, answer every read, and stop when told to.
async fn recover(world: &World, mut fleet: Vec<Client>) {
    let scenario = &world.scenario;
    world.calm.store(true, SeqCst);
    fleet.iter().for_each(|client| *client.node.partition.lock() = None);
    fleet.iter().for_each(|client| client.node.stall.store(0, SeqCst));
    fleet.retain(|client| !client.node.is_dead());
    pause(scenario.write_deadline() + scenario.longest_load() + scenario.max_lag).await;
    let mut leftovers = Vec::new();
    for client in &fleet {
        // One at a time, or the budget might refuse them.
        for key in 0..KEYS {
            client.read(&[key]).await;
        }
        let contact = client.cache.stats().contact;
        if !contact.in_touch || contact.unshared_keys > 0 || contact.unshared_clear {
            leftovers.push(format!("node {} did not recover: {contact:?}", client.node.id));
        }
    }
    join_all(fleet.iter().map(|client| client.cache.shutdown())).await;
    pause(FOREVER).await;
    match Handle::current().metrics().num_alive_tasks() {
        0 => {}
        tasks => leftovers.push(format!("{tasks} tasks outlived their caches")),
    }
    world.history.lock().leftovers.extend(leftovers);
}

fn busy_key(world: &World) -> u64 {
    world.busy_key.load(SeqCst)
}

fn any_key(world: &World) -> u64 {
    if chance(0.7) { busy_key(world) } else { fastrand::u64(..KEYS) }
}

impl Client {
    async fn act(self, change_share: f64) {
        let world = &self.node.world;
        if chance(change_share) {
            let key = busy_key(world);
            return match fastrand::u8(..10) {
                0..3 => self.put(key).await,
                3..5 => self.delete(key).await,
                5..7 => self.transact(key).await,
                _ => self.change_outside(key).await,
            };
        }
        match fastrand::u8(..40) {
            0 => self.cache.rebuild_filter(),
            9 if world.scenario.declares_hot => self.declare_hot(),
            1..3 => drop(timeout(ms(fastrand::u64(..10)), self.read(&[any_key(world)])).await),
            3..9 => self.read(&[(); 4].map(|()| any_key(world))).await,
            _ => self.read(&[any_key(world)]).await,
        }
    }

    /// Keys heat and cool on each node by itself.
    fn declare_hot(&self) {
        let keys: Vec<_> = (0..KEYS).filter(|_| chance(0.8)).collect();
        self.cache.declare_hot(&keys).unwrap();
    }

    async fn read(&self, keys: &[u64]) {
        let (world, node) = (&self.node.world, self.node.id);
        let start = world.now();
        let answers = match keys {
            [key] => vec![self.cache.lookup(key).await],
            _ => self.cache.lookup_many(keys).await.unwrap(),
        };
        if self.node.is_dead() {
            return;
        }
        let span = start.to(world.now());
        let seen = |found: Lookup<u64>| Answer {
            value: found.value().map(|value| **value),
            stale: found.is_stale(),
            source: found.source(),
        };
        let mut history = world.history.lock();
        for (&key, answer) in keys.iter().zip(answers) {
            let panicked = answer.as_ref().err().map(Error::to_string);
            history.leftovers.extend(panicked.filter(|message| message.contains("panicked")));
            let answer = answer.map(seen).map_err(|error| error.kind());
            history.reads.push(Read { node, key, span, answer });
        }
    }

    async fn put(&self, key: u64) {
        let change = self.open(Kind::Write, vec![key]);
        let outcome = outcome(self.cache.put(&key, change as u64).await);
        self.close(change, outcome).await;
    }

    async fn delete(&self, key: u64) {
        if self.node.deleting.lock().contains_key(&key) {
            return;
        }
        let change = self.open(Kind::Write, vec![key]);
        self.node.deleting.lock().insert(key, change);
        let outcome = outcome(self.cache.delete(&key).await);
        self.node.deleting.lock().remove(&key);
        self.close(change, outcome).await;
    }

    /// The caller's own transaction, which it may hang up on.
    async fn transact(&self, key: u64) {
        let change = self.open(Kind::Write, vec![key]);
        let value = chance(0.7).then_some(change as u64);
        let transaction = async {
            Rows(self.node.clone()).commit(key, value, change).await?;
            Ok(if chance(0.3) {
                Written::Unread
            } else {
                value.map_or(Written::Absent, Written::Value)
            })
        };
        let patience = if chance(0.2) { fastrand::u64(..40) } else { FOREVER };
        let written = timeout(ms(patience), self.cache.write_with(&key, transaction)).await;
        self.close(change, written.map_or(Outcome::Unknown, outcome)).await;
    }

    /// Another program writes the origin, and then says so.
    async fn change_outside(&self, key: u64) {
        let world = &self.node.world;
        world.commit(key, chance(0.7).then(|| 2000 + world.now().tick), None);
        pause(fastrand::u64(..10)).await;
        if chance(world.scenario.clears) {
            let change = self.open(Kind::Clear, (0..KEYS).collect());
            return self.close(change, outcome(self.cache.clear().await)).await;
        }
        let keys = if chance(0.8) { vec![key] } else { vec![fastrand::u64(..=key), key] };
        let change = self.open(Kind::Invalidation, keys.clone());
        self.close(change, outcome(self.cache.invalidate_many(&keys).await)).await;
    }

    fn open(&self, kind: Kind, keys: Vec<u64>) -> usize {
        let (node, span) = (self.node.id, self.node.world.now().to(Stamp::NEVER));
        let changes = &mut self.node.world.history.lock().changes;
        changes.push(Change { node, kind, keys, span, outcome: Outcome::Unanswered });
        changes.len() - 1
    }

    /// Callers often read what they have just changed.
    async fn close(&self, index: usize, outcome: Outcome) {
        if self.node.is_dead() {
            return;
        }
        let now = self.node.world.now();
        let key = {
            let change = &mut self.node.world.history.lock().changes[index];
            (change.span.end, change.outcome) = (now, outcome);
            change.keys[0]
        };
        if chance(0.4) {
            self.read(&[key]).await;
        }
    }
}

fn outcome<T>(result: Result<T, Error>) -> Outcome {
    match result.map_err(|error| error.write_outcome()) {
        Ok(_) => Outcome::Acknowledged,
        Err(None | Some(WriteOutcome::Committed)) => Outcome::NotShared,
        Err(Some(WriteOutcome::NotCommitted)) => Outcome::NotCommitted,
        Err(Some(WriteOutcome::Unknown)) => Outcome::Unknown,
    }
}
