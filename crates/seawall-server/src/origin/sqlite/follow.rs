//! Notices the commits of other connections. SQLite does not say what they changed.
//!
//! With no log there are no places in one, so a position is the time of the follower's last look. The
//! nodes that share a file share a machine, and its clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::SystemTime;

use anyhow::{Result, anyhow};
use parking_lot::Mutex;
use seawall::OriginError;

use super::pool::{Pool, failure};
use crate::origin::follow::{IsReached, Log, LogEnd, Source, Start};
use crate::origin::watch::{Changes, Watched};

pub(in crate::origin) struct Commits {
    pool: Arc<Pool>,
    /// Some cache reads a table that it does not name, so even this node's own writes are news to it.
    own_writes_count: AtomicBool,
    /// The version that a barrier last saw, and since when it has stood.
    standing: Mutex<(Version, u128)>,
    /// The last version that was applied, between two turns of this node.
    set_aside: Mutex<Option<Version>>,
}

/// It is the same for as long as nothing that counts has been committed.
type Version = [u64; 3];

struct Versions<'a> {
    commits: &'a Commits,
    last: Option<Version>,
    looked: u128,
}

impl Commits {
    pub(in crate::origin) fn new(pool: Arc<Pool>) -> Arc<Self> {
        let standing = Mutex::new(([u64::MAX; 3], 0));
        Arc::new(Self {
            pool,
            own_writes_count: false.into(),
            standing,
            set_aside: Mutex::default(),
        })
    }

    pub(in crate::origin) fn count_own_writes(&self, count: bool) {
        self.own_writes_count.store(count, SeqCst);
    }

    /// `data_version` moves with every commit but those of the connection that reads it.
    async fn version(&self) -> Result<Version, OriginError> {
        let (pool, own_writes_count) = (self.pool.clone(), self.own_writes_count.load(SeqCst));
        let read = self.pool.write(move |db, _| {
            let version = db.query_row("PRAGMA data_version", [], |row| row.get::<_, u32>(0));
            let own = if own_writes_count { db.total_changes() } else { 0 };
            Ok([version.map_err(failure)?.into(), own, pool.surprises.load(SeqCst)])
        });
        read.await
    }
}

fn unix_micros() -> u128 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros()
}

impl LogEnd for Arc<Commits> {
    async fn ask(&self) -> Result<IsReached, OriginError> {
        let version = self.version().await?;
        let mut standing = self.standing.lock();
        // The clock may have been set back.
        if standing.0 != version || standing.1 > unix_micros() {
            *standing = (version, unix_micros());
        }
        let since = standing.1;
        // A position of version 1 has no time, and is all that its follower will ever say.
        let looked = |position: &str| position.split_once(' ')?.1.parse::<u128>().ok();
        Ok(Box::new(move |position| looked(position).is_none_or(|looked| looked > since)))
    }
}

impl Source for Arc<Commits> {
    async fn open<'a>(&'a self, _: &'a Watched, _: Option<&str>) -> Result<(impl Log, Start)> {
        // Versions count only on one connection, so another node's tell the first probe nothing.
        Ok((
            Versions { commits: self, last: self.set_aside.lock().take(), looked: 0 },
            Start::Unbroken,
        ))
    }
}

impl Log for Versions<'_> {
    async fn read(&mut self, _: &mut Changes) -> Result<()> {
        std::future::pending().await
    }

    fn reached(&self) -> Option<u64> {
        Some(0)
    }

    async fn probe(&mut self, changes: &mut Changes) -> Result<u64> {
        self.looked = unix_micros();
        let now = self.commits.version().await.map_err(|error| anyhow!("{error}"))?;
        match self.last.replace(now) {
            None => changes.suspect_everything(),
            Some(last) if last != now => changes.everything(),
            Some(_) => {}
        }
        Ok(0)
    }

    fn position(&self) -> String {
        format!("sqlite {}", self.looked)
    }

    fn set_aside(self) {
        *self.commits.set_aside.lock() = self.last;
    }
}
