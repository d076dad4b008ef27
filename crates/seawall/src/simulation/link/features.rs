//! The calls of each feature that keeps something of its own in the store.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::join_all;
use tokio::time::Duration;

use super::{Link, Part, Route, lost};
use crate::Error;
use crate::budget::store::{BudgetStore, Grant, Report};
use crate::clock::Moment;
use crate::filter::store::{FilterStore, Sealed, SplitId, Visit};
use crate::follow::store::{RoleState, RoleStep, RoleStore};
use crate::hot_keys::store::{CopyStore, HotCopy};
use crate::lists::store::{
    Changes, Checkpoint, Fill, ListSpec, ListStore, ListStores, Placement, Seen, Span,
};
use crate::simulation::history::{BudgetReport, Hearing};
use crate::simulation::scenario::{millis, pick};
use crate::simulation::store::{Server, Space, StoredFilter};
use crate::store::KeyStore;

#[async_trait]
impl CopyStore for Link {
    fn primaries(&self) -> u32 {
        self.node.world.scenario.topology.shards() as u32
    }

    async fn read_copy(&self, name: &str, turn: u32) -> Option<HotCopy> {
        let route = Route(Part::Copies, (turn % self.primaries()) as usize, "read_copy");
        let (name, on_replica) = (name.to_owned(), fastrand::bool());
        let copy = self.carry(route, move |at| at.read_copy(&name, on_replica)).await.ok()??;
        self.node.world.history.lock().copies_read += 1;
        Some(copy)
    }

    async fn write_copies(&self, name: &str, copy: &HotCopy, life: Duration) {
        let write = |shard| {
            let (name, copy) = (name.to_owned(), copy.clone());
            let lag = pick([0, 5, self.node.world.scenario.max_lag / 2]);
            let write =
                move |at: &mut Server| at.write_copy(&name, copy.clone(), millis(life), lag);
            self.carry(Route(Part::Copies, shard, "write_copy"), write)
        };
        join_all((0..self.primaries() as usize).map(write)).await;
    }
}

impl Link {
    async fn on_split<T>(
        &self,
        name: &'static str,
        id: SplitId,
        call: impl Fn(&mut StoredFilter) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let shard = self.node.world.scenario.topology.shard_of_split(id);
        self.carry(Route(Part::Keys, shard, name), move |at| call(&mut at.data.filter)).await
    }
}

#[async_trait]
impl FilterStore for Link {
    async fn visit(&self, node: u64, lease: Option<Duration>) -> Result<Visit, Error> {
        self.on_feed("visit", move |at| {
            let now = at.time();
            at.data.filter.visit(node, lease.map(millis), now)
        })
        .await
    }

    async fn save(&self, node: u64, from: u64, to: u64, catalog: &[u8]) -> Result<bool, Error> {
        let catalog = catalog.to_vec();
        self.on_feed("save", move |at| at.data.filter.save(node, from, to, &catalog)).await
    }

    async fn put(&self, id: SplitId, version: u64, cells: &[u8]) -> Result<(), Error> {
        let split = Sealed { version, cells: cells.to_vec() };
        self.on_split("put", id, move |filter| filter.put(id, split.clone())).await
    }

    async fn get(&self, id: SplitId) -> Result<Option<Sealed<Vec<u8>>>, Error> {
        self.on_split("get", id, move |filter| filter.get(id).cloned()).await
    }

    async fn read(
        &self,
        id: SplitId,
        offsets: &[usize],
        length: usize,
    ) -> Result<Option<Sealed<Vec<Vec<u8>>>>, Error> {
        let offsets = offsets.to_vec();
        self.on_split("read blocks", id, move |filter| {
            let split = filter.get(id)?;
            let blocks = offsets.iter().map(|at| split.cells[*at..][..length].to_vec());
            Some(Sealed { version: split.version, cells: blocks.collect() })
        })
        .await
    }

    async fn patch(
        &self,
        id: SplitId,
        from: u64,
        to: u64,
        blocks: &[(usize, &[u8])],
    ) -> Result<bool, Error> {
        let blocks: Vec<_> = blocks.iter().map(|(at, block)| (*at, block.to_vec())).collect();
        self.on_split("patch", id, move |filter| filter.patch(id, (from, to), &blocks)).await
    }

    async fn touch(&self, id: SplitId) -> Result<Option<u64>, Error> {
        self.on_split("touch", id, move |filter| filter.get(id).map(|split| split.version)).await
    }

    async fn delete(&self, id: SplitId) -> Result<(), Error> {
        self.on_split("delete", id, move |filter| filter.delete(id)).await
    }
}

impl ListStores for Link {
    fn open(&self, spec: &ListSpec) -> Arc<dyn ListStore> {
        Arc::new(ListLink { link: Self { space: Space::List, ..self.clone() }, spec: spec.clone() })
    }
}

struct ListLink {
    /// It leads to the list's own keys.
    link: Link,
    spec: ListSpec,
}

impl ListLink {
    async fn on_list<T>(
        &self,
        name: &'static str,
        call: impl Fn(&mut Server, &ListSpec) -> Option<T> + Send + 'static,
    ) -> Result<T, Error> {
        let spec = self.spec.clone();
        self.link.on_feed(name, move |at| call(at, &spec)).await?.ok_or_else(lost)
    }
}

#[async_trait]
impl ListStore for ListLink {
    fn keys(&self) -> Arc<dyn KeyStore> {
        Arc::new(self.link.clone())
    }

    async fn look(&self, span: &Span, as_of: Option<Checkpoint>) -> Result<Seen, Error> {
        let span = span.clone();
        self.on_list("list look", move |at, _| at.look(&span, as_of)).await
    }

    async fn changes(&self) -> Result<Changes, Error> {
        let (node, sent) = (&self.link.node, self.link.node.world.now());
        let changes = self.on_list("list changes", |at, _| at.changes()).await?;
        if let Changes::Keys { keys, .. } = &changes {
            let keys = keys.iter().filter_map(|name| name.parse().ok()).collect();
            let (span, history) = (sent.to(node.world.now()), &node.world.history);
            history.lock().placings.push(Hearing { node: node.id, span, keys, afresh: false });
        }
        Ok(changes)
    }

    async fn advance(
        &self,
        from: Checkpoint,
        to: Checkpoint,
        placed: &[Placement],
    ) -> Result<(), Error> {
        let placed = placed.to_vec();
        self.on_list("list advance", move |at, spec| at.advance(spec, (from, to), &placed)).await
    }

    async fn fill(&self, fill: &Fill) -> Result<bool, Error> {
        let fill = fill.clone();
        self.on_list("list fill", move |at, spec| at.fill_list(spec, &fill)).await
    }

    async fn restart(&self, checkpoint: Option<Checkpoint>) -> Result<(), Error> {
        self.on_list("list restart", move |at, _| at.restart_list(checkpoint)).await
    }
}

#[async_trait]
impl BudgetStore for Link {
    fn assumed_nodes(&self) -> u32 {
        self.node.world.scenario.nodes as u32
    }

    async fn exchange(&self, _name: &str, report: &Report) -> Result<Grant, Error> {
        let (world, report) = (&self.node.world, *report);
        let route = Route(Part::Budget, world.scenario.topology.budget_shard(), "budget");
        let sent = world.now();
        let grant = self.carry(route, move |at| {
            let now = at.time();
            at.data.budget.on(at.replication_id).exchange(&report, now)
        });
        let grant = grant.await?;
        let (node, span) = (self.node.id, sent.to(world.now()));
        world.history.lock().reports.push(BudgetReport { node, span, nodes: grant.nodes });
        Ok(grant)
    }
}

#[async_trait]
impl RoleStore for Link {
    async fn step(&self, token: u64, step: RoleStep<'_>) -> Result<RoleState, Error> {
        let route = Route(Part::Role, self.node.world.scenario.topology.role_shard(), "role");
        let start = self.node.world.start;
        let take = move |at: &mut Server, step: RoleStep<'_>| {
            at.data.role.step(token, step, Moment(0) + start.elapsed())
        };
        // A call may run after its caller has gone, so it needs its own copy of the step's text.
        match step {
            RoleStep::Look => self.carry(route, move |at| take(at, RoleStep::Look)).await,
            RoleStep::Take => self.carry(route, move |at| take(at, RoleStep::Take)).await,
            RoleStep::Advance { position, caches, current_at, held } => {
                let (position, caches) = (position.to_owned(), caches.to_owned());
                self.carry(route, move |at| {
                    take(
                        at,
                        RoleStep::Advance {
                            position: &position,
                            caches: &caches,
                            current_at,
                            held,
                        },
                    )
                })
                .await
            }
            RoleStep::Report { error } => {
                let error = error.to_owned();
                self.carry(route, move |at| take(at, RoleStep::Report { error: &error })).await
            }
            RoleStep::Resign { error } => {
                let error = error.to_owned();
                self.carry(route, move |at| take(at, RoleStep::Resign { error: &error })).await
            }
        }
    }
}
