//! Guests: caches that only other nodes serve, as during a rolling change of the config.
//!
//! A guest holds no values and takes no requests. It is there so that what this node writes or follows
//! reaches that cache too.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;

use super::build::Run;
use super::inspect::Inspected;
use super::{Node, Served};
use crate::config::{CacheConfig, Consistency};
use crate::fleet::descriptions;

/// A cache's name, and the id of its description.
type Id = (String, String);

impl Node {
    /// The caches of this node that changes to tables must reach.
    pub(crate) fn watchers(&self) -> BTreeSet<Id> {
        let watching = self
            .caches
            .iter()
            .filter(|(_, it)| it.inspected.description.watcher.origins().next().is_some());
        watching.map(|(name, served)| (name.clone(), served.inspected.id.clone())).collect()
    }

    pub(crate) fn has_guests(&self, wanted: &BTreeSet<Id>) -> bool {
        self.guests.keys().eq(wanted)
    }

    /// Whether it has a database whose changes it could pass on.
    pub(crate) fn can_have_guests(&self) -> bool {
        self.origins.values().any(|it| it.link.as_ref().is_ok_and(|it| it.connection.is_database()))
    }

    /// The same node with these guests, or with as many of them as can be opened.
    pub(super) async fn with_guests(&self, wanted: &BTreeSet<Id>) -> Self {
        let mut node = self.clone();
        node.guests.retain(|id, _| wanted.contains(id));
        for id in wanted.iter().filter(|id| !self.guests.contains_key(*id)) {
            match Box::pin(self.guest(id)).await {
                Ok(guest) => drop(node.guests.insert(id.clone(), Arc::new(guest))),
                Err(why) => {
                    tracing::debug!("another node's cache {:?} is left to it: {why:#}", id.0)
                }
            }
        }
        node
    }

    async fn guest(&self, (name, id): &Id) -> Result<Served> {
        let store = self.store.as_ref().context("there is no store")?;
        let description =
            descriptions::get(store, name, id).await.context("it has no description")?;
        let origin = description.watcher.origins().find_map(|it| self.origins.get(it));
        let budget = &origin.context("this node has none of its origins")?.budget;
        let config = CacheConfig {
            computed: description.is_computed(),
            local_memory: Some(ByteSize(0)),
            consistency: Some(Consistency::Local),
            ..CacheConfig::default()
        };
        let mut inspected =
            Inspected::stand_in(description, "it is another node's".into(), &self.origins).await;
        ensure!(inspected.has_tables, "a table that it watches is not found");
        inspected.is_guest = true;
        self.build((&Arc::new(inspected), &config), budget, None, Run::Real).await
    }
}
