//! Reads a replication slot.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::mem::take;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use tokio_postgres::types::{PgLsn, Type};

use super::barrier::CommittedEnd;
use super::layout::Layout;
use super::message::{Attribute, Field, Message, parse};
use super::publication::{self, Plan};
use super::widening::{EMPTY_COMMIT, Widening};
use super::wire::Wire;
use super::{Publisher, definitions, slot};
use crate::origin::follow::{Log, Source, Start};
use crate::origin::table::Column;
use crate::origin::watch::{Cell, Changes, Reach, Watch, Watched};

/// The log's end, and the slot `$1` if the process `$2` is reading it.
const END: &str = "
    SELECT pg_current_wal_flush_lsn(), restart_lsn, pg_current_snapshot()::text, pg_current_wal_insert_lsn()
    FROM pg_replication_slots WHERE slot_name = $1 AND active_pid = $2";

const WAL_PAGE: u64 = 8192;

/// A stored format: the store keeps it for the next node that follows.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Position {
    /// The cluster and its timeline.
    system: String,
    lsn: u64,
    /// A hash of each watched table's columns and storage, by its name. With the rest, it lets
    /// a migration be noticed even if nobody was following.
    shapes: BTreeMap<String, i64>,
    /// From version 2: a hash of the definitions behind each cache, by its name. From version 3
    /// that has a hash of its query too.
    #[serde(default)]
    definitions: BTreeMap<String, i64>,
    /// From version 2: each watched table's newest entry in the publication.
    #[serde(default)]
    entries: BTreeMap<String, u32>,
    /// From version 2: what `shapes` holds, in enough detail to say what a change means.
    #[serde(default)]
    layouts: BTreeMap<String, Layout>,
}

struct Stream<'a> {
    publisher: &'a Publisher,
    followed: &'a Watched,
    wire: Wire,
    /// The server's process for `wire`.
    process: i32,
    slot: String,
    /// Its `lsn` is how far the log has been read.
    at: Position,
    widening: Option<Widening>,
    resumed: bool,
    acknowledged: u64,
    held: Option<u64>,
    /// The watches that each table's rows count for.
    members: HashMap<u32, Vec<usize>>,
    /// As of the last survey.
    committed: CommittedEnd,
    blind_spot: Option<String>,
    columns: HashMap<u32, Vec<Attribute>>,
    in_transaction: bool,
    /// Transactions that have begun to be read, and are not yet known to be visible.
    unseen: Vec<u32>,
}

impl Position {
    /// Whether the tables that it knows have been published all along. A slot cannot read what was written
    /// to a table before it was published, even in a transaction that commits afterwards.
    fn covers(&self, plan: &Plan, watches: &[Watch]) -> bool {
        let is_unbroken = |(index, watch): (usize, &Watch)| {
            let then = self.entries.get(&watch.table.quoted);
            !self.knows(watch)
                || (!plan.publishes(index) && then.is_none_or(|it| plan.newest_entry(index) <= *it))
        };
        plan.has_publication() && watches.iter().enumerate().all(is_unbroken)
    }

    /// A position of version 1 has no entries.
    fn knows(&self, watch: &Watch) -> bool {
        let name = &watch.table.quoted;
        self.entries.contains_key(name)
            || (self.entries.is_empty() && self.shapes.contains_key(name))
    }
}

impl Source for Arc<Publisher> {
    async fn open<'a>(
        &'a self,
        followed: &'a Watched,
        position: Option<&str>,
    ) -> Result<(impl Log, Start)> {
        let publisher = &**self;
        let (slots, watches) = (&publisher.slots, &followed.watches[..]);
        let mut wire = publisher.wire().await?;
        let tables: Vec<_> = watches.iter().map(|watch| watch.table.quoted.clone()).collect();
        let process = slots.announce(&mut wire, &tables).await?;
        let identity = wire.command("IDENTIFY_SYSTEM").await?;
        let (system, end) =
            (identity.get(..2).unwrap_or_default().join("/"), slot::lsn(identity.get(2))?);
        // After a failover its place in the log is lost, and what it says of the tables still holds.
        let known = position.and_then(|text| serde_json::from_str::<Position>(text).ok());
        let stored = known.as_ref().filter(|stored| stored.system == system && stored.lsn <= end);

        let plan = Plan::new(publisher, watches).await?;
        let resume = stored.is_some_and(|stored| stored.covers(&plan, watches));
        plan.carry_out(publisher).await?;
        let plan = Plan::new(publisher, watches).await?;
        let lsn = stored.map(|stored| stored.lsn);
        let slot::Claim { name: slot, start, resumed } =
            slots.claim(&publisher.pool, &mut wire, lsn, resume).await?;
        let is_new = |watch: &Watch| resumed && stored.is_some_and(|it| !it.knows(watch));
        let options = format!("proto_version '1', publication_names '{}'", publication::NAME);
        let from = PgLsn::from(start);
        wire.command(&format!("START_REPLICATION SLOT \"{slot}\" LOGICAL {from} ({options})"))
            .await?;
        let (mut entries, mut new_entries) = (BTreeMap::new(), BTreeMap::new());
        for (index, watch) in watches.iter().enumerate() {
            let into = if is_new(watch) { &mut new_entries } else { &mut entries };
            into.insert(watch.table.quoted.clone(), plan.newest_entry(index));
        }
        let (widening, how) = match (new_entries.is_empty(), resumed) {
            (false, _) => {
                (Some(Widening::begin(&publisher.pool, new_entries).await?), Start::Widening)
            }
            (true, true) => (None, Start::Unbroken),
            (true, false) => (None, Start::Afresh),
        };
        let stream = Stream {
            publisher,
            followed,
            wire,
            process,
            slot,
            at: Position { system, lsn: start, entries, ..known.clone().unwrap_or_default() },
            widening,
            resumed,
            acknowledged: start,
            held: None,
            members: HashMap::new(),
            committed: CommittedEnd::default(),
            blind_spot: None,
            columns: HashMap::new(),
            in_transaction: false,
            unseen: Vec::new(),
        };
        Ok((stream, how))
    }

    async fn holdup(&self) -> Option<String> {
        slot::holdup(&self.pool).await
    }

    async fn is_split(&self) -> bool {
        let Some(reads) = self.reads.lock().clone() else { return false };
        self.is_server_of(&reads).await.is_ok_and(|same| !same)
    }

    fn reconnect(&self) {
        self.reads.lock().iter().chain([&self.pool]).for_each(|pool| pool.reconnect());
    }

    async fn protect(&self, followed: &Watched) -> Result<()> {
        Plan::new(self, &followed.watches).await?.mend(&self.pool).await
    }

    async fn close(&self) -> Result<()> {
        let publisher = &**self;
        if publisher.slots.is_kept() {
            return Ok(());
        }
        let left = publisher.slots.release(&publisher.pool).await;
        left.context("the publication may be left behind, until `seawall unfollow`")?;
        publication::leave(publisher).await
    }
}

impl Stream<'_> {
    /// Looks at the catalog anew. The log shows no migration, nor a partition that comes or goes.
    async fn survey(&mut self, changes: &mut Changes) -> Result<()> {
        let (publisher, Watched { caches, watches }) = (self.publisher, self.followed);
        let plan = Plan::new(publisher, watches).await?;
        if plan.publishes_more() || !self.at.covers(&plan, watches) {
            plan.mend(&publisher.pool).await?;
            bail!("a table is new to the publication, so the log is opened anew");
        }
        plan.carry_out(publisher).await?;
        self.blind_spot = plan.blind_spot();

        let mut families = vec![Vec::new(); watches.len()];
        self.members.clear();
        for member in &plan.family {
            families[member.watch].push(member);
            self.members.entry(member.oid).or_default().push(member.watch);
        }
        let (shapes, layouts) = (take(&mut self.at.shapes), take(&mut self.at.layouts));
        for (watch, family) in watches.iter().zip(families) {
            let name = &watch.table.quoted;
            let shape = family.iter().fold(0_i64, |sum, member| sum.wrapping_add(member.shape));
            let reach = match (layouts.get(name), shapes.get(name)) {
                (Some(layout), _) => layout.reach_of_change(&family),
                (None, Some(old)) if *old == shape => Reach::Keys,
                (None, Some(_)) => Reach::All,
                (None, None) if self.resumed => Reach::All,
                (None, None) => Reach::Suspect,
            };
            changes.table(watch, self.followed.reach(watch.cache, reach));
            self.at.shapes.insert(name.clone(), shape);
            self.at.layouts.insert(name.clone(), Layout::of(&family));
        }

        let mut hashes =
            definitions::hashes(&publisher.pool, self.followed, &publisher.reader).await?;
        // A cache is also cleared when a blind spot ends, for what was missed in it.
        plan.blind.iter().for_each(|watch| hashes[watches[*watch].cache] = 0);
        let old = take(&mut self.at.definitions);
        for (index, (cache, hash)) in caches.iter().zip(hashes).enumerate() {
            // A position of version 1 has no hashes, and an upgrade is no reason to clear.
            if old.get(&cache.title()).or(old.get(&cache.name)).is_some_and(|old| *old != hash) {
                changes.cache(index);
            }
            self.at.definitions.insert(cache.title(), hash);
        }
        Ok(())
    }

    fn watching(&self, table: u32) -> impl Iterator<Item = &Watch> {
        self.members.get(&table).into_iter().flatten().map(|index| &self.followed.watches[*index])
    }
}

/// The key's columns in a row, which is `old` if it is what an update or a delete found.
fn cells(watch: &Watch, columns: &[Attribute], row: &[Field], old: bool) -> Vec<Cell> {
    let cell = |key: &Column| match columns.iter().zip(row).find(|(it, _)| it.name == key.name) {
        None => Cell::Unreadable,
        Some((column, _)) if old && !column.identifies => Cell::Unreadable,
        Some((_, Field::Null)) => Cell::Nameless,
        Some((_, Field::Unchanged)) => Cell::Omitted,
        Some((column, Field::Text(text))) if column.is_boolean => {
            Cell::Text((text == "t").to_string())
        }
        Some((_, Field::Text(text))) => Cell::Text(as_cast(key, &String::from_utf8_lossy(text))),
    };
    watch.key.iter().map(cell).collect()
}

/// False unless the log has the column's old value.
fn is_unchanged(column: &Column, columns: &[Attribute], old: &[Field], new: &[Field]) -> bool {
    let found = columns.iter().zip(old.iter().zip(new)).find(|(it, _)| it.name == column.name);
    found.is_some_and(|(it, (old, new))| it.identifies && (old == new || *new == Field::Unchanged))
}

/// A key is its column cast to text, which for these types is not what the log has.
fn as_cast(column: &Column, logged: &str) -> String {
    match column.sql_type.split('(').next() {
        Some("inet") if !logged.contains('/') => {
            format!("{logged}/{}", if logged.contains(':') { 128 } else { 32 })
        }
        Some("character" | "bpchar") => logged.trim_end_matches(' ').into(),
        _ => logged.into(),
    }
}

/// Whether a snapshot, as `xmin:xmax:running,running`, sees the transactions. The log gives only
/// the low half of their numbers.
fn sees(snapshot: &str, transactions: &[u32]) -> bool {
    let mut numbers =
        snapshot.split([':', ',']).skip(1).filter_map(|it| Some(it.parse::<u64>().ok()? as u32));
    let Some(next) = numbers.next() else { return false };
    let running: Vec<u32> = numbers.collect();
    transactions.iter().all(|id| (id.wrapping_sub(next) as i32) < 0 && !running.contains(id))
}

impl Log for Stream<'_> {
    async fn read(&mut self, changes: &mut Changes) -> Result<()> {
        match parse(self.wire.streamed().await?)? {
            Message::Keepalive(sent) if !self.in_transaction => self.at.lsn = self.at.lsn.max(sent),
            // The server sends a transaction only once it has committed.
            Message::Begin { transaction } => {
                self.in_transaction = true;
                self.unseen.push(transaction);
            }
            Message::Commit { end } => {
                self.in_transaction = false;
                self.at.lsn = self.at.lsn.max(end);
            }
            Message::Relation { table, columns } => drop(self.columns.insert(table, columns)),
            Message::Row { table, before, after } => {
                let columns = self.columns.get(&table).map_or(&[][..], Vec::as_slice);
                let is_kept = |column: &Column| {
                    let both = before.as_deref().zip(after.as_deref());
                    both.is_some_and(|(old, new)| is_unchanged(column, columns, old, new))
                };
                for watch in self.watching(table).filter(|watch| !watch.ignores(is_kept)) {
                    let key =
                        |row: &Option<Vec<_>>, old| Some(cells(watch, columns, row.as_ref()?, old));
                    changes.row(watch, key(&before, true), key(&after, false));
                }
            }
            Message::Truncate(tables) => {
                let watches = tables.into_iter().flat_map(|table| self.watching(table));
                watches.for_each(|watch| changes.table(watch, Reach::All));
            }
            Message::Keepalive(_) | Message::Other => {}
        }
        Ok(())
    }

    fn reached(&self) -> Option<u64> {
        (!self.in_transaction).then_some(self.at.lsn)
    }

    async fn probe(&mut self, changes: &mut Changes) -> Result<u64> {
        let params = [(&self.slot as _, Type::TEXT), (&self.process as _, Type::INT4)];
        // After a failover the log could still be coming from a server that queries have left.
        let row = self.publisher.pool.inspect(END, &params).await?.pop();
        let row = row.context("the server no longer has this node reading its slot")?;
        let end = u64::from(row.get::<_, PgLsn>(0));
        self.held = row.get::<_, Option<PgLsn>>(1).map(|from| end.saturating_sub(from.into()));
        if self.committed.update(row.get(2), end, row.get::<_, PgLsn>(3).into()) {
            self.survey(changes).await?;
        }
        // An open transaction's WAL is flushed in whole pages, so it may end within a record, where no
        // reader can get to. A commit has the server flush the rest.
        if end.is_multiple_of(WAL_PAGE) && self.at.lsn < end {
            self.publisher.pool.inspect(EMPTY_COMMIT, &[]).await?;
        }
        if let Some(widening) = &mut self.widening {
            widening.look(&self.publisher.pool).await?;
        }
        self.wire.report(self.acknowledged, true).await?;
        Ok(self.committed.get())
    }

    fn blind_spot(&self) -> Option<&str> {
        self.blind_spot.as_deref()
    }

    fn is_wide(&self) -> bool {
        self.widening.as_ref().is_some_and(|it| it.entries_at(self.at.lsn).is_some())
    }

    async fn visible(&mut self) -> Result<bool> {
        if !self.unseen.is_empty() {
            let sql = "SELECT pg_current_snapshot()::text";
            if sees(self.publisher.pool.inspect_one(sql, &[]).await?.get(0), &self.unseen) {
                self.unseen.clear();
            } else {
                self.wire.report(self.acknowledged, false).await?;
            }
        }
        Ok(self.unseen.is_empty())
    }

    fn position(&self) -> String {
        let mut at = Cow::Borrowed(&self.at);
        if let Some(entries) = self.widening.as_ref().and_then(|it| it.entries_at(at.lsn)) {
            at.to_mut().entries.extend(entries.clone());
        }
        serde_json::to_string(&at).unwrap_or_default()
    }

    fn set_aside(self) {
        self.publisher.slots.set_aside(self.wire, self.slot);
    }

    async fn acknowledge(&mut self) -> Result<()> {
        self.acknowledged = self.at.lsn;
        self.wire.report(self.acknowledged, false).await
    }

    fn held_bytes(&self) -> Option<u64> {
        self.held
    }
}

#[cfg(test)]
mod tests {
    use super::sees;

    #[test]
    fn a_snapshot_is_read_across_a_wraparound() {
        let snapshot = "4294967290:4294967300:4294967290,4294967299";
        assert!(sees(snapshot, &[7 << 29, u32::MAX]));
        for unseen in [4_294_967_290, 3, 4, 5] {
            assert!(!sees(snapshot, &[u32::MAX, unseen]), "{unseen}");
        }
        assert!(sees("10:10:", &[9]));
    }

    #[test]
    fn a_position_of_format_1_opens() {
        let stored = r#"{"system":"7 1","lsn":23000000,"shapes":{"products":-5}}"#;
        let position: super::Position = serde_json::from_str(stored).unwrap();
        assert_eq!((position.lsn, position.shapes["products"]), (23_000_000, -5));
    }

    #[test]
    fn a_position_of_format_2_opens_and_is_written_back_whole() {
        let stored = r#"{"system":"7/1","lsn":23,"shapes":{"t":-5},"definitions":{"c":9},"entries":{"t":16400},"layouts":{"t":{"width":2,"columns":-1,"written":3,"lazy":false,"files":4,"loose_files":0,"members":5}}}"#;
        let position: super::Position = serde_json::from_str(stored).unwrap();
        assert_eq!(serde_json::to_string(&position).unwrap(), stored);
    }
}
