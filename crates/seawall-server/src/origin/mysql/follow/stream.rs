//! Reads the binlog as a replica does.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::StreamExt;
use mysql_async::BinlogStream;
use mysql_async::binlog::events::{Event, EventData, RowsEventData, TableMapEvent};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::layout::Layout;
use super::migration::Migration;
use super::{Binlog, Settings, cell, request};
use crate::origin::PATIENCE;
use crate::origin::custom::mentions;
use crate::origin::follow::{Log, Source, Start};
use crate::origin::mysql::error::{code, describe};
use crate::origin::mysql::json::text;
use crate::origin::table::Column;
use crate::origin::watch::{Changes, Reach, Watch, Watched};

/// The server cannot send the binlog from the place that was asked for.
const NO_SUCH_PLACE: u16 = 1236;

/// A stored format: the store keeps it for the next node that follows.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Position {
    pub(super) server: String,
    pub(super) file: String,
    /// When the file was begun, since a binlog that is reset uses its names again.
    begun: u32,
    pub(super) offset: u64,
    /// From version 2: the binlog was missing changes, so the caches are cleared once it has all.
    #[serde(default)]
    blind: bool,
}

struct Stream<'a> {
    binlog: &'a Binlog,
    followed: &'a Watched,
    events: BinlogStream,
    at: Position,
    layouts: Vec<Layout>,
    in_transaction: bool,
    /// In MySQL, the transactions that must be visible for all that was read to be.
    gtid: Option<String>,
    /// The last place that was read of a transaction, until it is known to be visible.
    unseen: Option<u64>,
    blind_spot: Option<String>,
}

impl Source for Arc<Binlog> {
    async fn open<'a>(
        &'a self,
        followed: &'a Watched,
        position: Option<&str>,
    ) -> Result<(impl Log, Start)> {
        let binlog = &**self;
        let server = Settings::read(&binlog.pool).await?.server();
        let stored = position.and_then(|text| serde_json::from_str::<Position>(text).ok());
        let resumed = match stored.filter(|stored| stored.server == server) {
            Some(stored) => {
                binlog.open_at(stored.clone()).await?.filter(|(_, at)| at.begun == stored.begun)
            }
            None => None,
        };
        let start = if resumed.is_some() { Start::Unbroken } else { Start::Afresh };
        let (events, at) = match resumed {
            Some(resumed) => resumed,
            None => {
                let (file, offset) = if binlog.pool.mariadb {
                    binlog.committed().await?
                } else {
                    binlog.end().await?
                };
                let opened = binlog
                    .open_at(Position { server, file, begun: 0, offset, blind: false })
                    .await?;
                opened.context("the server does not send its binlog")?
            }
        };
        let layouts = binlog.layouts(&followed.watches).await?;
        // MySQL's binlog may end after a commit that is not yet visible, and that is never read.
        let gtid = if binlog.gtids { Some(binlog.committing().await?) } else { None };
        let stream = Stream {
            binlog,
            followed,
            events,
            at,
            layouts,
            in_transaction: false,
            gtid,
            unseen: binlog.gtids.then_some(0),
            blind_spot: None,
        };
        Ok((stream, start))
    }

    async fn is_split(&self) -> bool {
        let Some(reads) = self.reads.lock().clone() else { return false };
        self.is_server_of(&reads).await.is_ok_and(|same| !same)
    }

    fn reconnect(&self) {
        self.reads.lock().iter().chain([&self.pool]).for_each(|pool| pool.reconnect());
    }
}

impl Binlog {
    /// Reads as far as the file's description. `None` if the binlog no longer has the place.
    async fn open_at(&self, at: Position) -> Result<Option<(BinlogStream, Position)>> {
        let mut events = self.pool.binlog(request(&at.file, at.offset)).await?;
        loop {
            match timeout(PATIENCE, events.next()).await?.context("the binlog ended")? {
                Err(error) if code(&error) == Some(NO_SUCH_PLACE) => return Ok(None),
                Err(error) => return Err(anyhow!(describe(&error))),
                Ok(event) if event.header().event_type_raw() == kind::DESCRIPTION => {
                    return Ok(Some((
                        events,
                        Position { begun: event.header().timestamp(), ..at },
                    )));
                }
                Ok(_) => {}
            }
        }
    }

    async fn end(&self) -> Result<(String, u64)> {
        let status = self.status().await?;
        Ok((text(&status, 0).into(), text(&status, 1).parse()?))
    }

    /// The transactions that MySQL has numbered, and its queries do not see yet.
    async fn committing(&self) -> Result<String> {
        self.value("SELECT REGEXP_REPLACE(@@global.gtid_owned, '#[0-9]+', '')").await
    }

    /// The end of the last transaction that MariaDB's queries see.
    async fn committed(&self) -> Result<(String, u64)> {
        let rows = self.pool.inspect("SHOW STATUS LIKE 'binlog_snapshot_%'").await?;
        let value =
            |end: &str| rows.iter().find(|row| text(row, 0).ends_with(end)).map(|row| text(row, 1));
        let (file, offset) = value("file").zip(value("position")).context("there is no binlog")?;
        Ok((file.into(), offset.parse()?))
    }

    async fn layouts(&self, watches: &[Watch]) -> Result<Vec<Layout>> {
        let mut layouts = Vec::new();
        for watch in watches {
            layouts.push(Layout::find(&self.pool, watch).await?);
        }
        Ok(layouts)
    }
}

/// The numbers of the kinds of event.
mod kind {
    pub(super) const QUERY: u8 = 2;
    pub(super) const ROTATE: u8 = 4;
    pub(super) const DESCRIPTION: u8 = 15;
    pub(super) const XID: u8 = 16;
    pub(super) const LOAD_QUERY: u8 = 18;
    pub(super) const INCIDENT: u8 = 26;
    pub(super) const HEARTBEAT: u8 = 27;
    pub(super) const GTID: u8 = 33;
    pub(super) const XA_PREPARE: u8 = 38;
    pub(super) const PAYLOAD: u8 = 40;
    pub(super) const HEARTBEAT_2: u8 = 41;
    pub(super) const MARIADB_GTID: u8 = 162;
}

/// A place in the binlog as a number that rises.
pub(super) fn number(file: &str, offset: u64) -> u64 {
    file.rsplit('.').next().and_then(|it| it.parse::<u64>().ok()).unwrap_or(0) << 32 | offset
}

impl Stream<'_> {
    fn take(&mut self, event: &Event, changes: &mut Changes) {
        let (header, mut commits) = (event.header(), false);
        match header.event_type_raw() {
            kind::HEARTBEAT | kind::HEARTBEAT_2 => return,
            kind::DESCRIPTION => self.at.begun = header.timestamp(),
            kind::XID | kind::XA_PREPARE => (self.in_transaction, commits) = (false, true),
            // Unless its flags say that one statement follows.
            kind::MARIADB_GTID => {
                self.in_transaction = event.data().get(12).is_some_and(|it| it & 1 == 0)
            }
            // The events inside come next, with no places of their own.
            kind::PAYLOAD => self.in_transaction = true,
            // Lost events, a file loaded as a statement, or MariaDB's compressed events.
            kind::INCIDENT | kind::LOAD_QUERY | 165..=171 => changes.everything(),
            kind::QUERY | kind::ROTATE | kind::GTID | 23..=25 | 30..=32 | 39 => match event
                .read_data()
            {
                Ok(Some(EventData::RotateEvent(next))) => {
                    (self.at.file, self.at.offset) = (next.name().into(), next.position());
                    self.in_transaction = false;
                    return;
                }
                Ok(Some(EventData::GtidEvent(id))) => {
                    self.gtid = Some(format!("{}:{}", uuid::Uuid::from_bytes(id.sid()), id.gno()));
                }
                Ok(Some(EventData::QueryEvent(query))) => {
                    self.statement(&query.query(), &query.schema(), changes);
                    commits = !self.in_transaction;
                }
                Ok(Some(EventData::RowsEvent(rows))) => self.rows(&rows, changes),
                Ok(_) => {}
                Err(_) => changes.everything(),
            },
            _ => {}
        }
        self.at.offset = self.at.offset.max(header.log_pos().into());
        if commits {
            self.unseen = self.reached();
        }
    }

    /// TRUNCATE and migrations come as SQL, as do the writes of a session that logs statements.
    fn statement(&mut self, sql: &str, database: &str, changes: &mut Changes) {
        let words: Vec<_> = sql.split_whitespace().take(2).map(str::to_ascii_uppercase).collect();
        match &words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["BEGIN"] | ["XA", "START"] => self.in_transaction = true,
            ["COMMIT"] | ["ROLLBACK"] => self.in_transaction = false,
            // Its rows were logged when it was prepared, perhaps long ago.
            ["XA", "COMMIT"] => {
                self.in_transaction = false;
                changes.everything();
            }
            [
                "XA" | "SAVEPOINT" | "ROLLBACK" | "ANALYZE" | "OPTIMIZE" | "GRANT" | "REVOKE"
                | "FLUSH",
                ..,
            ] => {}
            ["DROP", "DATABASE" | "SCHEMA"] => {
                self.unsettle(|it| mentions(sql, &it.place.0), changes)
            }
            _ => self.migrate(sql, database, changes),
        }
    }

    /// `database` is the one that the statement was run in.
    fn migrate(&mut self, sql: &str, database: &str, changes: &mut Changes) {
        let followed = self.followed;
        if mentions(sql, "references") {
            self.layouts.iter_mut().for_each(|it| it.may_cascade |= mentions(sql, &it.place.1));
        }
        match Migration::of(sql) {
            Migration::Harmless => {}
            Migration::Creates(table) => self.unsettle(|it| it.is_named(&table, database), changes),
            Migration::AddsColumns(table, columns) => {
                let watches = followed.watches.iter().zip(&mut self.layouts);
                for (watch, layout) in watches.filter(|(_, it)| it.is_named(&table, database)) {
                    // If they do not fit, earlier rows were read by a layout from later on.
                    let fits = columns.iter().all(|column| layout.add(column).is_some());
                    let reach = if fits { Reach::Outdated } else { Reach::All };
                    changes.table(watch, followed.reach(watch.cache, reach));
                    layout.outdated |= !fits;
                }
            }
            Migration::Unknown => {
                self.unsettle(|it| mentions(sql, &it.place.1), changes);
                // A view or custom SQL may read through any view or function.
                if ["view", "function", "rename"].iter().any(|word| mentions(sql, word)) {
                    let caches = (0..followed.caches.len()).filter(|it| followed.is_derived(*it));
                    caches.for_each(|it| changes.cache(it));
                }
            }
        }
    }

    /// Anything may have become of the tables that `touches` picks.
    fn unsettle(&mut self, touches: impl Fn(&Layout) -> bool, changes: &mut Changes) {
        let watches = self.followed.watches.iter().zip(&mut self.layouts);
        for (watch, layout) in watches.filter(|(_, layout)| touches(layout)) {
            changes.table(watch, Reach::All);
            layout.outdated = true;
        }
    }

    fn rows(&mut self, rows: &RowsEventData<'_>, changes: &mut Changes) {
        let Some(table) = self.events.get_tme(rows.table_id()) else { return changes.everything() };
        for (watch, layout) in self.followed.watches.iter().zip(&mut self.layouts) {
            if changes.clears(watch.cache)
                || !layout.is_of(&table.database_name(), &table.table_name())
            {
                continue;
            }
            let key = layout.key(watch, table.columns_count() as usize);
            let fits = key.is_some();
            // The decoder can panic on a column whose format it does not know.
            let read = AssertUnwindSafe(|| read_rows(rows, table, (watch, layout), &key?, changes));
            if !matches!(catch_unwind(read), Ok(Some(()))) {
                changes.table(watch, Reach::All);
            }
            layout.outdated = !fits;
        }
    }
}

fn read_rows(
    rows: &RowsEventData<'_>,
    table: &TableMapEvent<'_>,
    (watch, layout): (&Watch, &Layout),
    key: &[(usize, &Column)],
    changes: &mut Changes,
) -> Option<()> {
    // A row holds only the columns that its event lists.
    let [in_old, in_new] = [rows.columns_before_image(), rows.columns_after_image()]
        .map(|listed| move |at: usize| listed.filter(|it| it[at]).map(|it| it[..at].count_ones()));
    let [old, new] = [in_old, in_new].map(|place| Vec::from_iter(key.iter().map(|it| place(it.0))));
    for row in rows.rows(table) {
        let (before, after) = row.ok()?;
        let is_kept = |column: &Column| {
            let (Some(before), Some(after), Some(at)) = (&before, &after, layout.place_of(column))
            else {
                return false;
            };
            match (in_old(at), in_new(at)) {
                (Some(old), Some(new)) => before.as_ref(old) == after.as_ref(new),
                // A minimal image leaves out what the statement did not set.
                (_, None) => !column.generated,
                (None, Some(_)) => false,
            }
        };
        if watch.ignores(is_kept) {
            continue;
        }
        let cells = |row, places: &[Option<usize>]| {
            let parts = key.iter().zip(places).zip(&watch.spec.0);
            parts.map(|(((_, column), at), kind)| cell::read(&row, *at, column, *kind)).collect()
        };
        changes.row(watch, before.map(|row| cells(row, &old)), after.map(|row| cells(row, &new)));
    }
    Some(())
}

impl Log for Stream<'_> {
    async fn read(&mut self, changes: &mut Changes) -> Result<()> {
        let event = self.events.next().await.context("the server ended the binlog")?;
        self.take(&event.map_err(|error| anyhow!(describe(&error)))?, changes);
        Ok(())
    }

    fn reached(&self) -> Option<u64> {
        (!self.in_transaction).then(|| number(&self.at.file, self.at.offset))
    }

    async fn probe(&mut self, changes: &mut Changes) -> Result<u64> {
        let settings = Settings::read(&self.binlog.pool).await?;
        // After a failover the binlog could still be coming from a server that queries have left.
        ensure!(settings.server() == self.at.server, "the URL now leads to another server");
        self.blind_spot = settings.blind_spots().await?.into_iter().next();
        if self.at.blind != self.blind_spot.is_some() {
            self.at.blind = self.blind_spot.is_some();
            changes.everything();
        }
        for (watch, layout) in self.followed.watches.iter().zip(&mut self.layouts) {
            if std::mem::take(&mut layout.may_cascade)
                && let Some(note) = self.binlog.cascade_note(&watch.table).await
            {
                tracing::warn!("{note}");
            }
            if layout.outdated {
                *layout = Layout::find(&self.binlog.pool, watch).await?;
            }
        }
        let (file, offset) = self.binlog.end().await?;
        let end = number(&file, offset);
        ensure!(end >= self.reached().unwrap_or(0), "the binlog was reset");
        Ok(end)
    }

    fn blind_spot(&self) -> Option<&str> {
        self.blind_spot.as_deref()
    }

    /// Commits become visible in the order of the binlog, so the last one stands for all.
    async fn visible(&mut self) -> Result<bool> {
        if self.in_transaction {
            self.unseen = Some(number(&self.at.file, self.at.offset));
        }
        let seen = match (self.unseen, &self.gtid) {
            (Some(unseen), _) if self.binlog.pool.mariadb => {
                let (file, offset) = self.binlog.committed().await?;
                number(&file, offset) >= unseen
            }
            (Some(_), Some(gtid)) => {
                self.binlog
                    .value(&format!("SELECT GTID_SUBSET('{gtid}', @@global.gtid_executed)"))
                    .await?
                    == "1"
            }
            _ => true,
        };
        self.unseen.take_if(|_| seen);
        Ok(seen)
    }

    fn position(&self) -> String {
        serde_json::to_string(&self.at).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_position_of_format_1_opens() {
        let stored = r#"{"server":"1","file":"binlog.000002","begun":1700000000,"offset":4}"#;
        let position: super::Position = serde_json::from_str(stored).unwrap();
        assert_eq!((&*position.file, position.offset), ("binlog.000002", 4));
        assert!(!position.blind);
    }

    #[test]
    fn a_position_of_format_2_opens() {
        let stored =
            r#"{"server":"1","file":"binlog.000002","begun":1700000000,"offset":4,"blind":true}"#;
        assert!(serde_json::from_str::<super::Position>(stored).unwrap().blind);
    }
}
