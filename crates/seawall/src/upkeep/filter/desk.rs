//! This node's view of the catalog, and the only way to change it.

use std::convert::Infallible;

use tokio::time::{Duration, Instant, sleep};

use super::{Steward, TICK};
use crate::defence::gate::Tallies;
use crate::store::shelf::{Catalog, Image};
use crate::{Error, ErrorKind, Key, Value};

/// How long the others wait for a keeper that has died.
const LEASE: Duration = Duration::from_secs(4);

/// Long enough for every other node to visit.
const REST: Duration = TICK.saturating_mul(3);

/// How long a replaced image stays, for the nodes that still ask it.
const LINGER_MS: u64 = 4 * TICK.as_millis() as u64;

pub(super) struct Desk {
    pub(super) keeper: bool,
    pub(super) catalog: Catalog,
    /// For the image's counters. It is good only while nobody else has changed them.
    pub(super) tallies: Tallies,
    /// The store's clock at the last visit.
    pub(super) now_ms: u64,
    revision: u64,
    resting_until: Instant,
}

impl Desk {
    pub(super) fn new() -> Self {
        Self {
            keeper: false,
            catalog: Catalog::default(),
            tallies: Tallies::default(),
            now_ms: 0,
            revision: 0,
            resting_until: Instant::now(),
        }
    }

    /// Gives up the lease for a while, so that a node that is better placed can take it.
    pub(super) fn rest(&mut self) {
        (self.keeper, self.resting_until) = (false, Instant::now() + REST);
    }

    /// The catalog, with its image listed for deletion.
    pub(super) fn without_image(&self) -> Catalog {
        let mut catalog = self.catalog.clone();
        catalog.retire(self.now_ms + LINGER_MS);
        catalog
    }
}

impl<K: Key, V: Value> Steward<'_, K, V> {
    pub(super) async fn visit(&self, desk: &mut Desk) -> Result<(), Error> {
        let lease = (Instant::now() >= desk.resting_until).then_some(LEASE);
        let visit = self.shelf.visit(self.engine.node, lease).await?;
        (desk.keeper, desk.now_ms) = (visit.keeper, visit.now_ms);
        if std::mem::replace(&mut desk.revision, visit.revision) != visit.revision {
            // If the catalog was lost, this node still knows which splits are left behind.
            let stored = visit.catalog.and_then(|bytes| Catalog::decode(&bytes));
            desk.catalog = stored.unwrap_or_else(|| desk.without_image());
            desk.tallies = Tallies::default();
        }
        Ok(())
    }

    /// Renews the lease for as long as a round takes.
    pub(super) async fn keep_renewing(&self) -> Infallible {
        loop {
            sleep(LEASE / 4).await;
            let _ = self.shelf.visit(self.engine.node, Some(LEASE)).await;
        }
    }

    /// Fails unless this node is the keeper, and has seen the latest catalog.
    pub(super) async fn save(&self, desk: &mut Desk, mut catalog: Catalog) -> Result<(), Error> {
        let (revision, bytes) = (fastrand::u64(1..), catalog.encode());
        if !self.shelf.save(self.engine.node, desk.revision, revision, &bytes).await? {
            return Err(Error::new(ErrorKind::Store, "this node is no longer the filter's keeper"));
        }
        (desk.catalog, desk.revision) = (catalog, revision);
        Ok(())
    }

    pub(super) async fn save_image(&self, desk: &mut Desk, image: &Image) -> Result<(), Error> {
        let mut catalog = desk.catalog.clone();
        catalog.image = Some(image.clone());
        self.save(desk, catalog).await
    }

    /// The catalog's image, if it is of the epoch that this node is in.
    pub(super) fn current<'a>(&self, desk: &'a Desk) -> Option<&'a Image> {
        let epoch = self.engine.gate.position()?.epoch;
        desk.catalog.image.as_ref().filter(|image| image.epoch() == epoch)
    }
}
