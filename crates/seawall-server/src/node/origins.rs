//! Connects to a config's origins, or keeps the connections that the node already has.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use seawall::{Budget, Follower, Store};

use super::open::set;
use crate::config::{Config, OriginConfig};
use crate::origin::Connection;
use crate::origin::follow::{self, Following};
use crate::origin::watch::Neighbourhood;

pub(super) type Origins = BTreeMap<String, Arc<Opened>>;

pub(super) struct Opened {
    config: OriginConfig,
    pub(super) budget: Budget,
    /// The fault is kept for the caches that need the origin.
    pub(super) link: Result<Link, Arc<anyhow::Error>>,
    /// That of the link's following or, while there is no link, one that hears from other nodes.
    pub(super) follower: Option<Follower>,
    pub(super) neighbourhood: Neighbourhood,
}

pub(super) struct Link {
    pub(super) connection: Connection,
    pub(super) replica_lag: Duration,
    pub(super) following: Option<Arc<Following>>,
}

impl Opened {
    /// It fails only for a mistake in the origin's own fields. `dials_again` is for an unchanged origin
    /// that could not be reached.
    pub(super) async fn new(
        (name, config): (&str, &OriginConfig),
        all: &Config,
        store: Option<&Store>,
        old: Option<&Arc<Self>>,
        dials_again: bool,
    ) -> Result<Arc<Self>> {
        let unchanged = old.filter(|old| old.config == *config);
        if let Some(old) = unchanged.filter(|old| old.link.is_ok() || !dials_again) {
            return Ok(old.clone());
        }
        let (mut budget, span) = (Budget::builder(name), humantime_serde::Serde::into_inner);
        set!(budget from config: concurrency, adaptive, rate, timeout => span, wait => span);
        let budget = budget.build()?;
        let following =
            old.filter(|old| old.config.follows_like(config)).and_then(|old| old.following());
        let following = following.filter(|it| it.outlasts_connections()).cloned();
        let link = async {
            let connection = Connection::open(config, &all.folder, &budget).await?;
            let following = match following {
                None => Following::open(name, config, all, &connection, store).await?.map(Arc::new),
                kept => kept,
            };
            let least_lag = following.as_deref().map(Following::least_lag);
            let replica_lag = config.replica_lag.map(span).max(least_lag).unwrap_or_default();
            Ok(Link { connection, replica_lag, following })
        };
        let link = Box::pin(link).await.map_err(Arc::new);
        let follower = match (&link, unchanged, store.filter(|_| config.follow)) {
            (Ok(link), ..) => link.following.as_ref().map(|it| it.follower.clone()),
            (Err(_), Some(old), _) => return Ok(old.clone()),
            (Err(_), None, store) => {
                store.map(|store| follow::from_afar(name, store)).transpose()?
            }
        };
        let neighbourhood = old.map(|old| old.neighbourhood.clone()).unwrap_or_default();
        Ok(Arc::new(Self { config: config.clone(), budget, link, follower, neighbourhood }))
    }

    pub(super) fn following(&self) -> Option<&Arc<Following>> {
        self.link.as_ref().ok()?.following.as_ref()
    }
}
