//! Adding tables to a log that is being read, without holding up the others.
//!
//! A slot does not show what a transaction wrote to a table before that was published. So the new tables
//! count only from a place past the end of every transaction that was open then.

use std::collections::BTreeMap;

use anyhow::Result;
use tokio_postgres::types::PgLsn;

use crate::origin::postgres::Pool;
use crate::origin::postgres::pool::texts;

/// Gives a transaction id that is later than all before it. Its commit also moves the end of the WAL on.
pub(super) const EMPTY_COMMIT: &str = "SELECT pg_current_xact_id()::xid::text";

/// The oldest transaction of this database that is open, and began before the id `$1`.
const OPEN_SINCE_BEFORE: &str = "
    SELECT name FROM (
        SELECT backend_xid, format('transaction %s (process %s, user %s)', backend_xid, pid, usename)
        FROM pg_stat_activity WHERE datname = current_database()
        UNION ALL SELECT transaction, format('the prepared transaction %L', gid)
        FROM pg_prepared_xacts WHERE database = current_database()
    ) open(xid, name) WHERE age(xid) > age($1::text::xid) ORDER BY age(xid) DESC LIMIT 1";

pub(super) struct Widening {
    /// The new tables' entries in the publication.
    entries: BTreeMap<String, u32>,
    /// A transaction id that was given out after they were published.
    published_by: String,
    /// The place from which they count, once that is known.
    from: Option<u64>,
    /// The transaction that they were last said to wait for.
    holdup: Option<String>,
}

impl Widening {
    /// Call it after the tables have been published.
    pub(super) async fn begin(pool: &Pool, entries: BTreeMap<String, u32>) -> Result<Self> {
        let published_by = pool.inspect_one(EMPTY_COMMIT, &[]).await?.get(0);
        let mut widening = Self { entries, published_by, from: None, holdup: None };
        widening.look(pool).await?;
        Ok(widening)
    }

    pub(super) async fn look(&mut self, pool: &Pool) -> Result<()> {
        if self.from.is_some() {
            return Ok(());
        }
        let open = pool.inspect(OPEN_SINCE_BEFORE, &texts(&[&self.published_by])).await?.pop();
        let holdup: Option<String> = open.map(|it| it.get(0));
        if let Some(holdup) = holdup.as_ref().filter(|_| holdup != self.holdup) {
            let tables = Vec::from_iter(self.entries.keys().map(String::as_str)).join(", ");
            tracing::warn!("following {tables} must wait until {holdup} has ended");
        }
        self.holdup = holdup;
        if self.holdup.is_none() {
            let end = pool.inspect_one("SELECT pg_current_wal_insert_lsn()", &[]).await?;
            pool.inspect(EMPTY_COMMIT, &[]).await?;
            self.from = Some(end.get::<_, PgLsn>(0).into());
        }
        Ok(())
    }

    /// The new tables' entries, if they count at this place.
    pub(super) fn entries_at(&self, lsn: u64) -> Option<&BTreeMap<String, u32>> {
        self.from.is_some_and(|from| lsn >= from).then_some(&self.entries)
    }
}
