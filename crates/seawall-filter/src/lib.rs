//! The Bloom filter behind Seawall's gate: its arithmetic and its bits, with no I/O.
//!
//! A key sets half of its probes in each of two 512-bit blocks. That takes a few percent more
//! memory than the classic filter, and nearly every absent key is turned away by one cache line.
//!
//! ```
//! use seawall_filter::{Bloom, KeyHash, Shape};
//!
//! let filter = Bloom::new(Shape::for_keys(1_000, 0.0001)?)?;
//! filter.insert(KeyHash::new(b"42", 7));
//! assert!(filter.contains(KeyHash::new(b"42", 7)));
//! # Ok::<(), seawall_filter::Error>(())
//! ```

mod bloom;
mod layout;
mod shape;

pub use bloom::Bloom;
pub use layout::KeyHash;
pub use shape::Shape;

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
    /// The allocator refused the bits.
    #[error("the filter needs {0} bytes of memory, which this machine does not have")]
    Memory(u64),
}
