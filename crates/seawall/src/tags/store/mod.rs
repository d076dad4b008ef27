//! The latest sealed stretches of a cache's tag history, for nodes that join after the feed has
//! dropped those events.

#[cfg(feature = "redis")]
pub(crate) mod redis;

use async_trait::async_trait;

use crate::Error;

/// A segment takes the slot of the one this many before it.
pub(super) const SLOTS: u64 = 64;

/// A slot that is lost, or holds another segment, costs the values that are older and no more.
#[async_trait]
pub(crate) trait TagStore: Send + Sync {
    async fn put(&self, slot: u64, segment: &[u8]) -> Result<(), Error>;

    async fn get(&self, slot: u64) -> Result<Option<Vec<u8>>, Error>;
}
