//! A caller of one node. Each call goes into the history, with what came of it.

use std::sync::Arc;

use tokio::time::timeout;

use super::follower;
use super::history::{Answer, Change, Kind, Outcome, PageRead, Read, Stamp};
use super::link::Link;
use super::origin::Rows;
use super::row::{self, GROUPS};
use super::scenario::{KEYS, chance, ms, pause, pick};
use super::world::{Node, World};
use crate::lists::member::Member;
use crate::soft_clears::Flaw;
use crate::{Cache, Error, Follower, List, Lookup, WriteOutcome, Written};

/// Far beyond every deadline.
pub(super) const FOREVER: u64 = 20_000;

#[derive(Clone)]
pub(super) struct Client {
    pub(super) node: Arc<Node>,
    pub(super) cache: Cache<u64, u64>,
    pub(super) follower: Option<Follower>,
    list: Option<List<u64, u64>>,
    /// Another node that the caller may take a token to.
    pub(super) peer: Option<Arc<Client>>,
}

impl Client {
    /// Starts a node with all that the scenario gives it.
    pub(super) async fn start(world: &Arc<World>) -> Self {
        let (scenario, node) = (&world.scenario, world.add_node());
        node.connect().await;
        let follower = scenario.followed.then(|| follower::on(&node));
        let cache = scenario.configure(Cache::builder("rows", Rows(node.clone())));
        let cache = follower.iter().fold(cache, |cache, follower| match scenario.depends() {
            true => cache.depends_on(follower).tags_void_absences(true),
            false => cache.follower(follower),
        });
        let cache = cache.build_on(Link::backend(&node)).await.unwrap();
        let list = || cache.list("best", Rows(node.clone())).keep(scenario.keep).build().unwrap();
        let client = Self { list: scenario.lists.then(list), node, cache, follower, peer: None };
        if let Some(follower) = client.follower.clone() {
            let following = client.clone().follow(follower);
            tokio::spawn(client.node.stopped.clone().run_until_cancelled_owned(following));
        }
        if scenario.declares_hot {
            client.declare_hot();
        }
        client
    }

    /// The same caller, who also knows one of the `fleet` if it computes.
    pub(super) fn among(&self, fleet: &[Self]) -> Self {
        let any = || Arc::new(fleet[fastrand::usize(..fleet.len())].clone());
        Self { peer: self.node.world.scenario.computed.then(any), ..self.clone() }
    }

    pub(super) async fn act(self, change_share: f64) {
        let world = &self.node.world;
        if chance(change_share) {
            let key = world.busy_key();
            return match fastrand::u8(..10) {
                0..3 => self.put(key).await,
                3..5 => self.delete(key).await,
                5..7 => self.transact(key).await,
                _ => self.change_outside(key).await,
            };
        }
        if self.list.is_some() && chance(0.5) {
            return self.browse().await;
        }
        match fastrand::u8(..40) {
            0 => self.cache.rebuild_filter(),
            10..13 if chance(world.scenario.soft_clears) => _ = self.announce(Flaw::Outdated).await,
            13..16 if world.scenario.followed => self.sync_and_read().await,
            9 if world.scenario.declares_hot => self.declare_hot(),
            1..3 => drop(timeout(ms(fastrand::u64(..10)), self.read(&[world.any_key()])).await),
            3..9 => self.read(&[(); 4].map(|()| world.any_key())).await,
            _ => self.read(&[world.any_key()]).await,
        }
    }

    async fn sync_and_read(&self) {
        let world = &self.node.world;
        let start = world.now();
        if self.cache.sync(ms(world.scenario.max_lag)).await.is_ok() && !self.node.is_dead() {
            world.history.lock().syncs.push((self.node.id, start.to(world.now())));
            self.read(&[world.busy_key()]).await;
        }
    }

    /// Keys heat and cool on each node by itself.
    fn declare_hot(&self) {
        let keys: Vec<_> = (0..KEYS).filter(|_| chance(0.8)).collect();
        self.cache.declare_hot(&keys).unwrap();
    }

    pub(super) async fn read(&self, keys: &[u64]) {
        if self.node.world.scenario.computed {
            return self.compute_all(keys).await;
        }
        let start = self.node.world.now();
        let answers = match keys {
            [key] => vec![self.cache.lookup(key).await],
            _ => self.cache.lookup_many(keys).await.unwrap(),
        };
        self.note_reads(start, keys.iter().copied().zip(answers));
    }

    pub(super) fn note_reads(
        &self,
        start: Stamp,
        answers: impl IntoIterator<Item = (u64, Result<Lookup<u64>, Error>)>,
    ) {
        let (world, node) = (&self.node.world, self.node.id);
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
        for (key, answer) in answers {
            let panicked = answer.as_ref().err().map(Error::to_string);
            history.leftovers.extend(panicked.filter(|message| message.contains("panicked")));
            let answer = answer.map(seen).map_err(|error| error.kind());
            history.reads.push(Read { node, key, span, answer });
        }
    }

    /// Reads a page of the list, if there is one, and at times goes on by its cursor.
    pub(super) async fn browse(&self) {
        let (group, limit) = (fastrand::u64(..pick([1, GROUPS])), pick([2, 2, 4]));
        let next = self.page(group, pick([0, 0, 0, 1]), None, limit).await;
        if let Some(cursor) = next.filter(|_| chance(0.3)) {
            self.page(group, 0, Some(&cursor), limit).await;
        }
    }

    /// Gives the cursor of the next page.
    pub(super) async fn page(
        &self,
        group: u64,
        offset: usize,
        cursor: Option<&str>,
        limit: usize,
    ) -> Option<String> {
        let (world, name) = (&self.node.world, group.to_string());
        let request = self.list.as_ref()?.page(&name, limit).offset(offset);
        let start = world.now();
        let page = cursor.into_iter().fold(request, |request, cursor| request.after(cursor)).await;
        let page = page.ok().filter(|_| !self.node.is_dead())?;
        let after = cursor.map(|cursor| {
            let member = Member::from_cursor(cursor).unwrap();
            let (key, score) = member.read().unwrap();
            row::rank_of_score(key.parse().unwrap(), &score)
        });
        let items = page.items.iter().map(|it| (row::rank_of_score(it.key, &it.score), *it.value));
        let (node, span, items) = (self.node.id, start.to(world.now()), items.collect());
        let (stale, source) = (page.stale_for.is_some(), page.source);
        let read = PageRead { node, span, group, after, offset, limit, items, stale, source };
        world.history.lock().pages.push(read);
        page.next
    }

    pub(super) async fn put(&self, key: u64) {
        let change = self.open(Kind::Write, vec![key]);
        let outcome = outcome(self.cache.put(&key, change as u64).await);
        self.close_and_look(change, outcome).await;
    }

    async fn delete(&self, key: u64) {
        if self.node.deleting.lock().contains_key(&key) {
            return;
        }
        let change = self.open(Kind::Write, vec![key]);
        self.node.deleting.lock().insert(key, change);
        let outcome = outcome(self.cache.delete(&key).await);
        self.node.deleting.lock().remove(&key);
        self.close_and_look(change, outcome).await;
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
        self.close_and_look(change, written.map_or(Outcome::Unknown, outcome)).await;
    }

    /// Another program writes the origin, and then says so or leaves that to the follower.
    async fn change_outside(&self, key: u64) {
        let (world, old) = (&self.node.world, self.node.world.row(key));
        world.commit(key, chance(0.7).then(|| 2000 + world.now().tick), None);
        if world.scenario.followed && chance(0.8) {
            // Its program often reads the row at once.
            if chance(0.5) {
                self.read(&[key]).await;
            }
            return;
        }
        pause(fastrand::u64(..10)).await;
        if let Some(old) = old.filter(|_| world.scenario.tags && chance(0.8)) {
            return self.invalidate_tag(row::tag(old)).await;
        }
        if chance(world.scenario.clears) {
            return self.clear().await;
        }
        if chance(world.scenario.soft_clears) {
            return self.soft_clear().await;
        }
        let keys = if chance(0.8) { vec![key] } else { vec![fastrand::u64(..=key), key] };
        let change = self.open(Kind::Invalidation, keys.clone());
        self.close_and_look(change, outcome(self.cache.invalidate_many(&keys).await)).await;
    }

    pub(super) async fn invalidate_tag(&self, tag: u64) {
        let change = self.open(Kind::Tag(tag), (0..KEYS).collect());
        self.close_and_look(change, outcome(self.cache.invalidate_tags(&[tag.to_string()]).await))
            .await;
    }

    pub(super) async fn clear(&self) {
        let change = self.open(Kind::Clear, (0..KEYS).collect());
        self.close_and_look(change, outcome(self.cache.clear().await)).await;
    }

    async fn soft_clear(&self) {
        let (change, outcome) = self.announce(Flaw::Suspect).await;
        self.close_and_look(change, outcome).await;
    }

    pub(super) async fn announce(&self, flaw: Flaw) -> (usize, Outcome) {
        let change = self.open(Kind::SoftClear(flaw), (0..KEYS).collect());
        let told = match flaw {
            Flaw::Outdated => self.cache.mark_outdated().await,
            Flaw::Suspect => self.cache.soft_clear().await,
        };
        let outcome = told.map_or(Outcome::Unanswered, |()| Outcome::Acknowledged);
        self.close(change, outcome);
        (change, outcome)
    }

    pub(super) fn open(&self, kind: Kind, keys: Vec<u64>) -> usize {
        let (node, span) = (self.node.id, self.node.world.now().to(Stamp::NEVER));
        let changes = &mut self.node.world.history.lock().changes;
        changes.push(Change { node, kind, keys, span, outcome: Outcome::Unanswered });
        changes.len() - 1
    }

    pub(super) fn close(&self, index: usize, outcome: Outcome) {
        if !self.node.is_dead() {
            let now = self.node.world.now();
            let change = &mut self.node.world.history.lock().changes[index];
            (change.span.end, change.outcome) = (now, outcome);
        }
    }

    /// Callers often read what they have just changed.
    async fn close_and_look(&self, index: usize, outcome: Outcome) {
        self.close(index, outcome);
        let world = &self.node.world;
        let key = match world.history.lock().changes[index].keys[..] {
            [key] => key,
            _ => world.busy_key(),
        };
        if self.node.is_dead() || !world.strikes(0.4) {
            return;
        }
        if self.list.is_some() && fastrand::bool() {
            self.browse().await;
        } else {
            self.read(&[key]).await;
        }
    }
}

pub(super) fn outcome<T>(result: Result<T, Error>) -> Outcome {
    match result.map_err(|error| error.write_outcome()) {
        Ok(_) => Outcome::Acknowledged,
        Err(None | Some(WriteOutcome::Committed)) => Outcome::NotShared,
        Err(Some(WriteOutcome::NotCommitted)) => Outcome::NotCommitted,
        Err(Some(WriteOutcome::Unknown)) => Outcome::Unknown,
    }
}
