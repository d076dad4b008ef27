//! The tier that nodes share: entries, leases and write marks for each key, and the feed.
//!
//! Every call is atomic on its one key or on the feed, is safe to run twice, and returns within
//! the store's own deadline. One that cannot get its turn on this node fails as `Overloaded`.
//! Times are relative, so that nodes' clocks never meet.

#[cfg(test)]
pub(crate) mod contract;
pub(crate) mod embedded;
#[cfg(feature = "redis")]
pub(crate) mod redis;
#[cfg(any(test, feature = "redis"))]
pub(crate) mod succession;

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, stream};

pub(crate) use self::embedded::Embedded;
use crate::feed::{Change, Epoch, Event, FeedCursor};
use crate::key::Name;
use crate::losses::Loss;
use crate::safeguard::Safeguard;
use crate::settings::TEN_YEARS;
use crate::soft_clears::LatestSoftClears;
use crate::{Error, ErrorKind};

/// The most events that a feed holds. A node that falls further behind sees a gap.
pub(crate) const FEED_LENGTH: usize = 100_000;

/// The most events in one [`FeedPage`].
pub(crate) const PAGE_LENGTH: usize = 1000;

/// A value of more bytes than this is large. It is fetched only once there is memory for it, and it
/// does not travel with the feed and the leases.
pub(crate) const SMALL_VALUE: u64 = 32 << 10;

/// The most write marks that a key keeps apart. Any more become one, which no write can end.
pub(crate) const MAX_MARKS: usize = 64;

/// A key as the store is asked for it: its name, and the epoch that the caller is in.
#[derive(Debug, Clone)]
pub(crate) struct StoreKey {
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

impl Record {
    /// Reads a key's `entry` field as Redis holds it, at the server's time `now`.
    #[cfg(any(test, fuzzing, feature = "redis"))]
    pub(crate) fn of_stored(entry: &str, bytes: Option<Bytes>, now: i64) -> Option<Self> {
        let mut words = entry.split([' ', '/']);
        let version = words.next()?.parse().ok()?;
        let mut left = || words.next()?.parse::<i64>().ok()?.checked_sub(now);
        let (age_ms, fresh_ms, keep_ms) = (left()?.checked_neg()?, left()?, left()?);
        let (fresh_ms, load_micros) = (fresh_ms.min(keep_ms), words.next()?.parse().ok()?);
        Some(Self { bytes, version, age_ms, fresh_ms, keep_ms, load_micros })
    }

    /// The same entry, with its times counted from `millis` later.
    pub(crate) fn after(self, millis: i64) -> Self {
        Self {
            age_ms: self.age_ms.saturating_add(millis),
            fresh_ms: self.fresh_ms.saturating_sub(millis),
            keep_ms: self.keep_ms.saturating_sub(millis),
            ..self
        }
    }

    /// The same entry, fresh for exactly this long and then gone.
    pub(crate) fn lasting(self, life: Duration) -> Self {
        let millis = life.min(TEN_YEARS).as_millis() as i64;
        Self { fresh_ms: millis, keep_ms: millis, ..self }
    }
}

/// A request for an entry or, failing that, its lease.
#[derive(Debug, Clone, Copy)]
pub(crate) struct FetchRequest {
    pub(crate) token: u64,
    pub(crate) lease: Duration,
    /// The version that the caller wants replaced, fresh or not.
    pub(crate) replace: Option<u64>,
    /// The most bytes of a value that the caller has room for, if there is a limit.
    pub(crate) room: Option<u64>,
}

impl FetchRequest {
    /// The token of a request that wants no lease. It changes nothing, and is told `Busy` in place
    /// of being granted one.
    pub(crate) const NO_LEASE: u64 = 0;

    pub(crate) fn look(room: u64) -> Self {
        Self { token: Self::NO_LEASE, lease: Duration::ZERO, replace: None, room: Some(room) }
    }
}

/// An entry to take the place of the key's own, with no lease and no mark.
#[derive(Debug, Clone)]
pub(crate) struct Swap {
    pub(crate) expected: Expected,
    /// A value, or else one that is not kept at all.
    pub(crate) record: Record,
    /// It takes over the deadlines of the entry that it replaces.
    pub(crate) keeps_deadlines: bool,
    /// The version of an entry of another epoch, if the caller knows that its own is the later.
    pub(crate) over: Option<u64>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Expected {
    Anything,
    /// `None` is no entry.
    Version(Option<u64>),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Swapped {
    /// Whether the entry that it replaced was a fresh value.
    Done {
        had_value: bool,
    },
    Differs,
    /// The version of an entry of another epoch, which only a removal replaces unasked.
    Foreign(u64),
}

impl Swap {
    pub(crate) fn new(expected: Expected, record: Record) -> Self {
        Self { expected, record, keeps_deadlines: false, over: None }
    }

    pub(crate) fn removal() -> Self {
        let (bytes, version) = (None, fastrand::u64(..));
        let record = Record { bytes, version, age_ms: 0, fresh_ms: 0, keep_ms: 0, load_micros: 0 };
        Self::new(Expected::Anything, record)
    }
}

impl Expected {
    pub(crate) fn allows(self, held: Option<u64>) -> bool {
        match self {
            Self::Anything => true,
            Self::Version(version) => version == held || !Safeguard::SwapIsCompared.holds(),
        }
    }
}

/// A load that failed, which stands in the place of the key's lease for a while.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Failure {
    /// `Origin`, `Timeout` or `TooLarge`.
    pub(crate) kind: ErrorKind,
    /// The origin is well, and only this key is at fault.
    pub(crate) of_key: bool,
    pub(crate) message: String,
    /// How long it stands in all, and from now.
    pub(crate) pause: Duration,
    pub(crate) left: Duration,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Fetched {
    Fresh(Record),
    /// The lease is the caller's. The record is what the store has meanwhile.
    Leased(Option<Record>),
    /// The lease is someone else's.
    Busy(Option<Record>),
    /// There is no lease to be had until the failure's time is up.
    Failed(Option<Record>, Failure),
    /// The value has this many bytes, which is more than the caller's room. Nothing was done.
    Large(u64),
}

/// All that the store has for a key.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Peeked {
    pub(crate) record: Option<Record>,
    /// The time left on a lease that is held.
    pub(crate) lease_ms: Option<i64>,
    pub(crate) open_writes: u32,
}

#[derive(Debug, PartialEq)]
pub(crate) enum FeedPage {
    /// The events that follow the position, without a break.
    Events(Vec<Event>),
    Gap,
}

/// Each key's entry, lease and write marks.
#[async_trait]
pub(crate) trait KeyStore: Send + Sync {
    async fn fetch(&self, key: &StoreKey, ask: FetchRequest) -> Result<Fetched, Error>;

    /// Looks, and takes no lease.
    async fn peek(&self, key: &StoreKey) -> Result<Peeked, Error>;

    /// Extends the lease, and says whether it was still there.
    async fn renew(&self, key: &StoreKey, token: u64, lease: Duration) -> Result<bool, Error>;

    /// Hands the lease back, and leaves the failure in its place. Whatever revokes a lease also ends
    /// a failure. Says whether the lease was still there.
    async fn release(
        &self,
        key: &StoreKey,
        token: u64,
        failure: Option<&Failure>,
    ) -> Result<bool, Error>;

    /// Stores the record in exchange for the lease. Gives the milliseconds that it may be kept,
    /// or `None` if it was refused.
    async fn fill(&self, key: &StoreKey, token: u64, record: &Record)
    -> Result<Option<i64>, Error>;

    /// Marks the key as being written until `deadline` from now.
    async fn begin(&self, key: &StoreKey, mark: u64, deadline: Duration) -> Result<(), Error>;

    /// Ends a write: stores the record and says true, or drops the entry. An invalidation is an
    /// `end` with a mark that was never begun.
    async fn end(&self, key: &StoreKey, mark: u64, record: Option<&Record>) -> Result<bool, Error>;

    /// Ends a write that is known not to have committed. The entry stays, and gets back the life
    /// that `begin` cut, as far as other open writes allow.
    async fn abort(&self, key: &StoreKey, mark: u64) -> Result<(), Error>;

    /// Replaces the entry if it is as expected. That revokes the lease and overlaps open writes, and
    /// the new entry lasts no longer than any of those.
    async fn swap(&self, key: &StoreKey, swap: &Swap) -> Result<Swapped, Error>;

    /// Invalidates each key, and gives each one's own outcome.
    async fn invalidate(&self, keys: &[StoreKey]) -> Vec<Result<(), Error>> {
        together(keys.iter().map(|key| async move { self.end(key, 0, None).await.map(drop) })).await
    }
}

/// One cache's feed, and its list of open writes.
#[async_trait]
pub(crate) trait FeedStore: Send + Sync {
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
    async fn join(&self) -> Result<FeedCursor, Error>;

    /// Where the epoch's latest soft clears lie, even if the feed has dropped those events. It fails
    /// if the epoch has ended.
    async fn soft_clears(&self, epoch: Epoch) -> Result<LatestSoftClears, Error>;

    async fn read(&self, after: &FeedCursor) -> Result<FeedPage, Error>;

    /// Returns when there may be something to read, and within about `longest`.
    async fn wait(&self, after: &FeedCursor, longest: Duration) -> Result<(), Error>;

    /// Starts a new epoch.
    async fn clear(&self) -> Result<(), Error>;

    /// Counts the repairs of shards that this node has learnt of. If it moves between a key's own
    /// step and the append that names the key, the step may have been lost and the repair too early.
    fn fences(&self) -> u64 {
        0
    }

    /// The number up to which the feed was padded when it last rolled back, or 0.
    fn padded(&self) -> u64 {
        0
    }

    /// Why the epoch that was last joined began.
    fn cause_of_epoch(&self) -> Loss {
        Loss::Clear
    }
}

pub(crate) fn epoch_ended() -> Error {
    Error::new(ErrorKind::Store, "the feed is starting afresh")
}

/// Few enough calls to the store that each meets its deadline.
pub(crate) const CALLS_AT_ONCE: usize = 256;

/// Runs a batch's calls to the store together, and gives their outcomes in order.
/// A call is not made up until its turn, since each takes kilobytes.
pub(crate) fn together<I, F>(calls: I) -> impl Future<Output = Vec<F::Output>> + Send
where
    I: IntoIterator<Item = F, IntoIter: Send>,
    F: Future<Output: Send> + Send,
{
    stream::iter(calls).buffered(CALLS_AT_ONCE).collect()
}

#[cfg(test)]
#[test]
fn calls_are_made_up_only_in_their_turn() {
    let made = std::sync::atomic::AtomicUsize::new(0);
    let call = |_| {
        made.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        std::future::pending::<()>()
    };
    assert!(futures_util::FutureExt::now_or_never(together((0..10_000).map(call))).is_none());
    assert_eq!(made.into_inner(), CALLS_AT_ONCE);
}
