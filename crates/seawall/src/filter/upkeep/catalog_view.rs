//! This node's view of the catalog, and the only way to change it.

use std::convert::Infallible;

use tokio::time::{Duration, Instant, sleep};

use super::{FilterSync, REST, TICK};
use crate::filter::gate::Tallies;
use crate::filter::store::{Catalog, Image};
use crate::{Error, ErrorKind, Key, Value};

/// How long the others wait for a keeper that has died.
const LEASE: Duration = Duration::from_secs(4);

/// Long enough for every other node to visit.
const STEP_DOWN_FOR: Duration = TICK.saturating_mul(3);

/// How long a replaced image stays, for the nodes that still ask it.
const LINGER_MS: u64 = 4 * TICK.as_millis() as u64;

pub(super) struct CatalogView {
    pub(super) keeper: bool,
    pub(super) catalog: Catalog,
    /// For the image's counters. It is good only while nobody else has changed them.
    pub(super) tallies: Tallies,
    /// The store's clock at the last visit.
    pub(super) now_ms: u64,
    /// The next visit may come only after a [`REST`], which a lease must outlast.
    pub(super) rests: bool,
    pub(super) revision: u64,
    stands_aside_until: Instant,
}

impl CatalogView {
    pub(super) fn new() -> Self {
        Self {
            keeper: false,
            catalog: Catalog::default(),
            tallies: Tallies::default(),
            now_ms: 0,
            rests: false,
            revision: 0,
            stands_aside_until: Instant::now(),
        }
    }

    pub(super) fn lease(&self) -> Duration {
        if self.rests { LEASE + REST } else { LEASE }
    }

    /// Gives up the lease for a while, so that a node that is better placed can take it.
    pub(super) fn step_down(&mut self) {
        (self.keeper, self.stands_aside_until) = (false, Instant::now() + STEP_DOWN_FOR);
    }

    /// The catalog, with its image listed for deletion.
    pub(super) fn without_image(&self) -> Catalog {
        let mut catalog = self.catalog.clone();
        catalog.retire(self.now_ms + LINGER_MS);
        catalog
    }
}

impl<K: Key, V: Value> FilterSync<'_, K, V> {
    pub(super) async fn visit(&self, view: &mut CatalogView) -> Result<(), Error> {
        let lease = (Instant::now() >= view.stands_aside_until).then(|| view.lease());
        let visit = self.store.visit(self.upkeep.feed.node, lease).await?;
        (view.keeper, view.now_ms) = (visit.keeper, visit.now_ms);
        if std::mem::replace(&mut view.revision, visit.revision) != visit.revision {
            // If the catalog was lost, this node still knows which splits are left behind.
            let stored = visit.catalog.and_then(|bytes| Catalog::decode(&bytes));
            view.catalog = stored.unwrap_or_else(|| view.without_image());
            view.tallies = Tallies::default();
        }
        Ok(())
    }

    /// Renews the lease for as long as a round takes.
    pub(super) async fn keep_renewing(&self, lease: Duration) -> Infallible {
        loop {
            sleep(LEASE / 4).await;
            let _ = self.store.visit(self.upkeep.feed.node, Some(lease)).await;
        }
    }

    /// Fails unless this node is the keeper, and has seen the latest catalog.
    pub(super) async fn save(
        &self,
        view: &mut CatalogView,
        mut catalog: Catalog,
    ) -> Result<(), Error> {
        let (revision, bytes) = (fastrand::u64(1..), catalog.encode());
        if !self.store.save(self.upkeep.feed.node, view.revision, revision, &bytes).await? {
            return Err(Error::new(ErrorKind::Store, "this node is no longer the filter's keeper"));
        }
        (view.catalog, view.revision) = (catalog, revision);
        Ok(())
    }

    pub(super) async fn save_image(
        &self,
        view: &mut CatalogView,
        image: &Image,
    ) -> Result<(), Error> {
        let mut catalog = view.catalog.clone();
        catalog.image = Some(image.clone());
        self.save(view, catalog).await
    }

    /// The catalog's image, if it is of the epoch and the term that this node is in.
    pub(super) fn current<'a>(&self, view: &'a CatalogView) -> Option<&'a Image> {
        let epoch = self.upkeep.gate.cursor()?.position.epoch;
        view.catalog.image.as_ref().filter(|it| it.epoch() == epoch && self.is_of_this_term(it))
    }

    /// False from a rollback of the feed until the keeper has carried the image over.
    pub(super) fn is_of_this_term(&self, image: &Image) -> bool {
        image.padded == self.upkeep.feed.store.padded()
    }
}
