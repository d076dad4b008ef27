//! Caches of one name whose identities differ, as during a rolling change of a query.
//!
//! **Prevents** a node from serving what another node's query made.
//!
//! **Invariant:** they share the feed and each key's hash, so every change and every lease holds for
//! all of them. Whatever depends on the query is marked with its maker's identity, and counts as
//! missing for any other. Only the identity that `meta` names leaves its things unmarked, as every
//! earlier release does.

use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_128;

use crate::feed::Epoch;

/// The version of everything that is stored, as `docs/formats.md` describes it.
pub(crate) const FORMAT: u32 = 1;

#[derive(Default)]
pub(crate) struct Revision {
    /// A hash of the key type and the identity.
    pub(crate) fingerprint: String,
    /// A hash of the key type and the lineage, or nothing if the cache has none.
    pub(crate) lineage: String,
    mark: String,
    /// The latest epoch that this node has attended, and whether `meta` then had its fingerprint.
    latest: Mutex<(Epoch, bool)>,
}

impl Revision {
    pub(crate) fn new(key_kind: &str, identity: &str, lineage: Option<&str>) -> Self {
        let hash = |text: &str| {
            let described = format!("{FORMAT}\n{}\n{key_kind}\n{text}", key_kind.len());
            format!("{:032x}", xxh3_128(described.as_bytes()))
        };
        let fingerprint = hash(identity);
        Self {
            mark: lineage.map(|_| format!("/{}", &fingerprint[..16])).unwrap_or_default(),
            lineage: lineage.map(hash).unwrap_or_default(),
            fingerprint,
            latest: Mutex::default(),
        }
    }

    pub(crate) fn attend(&self, epoch: Epoch, is_named: bool) {
        *self.latest.lock() = (epoch, is_named);
    }

    /// For what lives too briefly to be worth sharing with an earlier release.
    pub(crate) fn mark(&self) -> &str {
        &self.mark
    }

    pub(crate) fn mark_in(&self, epoch: Epoch) -> &str {
        if *self.latest.lock() == (epoch, true) { "" } else { &self.mark }
    }

    /// The latest epoch, and the mark in it.
    pub(crate) fn latest(&self) -> (Epoch, &str) {
        let (epoch, is_named) = *self.latest.lock();
        (epoch, if is_named { "" } else { &self.mark })
    }
}
