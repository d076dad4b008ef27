//! Which replication slot a follower uses, and how it comes by it.
//!
//! A node that runs alone takes a temporary slot. A fleet keeps one, named after its prefix, the
//! database and the origin. A slot's name has only small letters, digits and `_`, so two fleets can
//! arrive at one name; the second then takes that name with a hash of its own at the end.
//!
//! A follower's replication connection holds shared advisory locks, which block nobody. They show
//! other followers whose connection it is, and which tables it needs.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use tokio::time::{Instant, sleep};
use tokio_postgres::types::{PgLsn, Type};

use super::wire::{SENDER_TIMEOUT, Wire};
use crate::origin::PATIENCE;
use crate::origin::postgres::Pool;
use crate::origin::postgres::pool::texts;

/// The first keys of the advisory locks. The second is the follower's tag, or a table.
const TAG_LOCKS: u32 = 0x5EA3_A110;
pub(super) const TABLE_LOCKS: u32 = 0x5EA3_A111;

const MAX_NAME: usize = 63;

/// The slot `$1`, with the tag of the follower that is reading it.
const SLOT: &str = "
    SELECT database IS NOT DISTINCT FROM current_database(), confirmed_flush_lsn,
           coalesce(wal_status = 'lost', false), active_pid,
           (SELECT objid FROM pg_locks WHERE locktype = 'advisory' AND classid = $2 AND pid = active_pid LIMIT 1)
    FROM pg_replication_slots WHERE slot_name = $1";

/// The oldest open transaction. Only its own role and monitors may see when it began.
const OLDEST_TRANSACTION: &str = "
    SELECT name FROM (
        SELECT backend_xid, format('transaction %s (process %s, user %s, application %L%s)',
               backend_xid, pid, usename, application_name, ', open since ' || date_trunc('second', xact_start))
        FROM pg_stat_activity WHERE backend_xid IS NOT NULL
        UNION ALL SELECT transaction, format('the prepared transaction %L', gid) FROM pg_prepared_xacts
    ) open(xid, name) ORDER BY age(xid) DESC LIMIT 1";

pub(super) struct Slots {
    /// A fleet's usual name, and the one with its hash.
    kept: Option<[String; 2]>,
    /// The same on every node of a fleet, and drawn at random by a node that runs alone.
    tag: u32,
    /// Since when the usual slot has been in the hands of someone who shows no other tag.
    busy_since: Mutex<Option<Instant>>,
    /// A lone node's last connection and its temporary slot, until the next has copied that.
    set_aside: Mutex<Option<(Wire, String)>>,
}

struct Slot {
    in_our_database: bool,
    confirmed: Option<u64>,
    lost: bool,
    reader: Option<i32>,
    readers_tag: Option<u32>,
}

/// A slot that is ready to be read.
pub(super) struct Claim {
    pub(super) name: String,
    pub(super) start: u64,
    /// It goes on from the stored position.
    pub(super) resumed: bool,
}

/// The slot of a node or a fleet that follows this database.
pub(super) struct Other {
    pub(super) name: String,
    pub(super) temporary: bool,
}

fn spelled(name: &str) -> String {
    let letter = |it: char| if it.is_ascii_alphanumeric() { it.to_ascii_lowercase() } else { '_' };
    name.chars().map(letter).take(MAX_NAME).collect()
}

impl Slots {
    pub(super) fn new(fleet: Option<&str>, database: &str, origin: &str) -> Self {
        let (busy_since, set_aside) = Default::default();
        let Some(prefix) = fleet else {
            return Self { kept: None, tag: fastrand::u32(..), busy_since, set_aside };
        };
        let hash = digest(&SHA256, [prefix, database, origin].join("\0").as_bytes());
        let tag = u32::from_be_bytes(std::array::from_fn(|at| hash.as_ref()[at]));
        let usual = spelled(&format!("{prefix}_{database}_{origin}"));
        let own = format!("{}_{tag:08x}", &usual[..usual.len().min(MAX_NAME - 9)]);
        Self { kept: Some([usual, own]), tag, busy_since, set_aside }
    }

    pub(super) fn is_kept(&self) -> bool {
        self.kept.is_some()
    }

    /// The names that a fleet's slot can have. They are empty for a node that runs alone.
    pub(super) fn kept_names(&self) -> [String; 2] {
        self.kept.clone().unwrap_or_default()
    }

    /// The name that the fleet's slot has, or would most likely get.
    pub(super) async fn existing(&self, pool: &Pool) -> Result<String> {
        let [usual, own] = self.kept_names();
        Ok(if Slot::find(pool, &own).await?.is_some() { own } else { usual })
    }

    /// Takes the advisory locks for these tables, and gives the connection's process.
    pub(super) async fn announce(&self, wire: &mut Wire, tables: &[String]) -> Result<i32> {
        let lock = |class: u32, key: &str| format!("pg_try_advisory_lock_shared({class}, {key})");
        let names = tables.iter().map(|name| {
            format!(
                "convert_from(decode('{}', 'hex'), 'UTF8')",
                crate::origin::hex(name.as_bytes())
            )
        });
        let sql = format!(
            "SELECT pg_backend_pid(), {}, (SELECT count({}) FROM unnest(ARRAY[{}]::text[]) name)",
            lock(TAG_LOCKS, &format!("({})::int4", self.tag as i32)),
            lock(TABLE_LOCKS, "to_regclass(name)::oid::int4"),
            names.collect::<Vec<_>>().join(", ")
        );
        Ok(wire.command(&sql).await?.first().context("the server gave no process")?.parse()?)
    }

    /// Finds or makes the slot. `stored` is the place that the fleet has applied the log up to, and
    /// `resume` says whether it may go on from there.
    pub(super) async fn claim(
        &self,
        pool: &Pool,
        wire: &mut Wire,
        stored: Option<u64>,
        resume: bool,
    ) -> Result<Claim> {
        if self.kept.is_none() {
            let (name, last) = (self.temporary_name(), self.set_aside.lock().take());
            if let (Some((_keeps_it, last)), Some(start)) = (last, stored.filter(|_| resume)) {
                let copy =
                    format!("SELECT pg_copy_logical_replication_slot('{last}', '{name}', true)");
                wire.command(&copy).await.context("cannot go on from the last slot")?;
                return Ok(Claim { name, start, resumed: true });
            }
            return create(wire, name, "TEMPORARY").await;
        }
        let (name, slot) = self.choose(pool, stored).await?;
        if let Some(slot) = slot {
            match slot.reader {
                // The store has given this node the turn, so that reader has lost it, and has hung.
                Some(reader) if self.is_ours(&slot, stored) => evict(pool, &name, reader).await?,
                Some(reader) => bail!(in_use(&name, reader)),
                None => {}
            }
            if let Some(start) = stored.filter(|_| resume && slot.is_behind(stored) && !slot.lost) {
                return Ok(Claim { name, start, resumed: true });
            }
            // A slot that was still being made has gone with its reader.
            if Slot::find(pool, &name).await?.is_some() {
                wire.command(&format!("DROP_REPLICATION_SLOT \"{name}\"")).await?;
            }
        }
        create(wire, name, "").await
    }

    /// The fleet stays with its usual name, unless another fleet is reading that slot.
    async fn choose(&self, pool: &Pool, stored: Option<u64>) -> Result<(String, Option<Slot>)> {
        let [usual, own] = self.kept_names();
        if let Some(slot) = Slot::find(pool, &own).await? {
            return Ok((own, Some(slot)));
        }
        let (slot, busy_since) = (Slot::find(pool, &usual).await?, self.busy_since.lock().take());
        let Some(slot) = slot else { return Ok((usual, None)) };
        if !slot.in_our_database || slot.readers_tag.is_some_and(|tag| tag != self.tag) {
            return Ok((own, None));
        }
        if slot.reader.is_some() && !self.is_ours(&slot, stored) {
            // A node of our own that has lost its turn lets go, or is dropped by the server.
            let since = busy_since.unwrap_or_else(Instant::now);
            if since.elapsed() > SENDER_TIMEOUT + Duration::from_secs(2) {
                return Ok((own, None));
            }
            *self.busy_since.lock() = Some(since);
        }
        Ok((usual, Some(slot)))
    }

    /// Whether a node of this fleet is reading the slot, or was making it. A connection that waits
    /// for open transactions outlives its node.
    fn is_ours(&self, slot: &Slot, stored: Option<u64>) -> bool {
        slot.is_behind(stored) || slot.confirmed.is_none() && slot.readers_tag == Some(self.tag)
    }

    pub(super) fn set_aside(&self, wire: Wire, slot: String) {
        if !self.is_kept() {
            *self.set_aside.lock() = Some((wire, slot));
        }
    }

    fn temporary_name(&self) -> String {
        format!("{}{:08x}", self.temporary_prefix(), fastrand::u32(..))
    }

    fn temporary_prefix(&self) -> String {
        format!("seawall_{:08x}", self.tag)
    }

    /// Waits until the server has ended this lone node's connections, and with them its slot.
    pub(super) async fn release(&self, pool: &Pool) -> Result<()> {
        self.set_aside.lock().take();
        // A connection that waits for open transactions does not notice that its client has gone.
        let sql = "
            SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory' AND classid = $1 AND objid = $2
            UNION ALL SELECT true FROM pg_replication_slots WHERE starts_with(slot_name, $3)";
        let (prefix, give_up) = (self.temporary_prefix(), Instant::now() + PATIENCE);
        let params =
            [(&TAG_LOCKS as _, Type::OID), (&self.tag as _, Type::OID), (&prefix as _, Type::TEXT)];
        while !pool.inspect(sql, &params).await?.is_empty() && Instant::now() < give_up {
            sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    }
}

impl Slot {
    async fn find(pool: &Pool, name: &str) -> Result<Option<Self>> {
        let rows = pool.inspect(SLOT, &[(&name, Type::TEXT), (&TAG_LOCKS, Type::OID)]).await?;
        Ok(rows.first().map(|row| Self {
            in_our_database: row.get(0),
            confirmed: row.get::<_, Option<PgLsn>>(1).map(u64::from),
            lost: row.get(2),
            reader: row.get(3),
            readers_tag: row.get(4),
        }))
    }

    /// A follower stores its position before it tells the server. So a slot that is ahead of the
    /// store has been read by someone else, or the store has lost data.
    fn is_behind(&self, stored: Option<u64>) -> bool {
        self.confirmed.zip(stored).is_some_and(|(confirmed, stored)| confirmed <= stored)
    }
}

fn in_use(slot: &str, reader: i32) -> String {
    format!("process {reader} is reading slot {slot}; two fleets on one database need two prefixes")
}

async fn create(wire: &mut Wire, name: String, life: &str) -> Result<Claim> {
    let create =
        format!("CREATE_REPLICATION_SLOT \"{name}\" {life} LOGICAL pgoutput NOEXPORT_SNAPSHOT");
    let made = wire.command(&create).await;
    let start =
        lsn(made.context("cannot create a slot, which waits for open transactions")?.get(1))?;
    Ok(Claim { name, start, resumed: false })
}

/// Ends the connection that reads the slot, which the server would otherwise keep for seconds.
async fn evict(pool: &Pool, slot: &str, reader: i32) -> Result<()> {
    let sql = "SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots
               WHERE slot_name = $1 AND active_pid = $2";
    let give_up = Instant::now() + PATIENCE;
    while !pool.inspect(sql, &[(&slot, Type::TEXT), (&reader, Type::INT4)]).await?.is_empty() {
        anyhow::ensure!(Instant::now() < give_up, in_use(slot, reader));
        sleep(Duration::from_millis(5)).await;
    }
    Ok(())
}

pub(super) fn lsn(text: Option<&String>) -> Result<u64> {
    let place = text.and_then(|text| text.parse::<PgLsn>().ok());
    Ok(place.context("the server gave no position")?.into())
}

/// Names the transaction that a new slot is waiting for.
pub(super) async fn holdup(pool: &Pool) -> Option<String> {
    let oldest = pool.inspect(OLDEST_TRANSACTION, &[]).await.ok()?.pop()?;
    Some(format!("a new slot must wait until {} has ended", oldest.get::<_, &str>(0)))
}

/// The slots of this database whose names a follower could have given them.
pub(super) async fn of_followers(pool: &Pool) -> Result<Vec<Other>> {
    let sql = "SELECT slot_name::text, temporary FROM pg_replication_slots
               WHERE database = current_database() AND plugin = 'pgoutput'
                 AND (starts_with(slot_name, 'seawall_') OR strpos(slot_name, $1) > 0 OR length(slot_name) = 63)";
    let slots = pool.inspect(sql, &texts(&[spelled(&format!("_{}_", pool.database))])).await?;
    Ok(slots.iter().map(|row| Other { name: row.get(0), temporary: row.get(1) }).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fleets_names_never_change() {
        let names = |prefix| Slots::new(Some(prefix), "Shop", "db").kept_names();
        assert_eq!(names("shop-eu"), ["shop_eu_shop_db", "shop_eu_shop_db_54b7d6b2"]);
        assert_eq!(names("shop_eu"), ["shop_eu_shop_db", "shop_eu_shop_db_637407a4"]);
        assert_eq!(names(&"x".repeat(80)).map(|name| name.len()), [MAX_NAME; 2]);
    }
}
