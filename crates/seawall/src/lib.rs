//! A read-through cache that keeps its database standing.
//!
//! Seawall sits between your code and an **origin**, the source of truth. However many readers
//! want a key, the origin gets one query; keys that do not exist are stopped before they reach it;
//! and once a write returns, no slow load can bring the old value back.
//!
//! ```
//! use std::time::Duration;
//! use seawall::{Cache, OriginError};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), seawall::Error> {
//! let names = Cache::builder("names", |id: u64| async move {
//!     // Query your database here. `None` means that there is no such row.
//!     Ok::<_, OriginError>((id < 100).then(|| format!("product {id}")))
//! })
//! .ttl(Duration::from_secs(600))
//! .build()
//! .await?;
//!
//! assert_eq!(*names.get(&42).await?.unwrap(), "product 42");
//! assert_eq!(names.get(&404).await?, None);
//! # Ok(())
//! # }
//! ```
//!
//! A closure is enough for reads. Implement [`Origin`] to add batches, write-through and the key
//! scan that the Bloom filter is built from. Caches run on Tokio, with its timer enabled.
//!
//! A cache can also have no origin, and be given its loader with each call: see [`Cache::computed`].
//!
//! Several nodes keep the same promises together when their caches are given one `Store`: Redis or
//! Valkey, behind the default feature `redis`.

mod audit;
mod backend;
#[cfg(feature = "redis")]
mod board;
mod budget;
mod builder;
mod cache;
mod client;
mod clock;
mod computed;
mod entry;
mod error;
mod feed;
mod filter;
mod follow;
mod health;
mod hot_keys;
mod jitter;
mod key;
mod limits;
mod lists;
mod local;
mod losses;
mod origin;
mod packed;
mod parts;
mod raced;
mod rate;
mod read;
#[cfg(feature = "redis")]
mod redis;
#[cfg_attr(not(feature = "redis"), allow(dead_code, reason = "only a fleet is repaired"))]
mod repair;
mod replace;
mod request_memory;
mod rounds;
mod safeguard;
#[cfg(test)]
mod schedules;
mod settings;
mod signal;
#[cfg(test)]
mod simulation;
mod soft_clears;
mod stats;
mod store;
mod tags;
mod tasks;
mod upkeep;
mod write;

#[cfg(feature = "redis")]
pub use board::{Board, Note};
pub use budget::{Budget, BudgetBuilder, BudgetStats};
pub use builder::CacheBuilder;
pub use cache::Cache;
pub use client::Client;
pub use computed::{Edit, Fetch, Parent, Token};
#[cfg(fuzzing)]
pub use entry::fuzz::stored_entry;
pub use error::{Error, ErrorKind, OriginError, WriteOutcome};
pub use filter::options::{FilterKind, FilterOptions, FilterSize};
pub use filter::stats::{FilterState, FilterStats};
pub use follow::{Follower, FollowerStatus, Lead};
pub use hot_keys::options::{HotKey, HotKeyOptions};
pub use key::{CaseBlind, Key};
pub use limits::{LimitStats, Limits, LimitsBuilder};
pub use lists::{
    Item, List, ListBuilder, ListOrigin, ListQuery, ListStats, Page, PageRequest, Score,
};
pub use origin::{KeyScan, Origin, Value, Written};
#[doc(hidden)]
pub use packed::Packed;
pub use read::explanation::{EntryState, EntryStatus, Explanation, GateVerdict};
pub use read::lookup::{Lookup, Source};
pub use request_memory::{MemoryStats, RequestMemory, Reservation};
pub use settings::Consistency;
pub use stats::{ContactStats, Stats};

#[cfg(feature = "redis")]
pub use self::redis::{AfterFailover, ShardStatus, Store, StoreBuilder, StoreKind, StoreStatus};

/// The longest canonical key, in bytes. A later release may raise this limit and the next two.
pub const MAX_KEY_BYTES: usize = 1024;

/// The most keys in one [`Cache::get_many`] or [`Cache::invalidate_many`].
pub const MAX_BATCH_KEYS: usize = 10_000;

/// The most keys in a [`Cache::declare_hot`].
pub const MAX_DECLARED_KEYS: usize = 1000;
