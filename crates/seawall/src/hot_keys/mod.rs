//! Hot keys: finding them, pinning them locally, and spreading their reads over the store.
//!
//! **Prevents** one key from overloading the shard that holds it, or from being pushed out of the
//! local tier by a scan.
//!
//! **Invariant:** a copy stands in for a fresh entry and for nothing else, and is accepted only if
//! the feed has not named its key since it was made. Leases, stale values and refreshes stay with
//! the key's own shard, so no copy can cause a query.
//!
//! **Cost:** a read that is not sampled pays one multiplication and one comparison, and a hit that
//! is sampled writes two shared numbers. Each page of the feed takes one lock.
//!
//! ```text
//! options    what users set and see
//! samples    what hits leave for the detector
//! detector   which keys are hot
//! tracker    which copies may be accepted
//! spread     reads and makes copies
//! store      where copies are kept: the trait and its Redis side
//! ```

pub(crate) mod detector;
pub(crate) mod options;
mod samples;
pub(crate) mod spread;
pub(crate) mod store;
pub(crate) mod tracker;
