//! The tier that nodes share: entries, leases and write marks for each key, and the feed.
//!
//! Every call is atomic on its one key or on the feed, is safe to run twice, and returns within
//! the store's own deadline. Times are relative, so that nodes' clocks never meet.

#[cfg(test)]
mod contract;
pub(crate) mod copies;
mod embedded;
pub(crate) mod ledger;
pub(crate) mod list;
#[cfg(feature = "redis")]
mod redis;
pub(crate) mod role;
pub(crate) mod shelf;
pub(crate) mod tally;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

pub(crate) use self::embedded::Embedded;
use self::list::{ListStore, Shape};
#[cfg(feature = "redis")]
pub use self::redis::{ShardStatus, Store, StoreBuilder, StoreKind, StoreStatus};
use self::shelf::Shelf;
use self::tally::Tally;
use crate::Error;
use crate::key::Name;

/// The most events that a feed holds. A node that falls further behind sees a gap.
pub(crate) const FEED_LENGTH: usize = 100_000;

/// The most events in one [`Page`].
pub(crate) const PAGE_LENGTH: usize = 1000;

/// A run of the feed in which nothing was lost. An entry or a lease counts only in the epoch that
/// it was made in, so starting a new one clears the cache.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Epoch(pub(crate) u64);

impl Epoch {
    pub(crate) fn random() -> Self {
        Self(fastrand::u64(1..))
    }
}

/// One key's place in the store.
#[derive(Debug, Clone)]
pub(crate) struct Slot {
    pub(crate) name: Name,
    pub(crate) epoch: Epoch,
}

/// An entry as the store holds it, with its times counted from the call that carries it.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Record {
    /// `None` is an absence.
    pub(crate) bytes: Option<Bytes>,
    pub(crate) version: u64,
    pub(crate) age_ms: i64,
    /// Negative once it is stale.
    pub(crate) fresh_ms: i64,
    pub(crate) keep_ms: i64,
    pub(crate) load_micros: u32,
}

/// A request for an entry or, failing that, its lease.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Ask {
    pub(crate) token: u64,
    pub(crate) lease: Duration,
    /// The version that the caller wants replaced, fresh or not.
    pub(crate) replace: Option<u64>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Fetched {
    Fresh(Record),
    /// The lease is the caller's. The record is what the store has meanwhile.
    Leased(Option<Record>),
    /// The lease is someone else's.
    Busy(Option<Record>),
}

/// All that the store has for a key.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Peeked {
    pub(crate) record: Option<Record>,
    /// The time left on a lease that is held.
    pub(crate) lease_ms: Option<i64>,
    pub(crate) open_writes: u32,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Change {
    /// The key is being written, or was: it may exist.
    Written(Name),
    /// The key is being deleted, or was.
    Deleted(Name),
    /// A row exists that nobody announced, so the filter has lost its grounds.
    Unannounced,
    /// A node asks the keeper for a new filter.
    Rebuild,
    Tally(Tally),
    /// Any row that was loaded with this tag may have changed.
    Tag(Name),
}

impl Change {
    /// Whether rows may have changed. If it names no key, lists start afresh.
    pub(crate) fn is_of_rows(&self) -> bool {
        !matches!(self, Self::Unannounced | Self::Rebuild | Self::Tally(_))
    }

    pub(crate) fn name(&self) -> Option<&Name> {
        match self {
            Self::Written(name) | Self::Deleted(name) => Some(name),
            Self::Unannounced | Self::Rebuild | Self::Tally(_) | Self::Tag(_) => None,
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Event {
    pub(crate) node: u64,
    pub(crate) change: Change,
}

/// A node's place in the feed.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Position {
    pub(crate) epoch: Epoch,
    pub(crate) number: u64,
    /// The identity of the server that holds the feed. Another one may have lost events.
    pub(crate) server: String,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Page {
    /// The events that follow the position, without a break.
    Events(Vec<Event>),
    Gap,
}

#[async_trait]
pub(crate) trait Backend: Send + Sync {
    /// Whether other nodes can be using it. If not, there is no feed to follow.
    fn is_shared(&self) -> bool;

    /// Where a hot key's copies go, if there are servers to spread its reads over.
    fn copies(&self) -> Option<&dyn copies::CopyStore> {
        None
    }

    /// Where the nodes keep their filter. With none, each builds its own.
    fn shelf(&self) -> Option<&dyn Shelf> {
        None
    }

    /// One of the cache's ranked lists.
    fn list(&self, shape: &Shape) -> Arc<dyn ListStore>;

    async fn fetch(&self, slot: &Slot, ask: Ask) -> Result<Fetched, Error>;

    /// Looks, and takes no lease.
    async fn peek(&self, slot: &Slot) -> Result<Peeked, Error>;

    /// Extends the lease, if it is still there.
    async fn renew(&self, slot: &Slot, token: u64, lease: Duration) -> Result<(), Error>;

    async fn release(&self, slot: &Slot, token: u64) -> Result<(), Error>;

    /// Stores the record in exchange for the lease. Gives the milliseconds that it may be kept,
    /// or `None` if it was refused.
    async fn fill(&self, slot: &Slot, token: u64, record: &Record) -> Result<Option<i64>, Error>;

    /// Marks the key as being written until `deadline` from now.
    async fn begin(&self, slot: &Slot, mark: u64, deadline: Duration) -> Result<(), Error>;

    /// Ends a write: stores the record and says true, or drops the entry. An invalidation is an
    /// `end` with a mark that was never begun.
    async fn end(&self, slot: &Slot, mark: u64, record: Option<&Record>) -> Result<bool, Error>;

    /// Appends to the feed. With `open_for`, written keys count as open writes for that long.
    async fn append(
        &self,
        node: u64,
        changes: &[Change],
        open_for: Option<Duration>,
    ) -> Result<(), Error>;

    /// The keys whose writes may not have committed yet, which a key scan could miss.
    async fn open_writes(&self) -> Result<Vec<Name>, Error>;

    /// The end of the feed.
    async fn join(&self) -> Result<Position, Error>;

    async fn read(&self, after: &Position) -> Result<Page, Error>;

    /// Returns when there may be something to read, and within about `longest`.
    async fn wait(&self, after: &Position, longest: Duration) -> Result<(), Error>;

    /// Starts a new epoch.
    async fn clear(&self) -> Result<(), Error>;
}
