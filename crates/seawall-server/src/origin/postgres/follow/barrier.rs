//! Where the WAL ends, for a reader who must see every commit.

use std::sync::Arc;

use parking_lot::Mutex;
use seawall::OriginError;
use serde::Deserialize;

use super::{Publisher, slot};
use crate::origin::follow::{IsReached, LogEnd};
use crate::origin::postgres::Pool;

/// The snapshot is taken first, so every commit in it is in the WAL up to the end. A WAL file's name
/// starts with its timeline.
const END: &str = "SELECT lsn, pg_current_snapshot(), left(pg_walfile_name(lsn), 8) \
                   FROM pg_current_wal_flush_lsn() lsn";

/// The end of the WAL when a snapshot was first seen. While the snapshot stands, nothing has committed
/// since. The WAL of open transactions may end within a record, where no follower could get to.
#[derive(Default)]
pub(super) struct CommittedEnd {
    snapshot: String,
    end: u64,
}

impl CommittedEnd {
    /// True if something has committed since the last call.
    pub(super) fn update(&mut self, snapshot: &str, end: u64) -> bool {
        let is_new = self.snapshot != snapshot;
        if is_new {
            *self = Self { snapshot: snapshot.into(), end };
        }
        is_new
    }

    pub(super) fn get(&self) -> u64 {
        self.end
    }
}

/// The part of a stored position that a barrier reads.
#[derive(Deserialize)]
struct Reached<'a> {
    /// The cluster, a slash and the timeline.
    system: &'a str,
    lsn: u64,
}

pub(in crate::origin) struct WalEnd {
    pool: Arc<Pool>,
    committed: Mutex<CommittedEnd>,
}

impl Publisher {
    pub(in crate::origin) fn log_end(&self) -> WalEnd {
        WalEnd { pool: self.pool.clone(), committed: Mutex::default() }
    }
}

impl LogEnd for WalEnd {
    async fn ask(&self) -> Result<IsReached, OriginError> {
        let row = self.pool.glance(END).await?;
        let (timeline, mut committed) = (u32::from_str_radix(&row[2], 16)?, self.committed.lock());
        committed.update(&format!("{timeline} {}", row[1]), slot::lsn(row.first())?);
        let (end, pool) = (committed.get(), self.pool.clone());
        Ok(Box::new(move |position| {
            let Ok(Reached { system, lsn }) = serde_json::from_str(position) else { return false };
            let followed = system.rsplit('/').next().and_then(|it| it.parse::<u32>().ok());
            // This connection has stayed with a primary that was replaced.
            if followed > Some(timeline) {
                pool.reconnect();
            }
            followed == Some(timeline) && lsn >= end
        }))
    }
}
