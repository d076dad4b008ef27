//! Reading: the defences in their fixed order.
//!
//! **Prevents** a stampede, in which many readers of one key each query the origin.
//!
//! **Invariant:** a key has one flight on a node that readers can join, and one lease across the
//! fleet. Only the lease's holder may fill the store, and a fenced flight's result is not kept.
//!
//! **Cost:** a hit pays nothing for this. A miss pays one round trip to the store, and a load two.
//!
//! ```text
//! Reader    hit     a fresh local entry or the gate's rejection, without waiting
//!           batch   limits -> catch up if needed -> local tier -> gate -> join the key's flight
//! Fetcher   fetch   local tier again -> a hot key's copy -> the store: an entry or the lease
//! Loader    load    a standing failure? -> query -> fill the store -> keep locally unless fenced
//!           query   permit -> the origin, and again in halves if one key has failed the batch
//! ```
//!
//! A caller who brings its own computation takes the origin's place, as [`computed`](crate::computed)
//! describes. Wherever one of these steps holds an entry, [`decide`](decide::decide) says what to do with it.

pub(crate) mod batch;
pub(crate) mod decide;
pub(crate) mod early_refresh;
mod explain;
pub(crate) mod explanation;
pub(crate) mod failures;
pub(crate) mod fetch;
pub(crate) mod flight;
pub(crate) mod hit;
pub(crate) mod lease;
pub(crate) mod load;
pub(crate) mod lookup;
pub(crate) mod pacer;
pub(crate) mod query;
#[cfg(test)]
mod schedules;
mod warm;

use std::sync::Arc;

use self::decide::ServePolicy;
use self::fetch::Fetcher;
use crate::audit::sampler::Sampler;
use crate::clock::Clock;
use crate::feed::Feed;
use crate::filter::check::FilterCheck;
use crate::hot_keys::detector::HotKeyDetector;
use crate::key::Name;
use crate::limits::admission::Admission;
use crate::local::memory::Memory;
use crate::stats::Counters;

/// Answers reads from this node's memory, and hands the rest to the [`Fetcher`].
///
/// The fields that are not behind an `Arc` are those that every hit reads.
pub(crate) struct Reader<K, V> {
    pub(crate) cache: Name,
    pub(crate) clock: Clock,
    pub(crate) policy: ServePolicy,
    /// The same, unless a read that takes no lease must ask the store.
    pub(crate) hit_policy: ServePolicy,
    pub(crate) admission: Admission,
    pub(crate) detector: Arc<HotKeyDetector<K, V>>,
    pub(crate) sampler: Sampler<K>,
    /// How each read ended.
    pub(crate) counters: Counters,
    pub(crate) memory: Arc<Memory<K, V>>,
    pub(crate) feed: Arc<Feed>,
    pub(crate) filter: Arc<FilterCheck>,
    pub(crate) fetcher: Arc<Fetcher<K, V>>,
}
