//! The tables that one cache watches, and how it is followed.
//!
//! It needs no database to be used, so a node can apply changes to a cache that only another has.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Reader, Watch, Watched};
use crate::origin::{Connection, Unreachable};

/// Every followed cache has this part, even one that watches no table.
const WHOLE: &str = "all";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Watcher {
    pub(super) reader: Reader,
    /// The name of the cache's own origin.
    pub(crate) origin: String,
    /// By the names of their origins.
    pub(super) watches: BTreeMap<String, Vec<Watch>>,
    /// The origins whose following keeps it current.
    pub(crate) followed: BTreeMap<String, Followed>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Followed {
    /// Following names every new key, so the gate may reject the others.
    pub(crate) guards_gate: bool,
    /// In SQLite, even a write through this node may change what its watches do not show.
    pub(in crate::origin) counts_own_writes: bool,
}

impl Watcher {
    /// The watches on one origin's tables.
    pub(in crate::origin) fn on(&self, origin: &str) -> &[Watch] {
        self.watches.get(origin).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn watches_any_of(&self, origin: &str) -> bool {
        !self.on(origin).is_empty()
    }

    /// The origins whose changes reach it.
    pub(crate) fn origins(&self) -> impl Iterator<Item = &String> {
        self.watches.keys().chain(self.followed.keys())
    }

    /// Adds the cache to those that watch the origin. Its table and SQL mean nothing in another database.
    pub(crate) fn join(&self, origin: &str, watched: &mut Watched) {
        let mut reader = self.reader.clone();
        if self.origin != origin {
            (reader.relation, reader.sql) = (None, None);
        }
        watched.add(&reader, self.on(origin));
    }

    /// What the node that follows the origin must be applying to the cache.
    pub(crate) fn parts(&self, origin: &str) -> Vec<String> {
        parts_of(self.on(origin))
    }

    /// Whether the database has every table that it watches there, as far as it can be asked.
    pub(crate) async fn finds_tables(&self, origin: &str, connection: &Connection) -> bool {
        for watch in self.on(origin) {
            if let Err(fault) = connection.table(&watch.table.name).await {
                return fault.is::<Unreachable>();
            }
        }
        true
    }
}

pub(in crate::origin) fn parts_of<'a>(watches: impl IntoIterator<Item = &'a Watch>) -> Vec<String> {
    [WHOLE.into()].into_iter().chain(watches.into_iter().map(Watch::part)).collect()
}
