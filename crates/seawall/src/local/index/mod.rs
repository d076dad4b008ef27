//! The local tier's index, which readers search with no lock.
//!
//! A node is one allocation, and is replaced rather than changed. One that is replaced or removed is
//! freed by a later writer, once every reader who could have found it has left.
//!
//! It is not `papaya`, which can neither prefetch nor keep a key and a value of any length in its own
//! node. Nor is it built on `seize`, under which the last reader to leave does the freeing.
//!
//! ```text
//! raw       nodes, and the pointers to them
//! table     where a pointer lies
//! readers   who is inside
//! garbage   what waits for them
//! ```

mod garbage;
mod raw;
mod readers;
mod table;

pub(crate) use self::raw::{Editor, Head, Index, Node, OwnedNode, Rest, View, prefetch};
use crate::entry::life::Life;

pub(super) const TABLES: usize = table::TABLES;

/// The fields of an [`Entry`](crate::entry::Entry) that every node has.
#[derive(Clone, Copy)]
pub(crate) struct Facts {
    pub(crate) life: Life,
    pub(crate) version: u64,
    pub(crate) load_micros: u32,
    pub(crate) heard: u16,
    pub(crate) stored: bool,
    /// In a node of bytes, how many of them are the key.
    pub(crate) key_length: u8,
}

/// Names a node without its key. The ticket tells it from most earlier nodes of that key.
#[derive(Clone, Copy, PartialEq)]
#[repr(C, packed)]
pub(crate) struct Id {
    pub(crate) hash: u32,
    pub(crate) ticket: u8,
}

const _: () = assert!(size_of::<Head>() <= 48, "every entry pays for this");
