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
const END: &str = "SELECT lsn, pg_current_snapshot(), left(pg_walfile_name(lsn), 8), \
                   pg_current_wal_insert_lsn() \
                   FROM pg_current_wal_flush_lsn() lsn";

/// How far the flushed WAL must be read for every commit in a snapshot. While the snapshot stands,
/// nothing has committed since, so later WAL is not worth a wait.
#[derive(Default)]
pub(super) struct CommittedEnd {
    snapshot: String,
    /// All that had been written when the snapshot was first seen. An asynchronous commit is visible
    /// before it is flushed.
    written: u64,
    end: u64,
}

impl CommittedEnd {
    /// True if something has committed since the last call.
    pub(super) fn update(&mut self, snapshot: &str, flushed: u64, written: u64) -> bool {
        let is_new = self.snapshot != snapshot;
        if is_new {
            *self = Self { snapshot: snapshot.into(), written, end: flushed };
        } else if self.end < self.written {
            self.end = flushed;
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
        let (flushed, written) = (slot::lsn(row.first())?, slot::lsn(row.get(3))?);
        committed.update(&format!("{timeline} {}", row[1]), flushed, written);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_end_follows_the_flush_until_it_has_every_commit_of_the_snapshot() {
        let mut end = CommittedEnd::default();
        let ends = [(100, 150), (120, 170), (160, 200), (300, 300)].map(|(flushed, written)| {
            end.update("7:7:", flushed, written);
            end.get()
        });
        assert_eq!(ends, [100, 120, 160, 160]);
    }
}
