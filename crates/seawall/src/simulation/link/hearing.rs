//! The feed as a node's cache sees it, with each thing that the node hears put in the history.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use async_trait::async_trait;
use tokio::time::Duration;

use crate::Error;
use crate::feed::{Change, Epoch, FeedCursor};
use crate::key::Name;
use crate::losses::Loss;
use crate::repair::Witness;
use crate::simulation::history::{Hearing, Stamp};
use crate::simulation::world::Node;
use crate::soft_clears::LatestSoftClears;
use crate::store::{FeedPage, FeedStore};

pub(super) struct HeardFeed {
    pub(super) node: Arc<Node>,
    pub(super) feed: Arc<Witness>,
}

impl HeardFeed {
    fn note_hearing(&self, sent: Stamp, keys: Vec<u64>, afresh: bool) {
        let (node, span) = (self.node.id, sent.to(self.node.world.now()));
        self.node.world.history.lock().hearings.push(Hearing { node, span, keys, afresh });
    }
}

#[async_trait]
impl FeedStore for HeardFeed {
    async fn append(
        &self,
        node: u64,
        changes: &[Change],
        open_for: Option<Duration>,
    ) -> Result<(), Error> {
        self.feed.append(node, changes, open_for).await
    }

    async fn open_writes(&self) -> Result<Vec<Name>, Error> {
        self.feed.open_writes().await
    }

    async fn join(&self) -> Result<FeedCursor, Error> {
        let sent = self.node.world.now();
        let end = self.feed.join().await?;
        self.node.behind.store(false, SeqCst);
        self.node.heard.store(end.position.number, SeqCst);
        *self.node.joining.lock() = sent;
        Ok(end)
    }

    /// This is the last call of a node that joins, so only now has it heard the feed.
    async fn soft_clears(&self, epoch: Epoch) -> Result<LatestSoftClears, Error> {
        let latest = self.feed.soft_clears(epoch).await?;
        self.note_hearing(*self.node.joining.lock(), Vec::new(), true);
        Ok(latest)
    }

    async fn read(&self, after: &FeedCursor) -> Result<FeedPage, Error> {
        let (sent, from) = (self.node.world.now(), after.position);
        match self.feed.read(after).await? {
            FeedPage::Events(events) if !self.node.behind.load(SeqCst) => {
                let keys = events.iter().filter_map(|event| event.change.name()?.parse().ok());
                // The filter's keeper and the tail each read from a place of their own.
                if from.number >= self.node.heard.load(SeqCst) {
                    self.node.heard.store(from.number + events.len() as u64, SeqCst);
                    self.note_hearing(sent, keys.collect(), false);
                } else {
                    let (node, span) = (self.node.id, sent.to(self.node.world.now()));
                    let reread = Hearing { node, span, keys: keys.collect(), afresh: false };
                    self.node.world.history.lock().rereads.push(reread);
                }
                Ok(FeedPage::Events(events))
            }
            _ => Ok(FeedPage::Gap),
        }
    }

    async fn wait(&self, after: &FeedCursor, longest: Duration) -> Result<(), Error> {
        self.feed.wait(after, longest).await
    }

    async fn clear(&self) -> Result<(), Error> {
        self.feed.clear().await
    }

    fn fences(&self) -> u64 {
        self.feed.fences()
    }

    fn padded(&self) -> u64 {
        self.feed.padded()
    }

    fn cause_of_epoch(&self) -> Loss {
        self.feed.cause_of_epoch()
    }
}
