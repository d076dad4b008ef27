//! Short-lived copies of a hot key's entry, one on each primary.
//!
//! They are plain values with no lease, no mark and no rule of their own. Any of them may be
//! missing, late or old: it is the reader who knows whether to believe one.

use std::time::Duration;

use async_trait::async_trait;

use super::{Epoch, Record};

/// How far a node had read the feed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Place {
    pub(crate) epoch: Epoch,
    pub(crate) number: u64,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Copied {
    /// Its maker's place, from before it read the home key.
    pub(crate) place: Place,
    pub(crate) record: Record,
}

#[async_trait]
pub(crate) trait CopyStore: Send + Sync {
    /// The number of copies that a key has.
    fn primaries(&self) -> u32;

    /// Asks the primary or replica whose turn it is. A failure is a miss.
    async fn read_copy(&self, name: &str, turn: u32) -> Option<Copied>;

    /// Leaves a copy for `life` on each primary that will take it.
    async fn write_copies(&self, name: &str, copy: &Copied, life: Duration);
}

impl Record {
    /// The same entry, with its times counted from `millis` later.
    pub(crate) fn after(self, millis: i64) -> Self {
        Self {
            age_ms: self.age_ms.saturating_add(millis),
            fresh_ms: self.fresh_ms.saturating_sub(millis),
            keep_ms: self.keep_ms.saturating_sub(millis),
            ..self
        }
    }
}
