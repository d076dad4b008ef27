//! All that a node must know of a cache to share it, without asking its database.
//!
//! Nodes leave their caches' descriptions in the store. One that starts while the database is down
//! serves by them, and the one that follows the database applies changes by them to caches that only
//! other nodes have. So this is a stored format, with the types that it is made of.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::collation::{Collation, Known};
use crate::digest::short_hash;
use crate::key::KeySpec;
use crate::origin::watch::{Tagger, Watcher};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub(crate) struct Description {
    pub(crate) name: String,
    /// A hash of the origin's name, and of the config's fields that it was made from.
    pub(crate) config: String,
    /// Says what its rows are. Values are never taken from a cache of another identity.
    pub(crate) identity: String,
    /// Says what its keys name. A computed cache has none, since it has no query to change.
    pub(super) lineage: Option<String>,
    pub(super) key: KeySpec,
    /// Where the rows come from, for people.
    pub(super) source: String,
    pub(super) tagger: Tagger,
    pub(super) tags_void_absences: bool,
    pub(crate) watcher: Watcher,
    #[serde(with = "humantime_serde")]
    pub(super) replica_lag: Duration,
}

/// The collations come first, since the description names them by their hashes.
#[derive(Serialize, Deserialize)]
struct Stored<C> {
    format: u32,
    collations: Vec<C>,
    cache: Box<RawValue>,
}

impl Description {
    pub(super) fn is_computed(&self) -> bool {
        self.lineage.is_none()
    }

    /// The same for equal descriptions, on every node.
    pub(crate) fn id(&self) -> String {
        format!("{}-{}", self.config, short_hash(&serde_json::to_string(self).unwrap_or_default()))
    }

    pub(crate) fn encode(&self) -> serde_json::Result<String> {
        let cache = serde_json::value::to_raw_value(self)?;
        serde_json::to_string(&Stored {
            format: FORMAT,
            collations: Known::named_in(cache.get()),
            cache,
        })
    }

    /// `None` if it is of a later format.
    pub(crate) fn decode(text: &str) -> Option<Self> {
        let stored: Stored<Collation> = serde_json::from_str(text).ok()?;
        let Stored { format: FORMAT, collations, cache } = stored else { return None };
        collations.into_iter().for_each(|collation| _ = Known::new(collation));
        serde_json::from_str(cache.get()).ok()
    }
}
