//! One node's way to the store. A new call of any store trait needs only to go through `carry`.

mod discovery;
mod features;
mod hearing;
mod keys;
mod repair;

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

pub(super) use self::discovery::Routes;
use self::hearing::HeardFeed;
use super::history::Mishap;
use super::scenario::{LATENCY, ms, pause, pick};
use super::store::{Address, FEED_SHARD, Server, Space};
use super::world::{Node, World};
use crate::backend::Backend;
use crate::losses::Losses;
use crate::repair::{Repair, RepairOptions};
use crate::{Consistency, Error, ErrorKind};

#[derive(Clone)]
pub(super) struct Link {
    node: Arc<Node>,
    space: Space,
}

/// What a partition can cut a node off from: one kind of call, or one shard.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Part {
    Keys,
    Feed,
    Copies,
    Budget,
    Role,
    Shard(usize),
}

/// A call's kind, its shard, and its name in the history.
#[derive(Clone, Copy)]
struct Route(Part, usize, &'static str);

#[derive(Clone, Copy)]
enum Fate {
    Slow,
    /// The connection dropped, and the call was sent again.
    RunTwice,
    CallLost,
    ReplyLost,
    /// It reaches the store after its caller has given up.
    RunLate,
}

impl Link {
    pub(super) fn new(node: &Arc<Node>) -> Self {
        Self { node: node.clone(), space: Space::Rows }
    }

    /// The stores of a cache on this node.
    pub(super) fn backend(node: &Arc<Node>) -> Backend {
        let (link, scenario) = (Arc::new(Self::new(node)), &node.world.scenario);
        let options = RepairOptions {
            cache: "rows".into(),
            max_lag: ms(scenario.max_lag),
            discovery: ms(scenario.failover_time()),
            restores_feed: scenario.repairs && scenario.consistency != Consistency::Strict,
            repairs_shards: scenario.repairs,
        };
        let losses = Arc::<Losses>::default();
        let repair = Repair::new(link.clone(), link.clone(), options, losses.clone());
        node.shards.set(Arc::downgrade(&repair.shards)).expect("a node has one cache");
        Backend {
            is_shared: true,
            keys: link.clone(),
            feed: Arc::new(HeardFeed { node: node.clone(), feed: repair.witness.clone() }),
            lists: link.clone(),
            filter: Some(link.clone()),
            copies: Some(link.clone()),
            tags: None,
            budget: node.world.scenario.fleet_budget.then_some(link),
            repair: Some(repair),
            losses,
        }
    }

    async fn on_feed<T>(
        &self,
        name: &'static str,
        call: impl Fn(&mut Server) -> T + Send + 'static,
    ) -> Result<T, Error> {
        self.carry(Route(Part::Feed, FEED_SHARD, name), call).await
    }

    /// Takes a call to the primary that the node knows of, and the reply back, within the store's
    /// timeout.
    async fn carry<T>(
        &self,
        route: Route,
        call: impl Fn(&mut Server) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let (world, sent) = (&self.node.world, self.node.world.now());
        let address = self.node.routes.lock().primary(route.1);
        let reply = match (address, self.fate(route)) {
            (None, _) => {
                pause(0).await;
                None
            }
            (Some(address), Some(fate)) => {
                return self.carry_badly(route, address, fate, call).await.ok_or_else(lost);
            }
            (Some(address), None) => {
                travel().await;
                let reply = world.run(address, &call);
                let held = self.node.held.lock().take_if(|(name, _)| *name == route.2);
                let stall = if route.0 == Part::Keys { self.node.stall.swap(0, SeqCst) } else { 0 };
                match held.map_or(stall, |(_, held)| held) {
                    0 => travel().await,
                    stall => {
                        world.fault(self.mishap(route), stall);
                        pause(stall).await;
                    }
                }
                reply
            }
        };
        if reply.is_none() && !self.node.is_dead() {
            world.fault_since(self.mishap(route), sent);
        }
        reply.ok_or_else(lost)
    }

    async fn carry_badly<T>(
        &self,
        route: Route,
        address: Address,
        fate: Fate,
        call: impl Fn(&mut Server) -> T + Send + 'static,
    ) -> Option<T> {
        let (world, limit) = (self.node.world.clone(), self.node.world.scenario.store_timeout);
        let took = pick([1, fastrand::u64(1..limit), limit]);
        let there = fastrand::u64(..=took);
        let late = if matches!(fate, Fate::RunLate) { took + fastrand::u64(..limit) } else { 0 };
        if !self.node.is_dead() {
            world.fault(self.mishap(route), took.max(late));
        }
        let mut reply = None;
        match fate {
            Fate::CallLost => pause(there).await,
            Fate::RunLate => {
                tokio::spawn(async move {
                    pause(late).await;
                    world.run(address, &call);
                });
                pause(there).await;
            }
            Fate::ReplyLost => {
                pause(there).await;
                world.run(address, &call);
            }
            Fate::Slow | Fate::RunTwice => {
                if matches!(fate, Fate::RunTwice) {
                    world.run(address, &call);
                }
                pause(there).await;
                reply = world.run(address, &call);
            }
        }
        pause(took - there).await;
        reply
    }

    /// `None` if all goes well.
    fn fate(&self, route: Route) -> Option<Fate> {
        use Fate::*;
        let world = &self.node.world;
        if self.is_cut(route) {
            return Some(CallLost);
        }
        let faulty = world.strikes(world.scenario.link_faults);
        faulty.then(|| pick([Slow, Slow, RunTwice, CallLost, ReplyLost, RunLate]))
    }

    fn is_cut(&self, Route(part, shard, _): Route) -> bool {
        let (world, partition) = (&self.node.world, *self.node.partition.lock());
        let covers = |parts: &[Part]| parts.contains(&part) || parts.contains(&Part::Shard(shard));
        self.node.is_dead()
            || partition.is_some_and(|(parts, end)| covers(parts) && world.now() < end)
    }

    fn mishap(&self, Route(part, _, name): Route) -> Mishap {
        match part {
            Part::Keys | Part::Feed => Mishap::Link(self.node.id, name),
            _ => Mishap::SideLink(self.node.id, name),
        }
    }
}

impl World {
    /// Runs a call that has arrived at `address`, unless nobody takes it there.
    fn run<T>(&self, address: Address, call: impl Fn(&mut Server) -> T) -> Option<T> {
        let mut servers = self.servers.lock();
        let server = servers.reach(address, self.now().ms)?;
        let feed_end = server.feed_end();
        let reply = call(server);
        if server.feed_end() != feed_end {
            self.feed_moved.notify_waiters();
        }
        Some(reply)
    }
}

async fn travel() {
    if fastrand::bool() {
        pause(fastrand::u64(..=LATENCY)).await;
    }
}

fn lost() -> Error {
    Error::new(ErrorKind::Store, "the simulated store did not answer")
}
