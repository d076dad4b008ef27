//! What the nodes of a fleet tell each other through the store's boards. No read waits for any of it.
//!
//! ```text
//! descriptions   what each cache is, for a node that cannot ask the database or lacks the cache
//! watchers       which caches the running nodes have, so that each can pass changes on to all of them
//! nodes          which nodes are running, with their versions and counts
//! ```

pub(crate) mod descriptions;
pub(crate) mod nodes;
pub(crate) mod watchers;
