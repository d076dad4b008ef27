//! Repair after Redis has restarted or failed over, and so may have lost acknowledged writes.
//!
//! **Prevents** a backup, a failover or a restart from emptying the cache, without letting a lost
//! write bring its old value back.
//!
//! **Invariant:** nothing is read from a server that may have rolled back until it has been told
//! again of every change that it may lack. Where that cannot be shown, what it holds is dropped.
//!
//! **Cost:** each node remembers its last 50,000 changes, reports to the feed's server once in every
//! `max_lag`, and moves a mark on each shard up to four times as often while the feed grows. While the
//! feed is quiet, it reports a tenth as often.
//!
//! There are two steps, and the second rests on the first.
//!
//! 1. **The nodes restore the feed.** Its server keeps a roll of the nodes. When the server changes,
//!    a roll call closes the feed until each of them has answered. The feed is then padded past the
//!    highest number that any has seen, so that no position gets a second meaning, and each appends
//!    again what it had appended after the last event that survived.
//! 2. **The feed repairs each shard.** A shard keeps a mark of how far in the feed it is known to be
//!    right. When its server changes, one node invalidates the keys that were named since.
//!
//! ```text
//! witness   this node's part in step 1, around the feed's own store
//! journal   what it remembers for that
//! shards    step 2, and which shards may be read
//! store     what the two ask of Redis
//! ```

mod journal;
mod shards;
pub(crate) mod store;
mod witness;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::shards::Shards;
use self::store::{RollStore, ShardStore};
pub(crate) use self::witness::Witness;
use crate::key::Name;
use crate::losses::Losses;

/// What one cache does about a change of server.
#[derive(Clone)]
pub(crate) struct RepairOptions {
    pub(crate) cache: Name,
    pub(crate) max_lag: Duration,
    /// The longest that a node may take to hear of a new primary and reach it.
    pub(crate) discovery: Duration,
    /// Whether a roll call may restore the feed. If not, a new epoch starts.
    pub(crate) restores_feed: bool,
    /// Whether the feed may repair a shard. If not, that shard's entries are dropped.
    pub(crate) repairs_shards: bool,
}

impl RepairOptions {
    /// How long a node that is in touch may take to notice a roll call and answer it.
    fn patience(&self) -> Duration {
        self.discovery + self.max_lag
    }

    /// A feed that has not moved for this long is quiet, and its nodes then report only this often.
    fn quiet(&self) -> Duration {
        (10 * self.max_lag).min(Duration::from_secs(10))
    }
}

#[derive(Clone)]
pub(crate) struct Repair {
    pub(crate) witness: Arc<Witness>,
    pub(crate) shards: Arc<Shards>,
}

impl Repair {
    pub(crate) fn new(
        roll: Arc<dyn RollStore>,
        shards: Arc<dyn ShardStore>,
        options: RepairOptions,
        losses: Arc<Losses>,
    ) -> Self {
        let witness = Arc::new(Witness::new(roll, options.clone(), losses.clone()));
        Self { shards: Arc::new(Shards::new(shards, witness.clone(), options, losses)), witness }
    }

    pub(crate) async fn run(self: Arc<Self>) {
        tokio::join!(biased; self.witness.run(), self.shards.run());
    }

    /// Takes the node off the roll once its cache has stopped, so that no roll call waits for it.
    pub(crate) async fn leave(self: Arc<Self>) {
        self.witness.leave().await;
    }
}
