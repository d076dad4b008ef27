//! Keeps a node's descriptions in the store, and its guests in step with the other nodes' caches.
//!
//! Nodes that have the same caches post the same note, so the board stays as small as the number of
//! configs that are running.

use std::collections::BTreeSet;
use std::sync::Arc;

use seawall::{Error, Store};
use tokio::time::{Duration, Instant, sleep};

use super::descriptions;
use crate::digest::short_hash;
use crate::node::Live;

const LOOK_EVERY: Duration = Duration::from_millis(400);
const POST_EVERY: Duration = Duration::from_secs(2);

/// A cache that no running node has any more stays a guest for this long.
const KEPT: Duration = Duration::from_secs(10);

/// A shard may have lost the descriptions without the board of watchers showing it.
const DESCRIBE_EVERY: Duration = Duration::from_secs(60);

/// The time before a guest that could not be opened is tried again.
const TRY_AGAIN: Duration = Duration::from_secs(3);

/// Caches' names, each with the id of a description.
type Watchers = BTreeSet<(String, String)>;

/// Something that was last done for `what`, and is done again when that changes or it has grown old.
struct Done<T>(Option<(T, Instant)>);

impl<T: PartialEq> Done<T> {
    fn is_due(&self, what: &T, every: Duration) -> bool {
        self.0.as_ref().is_none_or(|(last, at)| last != what || at.elapsed() >= every)
    }

    fn note(&mut self, what: T) {
        self.0 = Some((what, Instant::now()));
    }
}

pub(crate) struct Exchange {
    live: Arc<Live>,
    store: Store,
    described: Done<Vec<String>>,
    posted: Done<Watchers>,
    hosted: Done<Watchers>,
}

impl Exchange {
    pub(crate) fn new(live: Arc<Live>, store: Store) -> Self {
        Self { live, store, described: Done(None), posted: Done(None), hosted: Done(None) }
    }

    pub(crate) async fn run(mut self) {
        loop {
            // A store that is away is reported by the caches. The guests stay as they are meanwhile.
            let _ = self.round().await;
            sleep(LOOK_EVERY).await;
        }
    }

    /// Tells the other nodes of this one's caches.
    pub(crate) async fn announce(&mut self) -> Result<(), Error> {
        let node = self.live.node();
        let ids = node.caches.values().map(|served| served.inspected.id.clone());
        let ids = Vec::from_iter(ids.chain(node.lists.values().map(|it| it.summary.clone())));
        if self.described.is_due(&ids, DESCRIBE_EVERY) {
            descriptions::post(&self.store, &node).await?;
            self.described.note(ids);
        }
        let own = node.watchers();
        if !own.is_empty() && self.posted.is_due(&own, POST_EVERY) {
            let text = serde_json::json!(own).to_string();
            self.store.board("watchers").post(&short_hash(&text), &text, KEPT).await?;
            self.posted.note(own);
        }
        Ok(())
    }

    async fn round(&mut self) -> Result<(), Error> {
        self.announce().await?;
        if !self.live.glance().can_have_guests() {
            return Ok(());
        }
        let notes = self.store.board("watchers").read().await?;
        let all =
            notes.iter().flat_map(|note| serde_json::from_str::<Watchers>(&note.text)).flatten();
        let (all, own) = (Watchers::from_iter(all), self.live.glance().watchers());
        if !all.is_superset(&own) {
            // The store has lost what this node posted, or a reload has just come.
            (self.described, self.posted) = (Done(None), Done(None));
        }
        let wanted = &all - &own;
        if !self.live.glance().has_guests(&wanted) && self.hosted.is_due(&wanted, TRY_AGAIN) {
            self.live.host(&wanted).await;
            self.hosted.note(wanted);
        }
        Ok(())
    }
}
