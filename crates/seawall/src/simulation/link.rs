//! One node's way to the store. A new method of [`Backend`] needs only to go through `carry`.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use async_trait::async_trait;

use super::history::{Hearing, Mishap, Stamp};
use super::scenario::{LATENCY, pause, pick};
use super::world::Node;
use crate::key::Name;
use crate::store::copies::CopyStore;
use crate::store::list::{ListStore, Shape};
use crate::store::shelf::Shelf;
use crate::store::{Ask, Backend, Change, Embedded, Fetched, Page, Peeked, Position, Record, Slot};
use crate::{Error, ErrorKind};

pub(super) struct Link(pub(super) Arc<Node>);

/// In a Cluster these lie on different shards, and fail apart.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Part {
    Keys,
    Feed,
    Copies,
}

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
    /// Takes a call to the store and its reply back, within the store's timeout.
    pub(super) async fn carry<T, F>(
        &self,
        (part, name): (Part, &'static str),
        call: impl FnOnce(Arc<Embedded>) -> F + Clone + Send + 'static,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>> + Send,
    {
        let world = &self.0.world;
        let (store, limit) = (world.store.clone(), world.scenario.store_timeout);
        let Some(fate) = self.fate(part) else {
            travel().await;
            let reply = call(store).await;
            match if part == Part::Keys { self.0.stall.swap(0, SeqCst) } else { 0 } {
                0 => travel().await,
                stall => {
                    world.fault(Mishap::Link(self.0.id, name), stall);
                    pause(stall).await;
                }
            }
            return reply;
        };
        let took = pick([1, fastrand::u64(1..limit), limit]);
        let there = fastrand::u64(..=took);
        let late = if matches!(fate, Fate::RunLate) { took + fastrand::u64(..limit) } else { 0 };
        if !self.0.is_dead() {
            let mishap = if part == Part::Copies { Mishap::Copy } else { Mishap::Link };
            world.fault(mishap(self.0.id, name), took.max(late));
        }
        let mut reply = Err(lost());
        match fate {
            Fate::CallLost => pause(there).await,
            Fate::RunLate => {
                tokio::spawn(async move {
                    pause(late).await;
                    let _ = call(store).await;
                });
                pause(there).await;
            }
            Fate::ReplyLost => {
                pause(there).await;
                let _ = call(store).await;
            }
            Fate::Slow | Fate::RunTwice => {
                if matches!(fate, Fate::RunTwice) {
                    let _ = call.clone()(store.clone()).await;
                }
                pause(there).await;
                reply = call(store).await;
            }
        }
        pause(took - there).await;
        reply
    }

    /// `None` if all goes well.
    fn fate(&self, part: Part) -> Option<Fate> {
        use Fate::*;
        let world = &self.0.world;
        if self.is_cut(part) {
            return Some(CallLost);
        }
        let faulty = world.strikes(world.scenario.link_faults);
        faulty.then(|| pick([Slow, Slow, RunTwice, CallLost, ReplyLost, RunLate]))
    }

    fn is_cut(&self, part: Part) -> bool {
        let (world, partition) = (&self.0.world, *self.0.partition.lock());
        self.0.is_dead()
            || partition.is_some_and(|(parts, end)| parts.contains(&part) && world.now() < end)
    }

    fn heard(&self, sent: Stamp, keys: Vec<u64>, afresh: bool) {
        let span = sent.to(self.0.world.now());
        self.0.world.history.lock().hearings.push(Hearing { node: self.0.id, span, keys, afresh });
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

#[async_trait]
impl Backend for Link {
    fn is_shared(&self) -> bool {
        true
    }

    fn copies(&self) -> Option<&dyn CopyStore> {
        Some(self)
    }

    fn shelf(&self) -> Option<&dyn Shelf> {
        Some(self)
    }

    fn list(&self, shape: &Shape) -> Arc<dyn ListStore> {
        self.0.world.store.list(shape)
    }

    async fn fetch(&self, slot: &Slot, ask: Ask) -> Result<Fetched, Error> {
        let slot = slot.clone();
        self.carry((Part::Keys, "fetch"), move |to| async move { to.fetch(&slot, ask).await }).await
    }

    async fn peek(&self, slot: &Slot) -> Result<Peeked, Error> {
        let slot = slot.clone();
        self.carry((Part::Keys, "peek"), move |to| async move { to.peek(&slot).await }).await
    }

    async fn renew(&self, slot: &Slot, token: u64, lease: Duration) -> Result<(), Error> {
        let slot = slot.clone();
        let call = move |to: Arc<Embedded>| async move { to.renew(&slot, token, lease).await };
        self.carry((Part::Keys, "renew"), call).await
    }

    async fn release(&self, slot: &Slot, token: u64) -> Result<(), Error> {
        let slot = slot.clone();
        let call = move |to: Arc<Embedded>| async move { to.release(&slot, token).await };
        self.carry((Part::Keys, "release"), call).await
    }

    async fn fill(&self, slot: &Slot, token: u64, record: &Record) -> Result<Option<i64>, Error> {
        let (slot, record) = (slot.clone(), record.clone());
        let call = move |to: Arc<Embedded>| async move { to.fill(&slot, token, &record).await };
        self.carry((Part::Keys, "fill"), call).await
    }

    async fn begin(&self, slot: &Slot, mark: u64, deadline: Duration) -> Result<(), Error> {
        let slot = slot.clone();
        let call = move |to: Arc<Embedded>| async move { to.begin(&slot, mark, deadline).await };
        self.carry((Part::Keys, "begin"), call).await
    }

    async fn end(&self, slot: &Slot, mark: u64, record: Option<&Record>) -> Result<bool, Error> {
        let (slot, new) = (slot.clone(), record.cloned());
        let call = move |to: Arc<Embedded>| async move { to.end(&slot, mark, new.as_ref()).await };
        self.carry((Part::Keys, "end"), call).await
    }

    async fn append(
        &self,
        node: u64,
        changes: &[Change],
        open_for: Option<Duration>,
    ) -> Result<(), Error> {
        let all = changes.to_vec();
        let call = move |to: Arc<Embedded>| async move { to.append(node, &all, open_for).await };
        self.carry((Part::Feed, "append"), call).await
    }

    async fn open_writes(&self) -> Result<Vec<Name>, Error> {
        self.carry((Part::Feed, "open_writes"), |to| async move { to.open_writes().await }).await
    }

    async fn join(&self) -> Result<Position, Error> {
        let sent = self.0.world.now();
        let end = self.carry((Part::Feed, "join"), |to| async move { to.join().await }).await?;
        self.0.behind.store(false, SeqCst);
        self.0.heard.store(end.number, SeqCst);
        self.heard(sent, Vec::new(), true);
        Ok(end)
    }

    async fn read(&self, after: &Position) -> Result<Page, Error> {
        let (sent, from, after) = (self.0.world.now(), after.number, after.clone());
        let page = self.carry((Part::Feed, "read"), |to| async move { to.read(&after).await });
        match page.await? {
            Page::Events(events) if !self.0.behind.load(SeqCst) => {
                // The filter's keeper reads old events again, which tells the local tier nothing.
                if from >= self.0.heard.load(SeqCst) {
                    self.0.heard.store(from + events.len() as u64, SeqCst);
                    let keys = events.iter().filter_map(|event| event.change.name()?.parse().ok());
                    self.heard(sent, keys.collect(), false);
                }
                Ok(Page::Events(events))
            }
            _ => Ok(Page::Gap),
        }
    }

    async fn wait(&self, after: &Position, longest: Duration) -> Result<(), Error> {
        if self.is_cut(Part::Feed) || !self.0.world.scenario.feed_rings {
            tokio::time::sleep(longest).await;
            return Err(lost());
        }
        self.0.world.store.wait(after, longest).await
    }

    async fn clear(&self) -> Result<(), Error> {
        self.carry((Part::Feed, "clear"), |to| async move { to.clear().await }).await
    }
}
