//! Gets this node a filter, and keeps the store's image of it whole and current.
//!
//! ```text
//! scan          reads the origin's keys into splits
//! catalog_view  this node's view of the catalog, and the keeper's lease
//! maintain      short work, twice a second: fold the feed into the image, check, repair, sweep
//! acquire       long work, one job at a time: load an image, publish the mirror, or build
//! ```

mod acquire;
mod catalog_view;
mod maintain;
mod scan;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use self::catalog_view::CatalogView;
use self::scan::Builder;
use super::gate::Gate;
use super::store::FilterStore;
use crate::budget::Lane;
use crate::feed::{Change, Feed};
use crate::key::Name;
use crate::origin::AnyOrigin;
use crate::signal::Signal;
use crate::{Error, ErrorKind, FilterOptions, Key, Value};

/// How often a node reads the catalog, and the keeper does its round.
const TICK: Duration = Duration::from_millis(500);

/// Once nothing has changed for this long, a node with a mirror does so only this often.
const REST: Duration = Duration::from_secs(10);

/// Keeps one node's gate supplied with a filter.
pub(crate) struct FilterUpkeep<K, V> {
    pub(crate) cache: Name,
    pub(crate) options: FilterOptions,
    pub(crate) gate: Arc<Gate>,
    /// Without one, the node builds a filter of its own.
    pub(crate) store: Option<Arc<dyn FilterStore>>,
    pub(crate) feed: Arc<Feed>,
    pub(crate) origin: Arc<dyn AnyOrigin<K, V>>,
    pub(crate) lane: Lane,
}

/// One node's share of the work on a filter that a fleet has in common.
struct FilterSync<'a, K, V> {
    upkeep: &'a FilterUpkeep<K, V>,
    store: &'a dyn FilterStore,
    view: tokio::sync::Mutex<CatalogView>,
    /// The latest round of maintenance to have ended.
    rounds: Signal<Round>,
    /// The image that this node is writing. Any other keeper would take it for garbage.
    draft: Mutex<Option<u64>>,
}

/// Makes a build due again if it is cut short, by a panic or because its cache was replaced.
struct Building<'a>(&'a Gate);

impl Drop for Building<'_> {
    fn drop(&mut self) {
        self.0.schedule.soon();
    }
}

#[derive(Clone, Copy, Default)]
struct Round {
    number: u64,
    /// Whether it found this node to be the keeper.
    keeper: bool,
}

impl<K: Key, V: Value> FilterUpkeep<K, V> {
    /// For when the cache has stopped, so that the next keeper need not wait for the lease to lapse.
    pub(crate) async fn resign(self: Arc<Self>) {
        let keeper = std::mem::take(&mut self.gate.report.lock().keeper);
        if let Some(store) = self.store.as_ref().filter(|_| keeper) {
            let _ = store.visit(self.feed.node, None).await;
        }
    }

    pub(crate) async fn run(self: Arc<Self>) {
        let Some(store) = self.store.as_deref() else {
            let (_turn, mut builder) = (self.gate.upkeep_turn.lock().await, Builder::new(&self));
            loop {
                self.gate.schedule.next().await;
                let building = Building(&self.gate);
                self.note_build(builder.mirror(0).await);
                std::mem::forget(building);
            }
        };
        let sync = FilterSync {
            upkeep: &self,
            store,
            view: CatalogView::new().into(),
            rounds: Signal::default(),
            draft: Mutex::default(),
        };
        tokio::join!(biased; sync.maintain(), sync.acquire(), self.pass_on_requests());
    }

    /// Tells the keeper, which may be another node, whenever this node wants a rebuild.
    async fn pass_on_requests(&self) {
        loop {
            self.gate.schedule.requested().await;
            self.feed.append_until_taken(Change::Rebuild, TICK).await;
        }
    }

    /// Reports a build's outcome and schedules the next. True if the build failed.
    fn note_build(&self, outcome: Result<(), Error>) -> bool {
        let failure = outcome.err().filter(|error| error.kind() != ErrorKind::Closed);
        if let Some(error) = &failure {
            tracing::warn!(cache = %self.cache, "the filter could not be built: {error}");
        }
        self.gate.schedule.after_build(failure.is_none());
        self.gate.report.lock().failure = failure.as_ref().map(Error::to_string);
        failure.is_some()
    }

    /// Waits until the gate has taken every event that was acknowledged before this call.
    async fn catch_up(&self) -> Result<(), Error> {
        // A scan may have taken an hour, so a short outage is waited out.
        for _ in 0..20 {
            if self.feed.alone || self.feed.health.catch_up().await {
                return Ok(());
            }
            tokio::time::sleep(TICK).await;
        }
        Err(Error::new(ErrorKind::Store, "the store cannot be reached"))
    }
}
