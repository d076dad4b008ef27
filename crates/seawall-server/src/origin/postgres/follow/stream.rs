//! Reads a replication slot.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tokio_postgres::types::PgLsn;

use super::message::{Attribute, Field, Message, parse};
use super::wire::Wire;
use super::{Member, PUBLICATION, Publisher};
use crate::origin::follow::{Cell, Changes, Log, Source, Start, Watch};
use crate::origin::table::Column;

const SLOT: &str = "
    SELECT confirmed_flush_lsn, wal_status = 'lost' FROM pg_replication_slots
    WHERE slot_name = $1 AND database = current_database()";

const END: &str = "
    SELECT pg_current_wal_flush_lsn(), (SELECT restart_lsn FROM pg_replication_slots WHERE slot_name = $1)";

/// A stored format: the store keeps it for the next node that follows.
#[derive(Serialize, Deserialize)]
struct Position {
    /// The cluster and its timeline.
    system: String,
    lsn: u64,
    /// So that a migration is noticed even if nobody was following.
    shapes: Shapes,
}

/// A hash of each watched table's definition and storage, by its name.
type Shapes = BTreeMap<String, i64>;

struct Stream<'a> {
    publisher: &'a Publisher,
    watches: &'a [Watch],
    wire: Wire,
    slot: String,
    system: String,
    read: u64,
    acknowledged: u64,
    held: Option<u64>,
    /// The watches that each table's rows count for.
    members: HashMap<u32, Vec<usize>>,
    shapes: Shapes,
    columns: HashMap<u32, Vec<Attribute>>,
    transaction: Option<u32>,
    /// Transactions that have been read, and are not yet known to be visible.
    unseen: Vec<u32>,
}

impl Source for (Publisher, Vec<Watch>) {
    async fn open(&self, position: Option<&str>) -> Result<(impl Log, Start)> {
        let (publisher, watches) = self;
        let mut wire = publisher.wire().await?;
        // A slot cannot read what was written before its tables were published.
        let unbroken = !publisher.publish(watches).await?;
        let identity = wire.command("IDENTIFY_SYSTEM").await?;
        let (system, end) =
            (identity.get(..2).unwrap_or_default().join("/"), lsn(identity.get(2))?);
        let slot = publisher.slot.clone().unwrap_or(format!("seawall_{:016x}", fastrand::u64(..)));
        let kept = publisher.pool.inspect(async |db| db.query_opt(SLOT, &[&slot]).await).await?;
        let usable =
            kept.as_ref().filter(|row| unbroken && row.get::<_, Option<bool>>(1) != Some(true));
        let confirmed = usable.and_then(|row| row.get::<_, Option<PgLsn>>(0)).map(u64::from);
        // A slot that is ahead of the store has been read by someone else, or the store lost data.
        let position = position.and_then(|text| serde_json::from_str::<Position>(text).ok());
        let position = position.filter(|stored| {
            stored.system == system
                && confirmed.is_some_and(|from| (from..=end).contains(&stored.lsn))
        });
        let start = match &position {
            Some(position) => position.lsn,
            None => {
                if kept.is_some() {
                    wire.command(&format!("DROP_REPLICATION_SLOT \"{slot}\"")).await?;
                }
                let life = if publisher.slot.is_some() { "" } else { "TEMPORARY" };
                let create = format!(
                    "CREATE_REPLICATION_SLOT \"{slot}\" {life} LOGICAL pgoutput NOEXPORT_SNAPSHOT"
                );
                let made = wire.command(&create).await;
                lsn(made
                    .context("cannot create a slot, which waits for open transactions")?
                    .get(1))?
            }
        };
        let options = format!("proto_version '1', publication_names '{PUBLICATION}'");
        let from = PgLsn::from(start);
        wire.command(&format!("START_REPLICATION SLOT \"{slot}\" LOGICAL {from} ({options})"))
            .await?;
        let kind = if position.is_some() { Start::Unbroken } else { Start::Afresh };
        let stream = Stream {
            publisher,
            watches,
            wire,
            slot,
            system,
            read: start,
            acknowledged: start,
            held: None,
            members: HashMap::new(),
            shapes: position.map(|position| position.shapes).unwrap_or_default(),
            columns: HashMap::new(),
            transaction: None,
            unseen: Vec::new(),
        };
        Ok((stream, kind))
    }
}

fn lsn(text: Option<&String>) -> Result<u64> {
    Ok(text
        .and_then(|text| text.parse::<PgLsn>().ok())
        .context("the server gave no position")?
        .into())
}

impl Stream<'_> {
    /// Finds the tables anew. The log shows no migration, nor a partition that comes or goes.
    async fn survey(&mut self, changes: &mut Changes) -> Result<()> {
        let family = self.publisher.family(self.watches).await?;
        let sound = |it: &Member| it.published && it.fault(&self.watches[it.watch]).is_none();
        ensure!(family.iter().all(sound), "a table was replaced, or is no longer published whole");
        ensure!(self.publisher.publishes_all().await?, "the publication leaves changes out");
        let mut shapes = vec![0_i64; self.watches.len()];
        self.members.clear();
        for member in family {
            shapes[member.watch] = shapes[member.watch].wrapping_add(member.shape);
            self.members.entry(member.oid).or_default().push(member.watch);
        }
        let old = std::mem::take(&mut self.shapes);
        for (watch, shape) in self.watches.iter().zip(shapes) {
            if old.get(&watch.table.quoted) != Some(&shape) {
                changes.cache(watch.cache);
            }
            self.shapes.insert(watch.table.quoted.clone(), shape);
        }
        Ok(())
    }

    fn watching(&self, table: u32) -> impl Iterator<Item = &Watch> {
        self.members.get(&table).into_iter().flatten().map(|index| &self.watches[*index])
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
            Message::Keepalive(sent) if self.transaction.is_none() => {
                self.read = self.read.max(sent)
            }
            Message::Begin { transaction } => self.transaction = Some(transaction),
            Message::Commit { end } => {
                self.unseen.extend(self.transaction.take());
                self.read = self.read.max(end);
            }
            Message::Relation { table, columns } => drop(self.columns.insert(table, columns)),
            Message::Row { table, before, after } => {
                let columns = self.columns.get(&table).map_or(&[][..], Vec::as_slice);
                for watch in self.watching(table) {
                    let key =
                        |row: &Option<Vec<_>>, old| Some(cells(watch, columns, row.as_ref()?, old));
                    changes.row(watch, key(&before, true), key(&after, false));
                }
            }
            Message::Truncate(tables) => {
                let watches = tables.into_iter().flat_map(|table| self.watching(table));
                watches.for_each(|watch| changes.cache(watch.cache));
            }
            Message::Keepalive(_) | Message::Other => {}
        }
        Ok(())
    }

    fn reached(&self) -> Option<u64> {
        self.transaction.is_none().then_some(self.read)
    }

    async fn probe(&mut self, changes: &mut Changes) -> Result<u64> {
        let slot = &self.slot;
        let asked = self
            .publisher
            .pool
            .inspect(async |db| db.query_one(&db.prepare_cached(END).await?, &[slot]).await);
        let row = asked.await?;
        let end = u64::from(row.get::<_, PgLsn>(0));
        self.held = row.get::<_, Option<PgLsn>>(1).map(|from| end.saturating_sub(from.into()));
        self.survey(changes).await?;
        self.wire.report(self.acknowledged, true).await?;
        Ok(end)
    }

    async fn visible(&mut self) -> Result<bool> {
        if !self.unseen.is_empty() {
            let sql = "SELECT pg_current_snapshot()::text";
            let asked = self
                .publisher
                .pool
                .inspect(async |db| db.query_one(&db.prepare_cached(sql).await?, &[]).await);
            if sees(asked.await?.get(0), &self.unseen) {
                self.unseen.clear();
            } else {
                self.wire.report(self.acknowledged, false).await?;
            }
        }
        Ok(self.unseen.is_empty())
    }

    fn position(&self) -> String {
        let position =
            Position { system: self.system.clone(), lsn: self.read, shapes: self.shapes.clone() };
        serde_json::to_string(&position).unwrap_or_default()
    }

    async fn acknowledge(&mut self) -> Result<()> {
        self.acknowledged = self.read;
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
}
