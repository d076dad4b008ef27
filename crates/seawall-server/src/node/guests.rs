//! Guests: caches that only other nodes serve, as during a rolling change of the config.
//!
//! A guest holds no values and takes no requests. It is there so that what this node writes or follows
//! reaches that cache too.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;

use super::build::Run;
use super::inspect::Inspected;
use super::origins::Opened;
use super::{Node, Served};
use crate::config::{CacheConfig, Consistency};
use crate::fleet::descriptions;

/// A cache's name, and the id of its description.
type Id = (String, String);

#[derive(Clone)]
pub(super) struct Guest {
    pub(super) served: Arc<Served>,
    /// The origin whose budget it was given. A budget keeps its limits and its share while it is held.
    origin: Weak<Opened>,
}

impl Node {
    pub(super) fn caches_and_guests(&self) -> impl Iterator<Item = &Arc<Served>> + Clone {
        self.caches.values().chain(self.guests.values().map(|guest| &guest.served))
    }

    /// The caches of this node that changes to tables must reach.
    pub(crate) fn watchers(&self) -> BTreeSet<Id> {
        let watching = self
            .caches
            .iter()
            .filter(|(_, it)| it.inspected.description.watcher.origins().next().is_some());
        watching.map(|(name, served)| (name.clone(), served.inspected.id.clone())).collect()
    }

    /// Whether these are its guests, and none needs a second look.
    pub(crate) fn has_guests(&self, wanted: &BTreeSet<Id>) -> bool {
        self.guests.keys().eq(wanted)
            && self.guests.values().all(|guest| self.is_up_to_date(guest))
            && (wanted.is_empty() || self.following().values().all(|it| it.status.current))
    }

    fn is_up_to_date(&self, guest: &Guest) -> bool {
        self.origins.values().any(|it| Arc::as_ptr(it) == guest.origin.as_ptr())
    }

    /// Whether it has a database whose changes it could pass on.
    pub(crate) fn can_have_guests(&self) -> bool {
        self.origins.values().any(|it| it.link.as_ref().is_ok_and(|it| it.connection.is_database()))
    }

    /// The same node with these guests, or with as many of them as can be opened.
    pub(super) async fn with_guests(&self, wanted: &BTreeSet<Id>) -> Self {
        let mut node = self.clone();
        node.guests.clear();
        for id in wanted {
            match Box::pin(self.guest(id)).await {
                Ok(guest) => drop(node.guests.insert(id.clone(), guest)),
                Err(why) => {
                    tracing::debug!("another node's cache {:?} is left to it: {why:#}", id.0)
                }
            }
        }
        node
    }

    async fn guest(&self, id: &Id) -> Result<Guest> {
        let old = self.guests.get(id);
        let description = match old {
            Some(old) => old.served.inspected.description.clone(),
            None => {
                let store = self.store.as_ref().context("there is no store")?;
                descriptions::get(store, &id.0, &id.1)
                    .await
                    .context("it has no description")?
                    .into()
            }
        };
        let origin = description.watcher.origins().find_map(|it| self.origins.get(it));
        let origin = origin.context("this node has none of its origins")?;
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
        if let Some(kept) = old.filter(|old| self.is_up_to_date(old)) {
            return Ok(kept.clone());
        }
        let served =
            self.build((&Arc::new(inspected), &config), &origin.budget, None, Run::Real).await?;
        Ok(Guest { served: Arc::new(served), origin: Arc::downgrade(origin) })
    }
}
