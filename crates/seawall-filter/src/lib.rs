//! The Bloom filter behind Seawall's gate: its arithmetic and its bits, with no I/O.
//!
//! It is a part of `seawall`, and its API may change in any release.
//!
//! A key sets half of its probes in each of two blocks of 512 cells. That takes a few percent more
//! memory than the classic filter, and nearly every absent key is turned away by one cache line.
//! Both blocks lie in one **split** of under 1 MiB, the unit in which a filter is stored. A full
//! filter adds a larger **sub-filter** with a tighter rate.
//!
//! ```
//! use seawall_filter::{Filter, KeyHash, Kind, Recipe};
//!
//! let mut filter: Filter = Filter::new(Recipe::new(Kind::Bloom, 1_000, 0.0001, 6)?)?;
//! filter.insert(KeyHash::new(b"42", 7));
//! assert!(filter.contains(KeyHash::new(b"42", 7)));
//! # Ok::<(), seawall_filter::Error>(())
//! ```

mod blocks;
mod cells;
mod filter;
mod layout;
mod recipe;
mod shape;
#[cfg(test)]
mod tests;
mod vector;

pub use blocks::{Blocks, Dense, Sparse};
pub use filter::{Filter, SubFilter};
pub use layout::{KeyHash, Place};
pub use recipe::Recipe;
pub use shape::{Kind, Shape};

/// Why a filter cannot be made.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The false-positive rate is out of range.
    #[error("fp_rate must be between 1e-9 and 0.5, not {0}")]
    Rate(f64),
    /// The number of keys is out of range.
    #[error("capacity must be between 1 and 1e13 keys, not {0}")]
    Capacity(u64),
    /// The number of sub-filters is out of range.
    #[error("max_sub_filters must be between 1 and 16, not {0}")]
    SubFilters(u32),
    /// The allocator refused the bits.
    #[error("the filter needs {0} bytes of memory, which this machine does not have")]
    Memory(u64),
    /// Stored parts are not those of any filter.
    #[error("the stored filter is malformed")]
    Malformed,
}
