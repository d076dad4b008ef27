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
//! Several nodes keep the same promises together when their caches are given one `Store`: Redis or
//! Valkey, behind the default feature `redis`.

mod builder;
mod cache;
mod client;
mod clock;
mod defence;
mod entry;
mod error;
mod explanation;
mod filter_options;
mod flow;
mod follower;
mod hot_keys;
mod key;
mod list;
mod lookup;
mod member;
mod origin;
mod policy;
mod score;
mod settings;
mod signal;
#[cfg(test)]
mod simulation;
mod stats;
mod store;
mod upkeep;

pub use builder::CacheBuilder;
pub use cache::Cache;
pub use client::Client;
pub use defence::layers::{LimitStats, Limits, LimitsBuilder};
pub use defence::limit::{Budget, BudgetBuilder, BudgetStats};
#[cfg(fuzzing)]
pub use entry::fuzz::stored_entry;
pub use error::{Error, ErrorKind, OriginError, WriteOutcome};
pub use explanation::{EntryState, EntryStatus, Explanation, GateVerdict};
pub use filter_options::{FilterKind, FilterOptions, FilterSize};
pub use follower::{Follower, FollowerStatus, Lead};
pub use hot_keys::{HotKey, HotKeyOptions};
pub use key::{CaseBlind, Key};
pub use list::{Item, List, ListBuilder, ListOrigin, ListQuery, ListStats, Page, PageRequest};
pub use lookup::{Lookup, Source};
pub use origin::{KeyScan, Origin, Value, Written};
pub use score::Score;
pub use settings::Consistency;
pub use stats::{ContactStats, FilterState, FilterStats, Stats};
#[cfg(feature = "redis")]
pub use store::{ShardStatus, Store, StoreBuilder, StoreKind, StoreStatus};

/// The longest canonical key, in bytes. A later release may raise this limit and the next two.
pub const MAX_KEY_BYTES: usize = 1024;

/// The most keys in one [`Cache::get_many`] or [`Cache::invalidate_many`].
pub const MAX_BATCH_KEYS: usize = 10_000;

/// The most keys in a [`Cache::declare_hot`].
pub const MAX_DECLARED_KEYS: usize = 1000;
