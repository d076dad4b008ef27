//! Following PostgreSQL by logical decoding: what it needs of the database, and leaves in it.

mod message;
mod stream;
mod wire;

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use seawall::Budget;
use tokio_postgres::Config;
use tokio_postgres_rustls::MakeRustlsConnect;

use self::wire::Wire;
use super::{Pool, schema};
use crate::origin::follow::{Findings, Watch};
use crate::origin::table::{Table, list, quote};

/// One for each database, which every node and fleet adds its tables to.
const PUBLICATION: &str = "seawall";

/// Each of the tables in `$1` with its partitions and children. This takes no locks.
const FAMILY: &str = "
    WITH RECURSIVE family(watch, oid, root) AS (
        SELECT n::int - 1, to_regclass(name)::oid, true FROM unnest($1::text[]) WITH ORDINALITY t(name, n)
        UNION SELECT watch, inhrelid, false FROM family JOIN pg_inherits ON inhparent = oid)
    SELECT f.watch, c.oid, c.oid::regclass::text,
           c.relkind = 'p' OR c.relkind = 'r' AND c.relpersistence = 'p',
           c.relkind = 'p' OR c.relreplident = 'f',
           ARRAY(SELECT attname::text FROM pg_index JOIN pg_attribute ON attrelid = indrelid
                 WHERE indrelid = c.oid AND attnum = ANY (indkey[:indnkeyatts - 1]) AND indimmediate
                   AND CASE c.relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END),
           c.relispartition AND NOT f.root OR EXISTS (
               SELECT FROM pg_publication p WHERE pubname = 'seawall' AND (puballtables OR EXISTS (
                   SELECT FROM pg_publication_rel WHERE prpubid = p.oid AND prrelid = c.oid))),
           pg_has_role(c.relowner, 'USAGE'),
           hashtextextended(concat_ws(' ', c.oid, c.relfilenode, c.relreplident, ARRAY(
               SELECT (attname, atttypid, atttypmod, ARRAY(
                   SELECT enumlabel FROM pg_enum WHERE enumtypid = atttypid ORDER BY oid))::text
               FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 ORDER BY attnum),
               (SELECT xmin FROM pg_publication WHERE pubname = 'seawall')), 0)
    FROM family f JOIN pg_class c USING (oid)";

const SERVER: &str = "
    SELECT current_setting('server_version_num')::int, pg_is_in_recovery(),
           current_setting('wal_level'), current_setting('synchronous_standby_names'),
           current_setting('application_name'), current_setting('max_slot_wal_keep_size', true),
           (SELECT count(*) FROM pg_replication_slots WHERE slot_name <> $1)
               < current_setting('max_replication_slots')::int,
           has_database_privilege(current_database(), 'CREATE')";

/// Whether the publication leaves nothing out, and whether the user may add to it.
const PUBLISHED: &str = "
    SELECT pubinsert AND pubupdate AND pubdelete AND pubtruncate AND NOT pubviaroot
           AND NOT EXISTS (SELECT FROM pg_publication_rel r WHERE prpubid = p.oid
                           AND coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') <> ''),
           pg_has_role(pubowner, 'USAGE')
    FROM pg_publication p WHERE pubname = 'seawall'";

pub(in crate::origin) struct Publisher {
    pool: Arc<Pool>,
    config: Box<Config>,
    tls: MakeRustlsConnect,
    user: String,
    /// A node that runs alone has none: it takes one that goes with its connection.
    slot: Option<String>,
}

/// A watched table, or one of its partitions or children.
struct Member {
    watch: usize,
    oid: u32,
    name: String,
    logged: bool,
    /// The columns whose old values are logged. `None` is all of them.
    identity: Option<Vec<String>>,
    published: bool,
    owned: bool,
    /// Changes with whatever changes its rows and is not logged as rows, and with the
    /// publication's options, which may have left changes out for a while.
    shape: i64,
}

impl Publisher {
    /// `prefix` is that of the fleet's store.
    pub(in crate::origin) async fn connect(
        url: &str,
        budget: &Budget,
        origin: &str,
        prefix: Option<&str>,
    ) -> Result<Self> {
        let (pool, (config, tls)) = (Pool::open(url, budget).await?, super::url::parse(url)?);
        let user =
            pool.inspect(async |db| db.query_one("SELECT session_user::text", &[]).await).await?;
        let slot = prefix.map(|prefix| {
            let name = format!("{prefix}_{}_{origin}", pool.database).to_ascii_lowercase();
            name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).take(63).collect()
        });
        Ok(Self { pool, config: Box::new(config), tls, user: user.get(0), slot })
    }

    pub(in crate::origin) async fn table(&self, name: &str) -> Result<Table> {
        schema::table(&self.pool, name).await
    }

    pub(in crate::origin) async fn logs(&self, watch: &Watch) -> Result<bool> {
        Ok(self.family(std::slice::from_ref(watch)).await?.iter().all(|member| member.logged))
    }

    /// Changes nothing in the database.
    pub(in crate::origin) async fn examine(&self, watches: &[Watch]) -> Result<Findings> {
        let slot = self.slot.clone().unwrap_or_default();
        let server = self.pool.inspect(async |db| db.query_one(SERVER, &[&slot]).await).await?;
        ensure!(server.get::<_, i32>(0) >= 130_000, "that needs PostgreSQL 13 or later");
        ensure!(
            !server.get::<_, bool>(1),
            "it is a standby; use the primary's URL, or invalidate and set `replica_lag`"
        );
        let Findings { mut faults, mut notes } = Findings::default();
        if server.get::<_, &str>(2) != "logical" {
            faults.push("run ALTER SYSTEM SET wal_level = logical, and restart PostgreSQL".into());
        }
        // A commit would wait for Seawall, which waits for the commit.
        let (standbys, ours): (&str, &str) = (server.get(3), server.get(4));
        if standbys.contains('*') || crate::origin::custom::mentions(standbys, ours) {
            faults.push(format!(
                "commits would wait for Seawall as a standby; run ALTER SYSTEM SET \
                 synchronous_standby_names with the real standbys' names in place of {standbys:?}"
            ));
        }
        if !server.get::<_, bool>(6) {
            faults.push(
                "no slot is free; raise max_replication_slots with ALTER SYSTEM SET, and restart"
                    .into(),
            );
        }
        if let Err(fault) = self.wire().await {
            let cure = format!("run ALTER ROLE {} REPLICATION", quote(&self.user));
            faults.push(format!("{fault:#}; if it lacks the privilege, {cure}"));
        }
        faults.extend(self.publishing(watches, server.get(7)).await?.err().into_iter().flatten());
        if self.slot.is_some() && server.get::<_, Option<&str>>(5) == Some("-1") {
            notes.push(format!(
                "slot {slot} keeps WAL without limit while no node runs; run ALTER SYSTEM SET \
                 max_slot_wal_keep_size = '10GB', and `seawall unfollow` when you stop for good"
            ));
        }
        Ok(Findings { faults, notes })
    }

    /// The statement, if one is needed, that publishes the tables; or why that must not be done.
    async fn publishing(
        &self,
        watches: &[Watch],
        may_create: bool,
    ) -> Result<Result<Option<String>, Vec<String>>> {
        let family = self.family(watches).await?;
        let mut faults = Vec::new();
        for (index, watch) in watches.iter().enumerate() {
            let mut members = family.iter().filter(|member| member.watch == index).peekable();
            if members.peek().is_none() {
                faults.push(format!("there is no table {}", watch.table.name));
            }
            faults.extend(members.filter_map(|member| member.fault(watch)));
        }
        let mut missing: Vec<_> = family.iter().filter(|member| !member.published).collect();
        missing.sort_by_key(|member| member.oid);
        missing.dedup_by_key(|member| member.oid);
        let tables = list(&missing, ", ", |_, member| format!("ONLY {}", member.name));
        let existing = self.pool.inspect(async |db| db.query_opt(PUBLISHED, &[]).await).await?;
        let (allowed, statement) = match &existing {
            Some(row) => {
                (row.get(1), format!("ALTER PUBLICATION {PUBLICATION} ADD TABLE {tables}"))
            }
            None => (may_create, format!("CREATE PUBLICATION {PUBLICATION} FOR TABLE {tables}")),
        };
        if existing.is_some_and(|row| !row.get::<_, bool>(0)) {
            faults.push(format!(
                "the publication leaves changes out; run DROP PUBLICATION {PUBLICATION}"
            ));
        }
        if missing.iter().any(|member| !allowed || !member.owned) {
            faults.push(format!(
                "the user may not publish the tables; as their owner, run {statement}"
            ));
        }
        Ok(if faults.is_empty() { Ok(missing.first().map(|_| statement)) } else { Err(faults) })
    }

    async fn publishes_all(&self) -> Result<bool> {
        let ask = self
            .pool
            .inspect(async |db| db.query_opt(&db.prepare_cached(PUBLISHED).await?, &[]).await);
        Ok(ask.await?.is_some_and(|row| row.get(0)))
    }

    /// Publishes the tables, and says whether any was not published before.
    async fn publish(&self, watches: &[Watch]) -> Result<bool> {
        let statement = self.publishing(watches, true).await?;
        let statement = statement.map_err(|faults| anyhow::anyhow!(faults.join("; ")))?;
        let Some(statement) = statement else { return Ok(false) };
        // While it waited for a lock, the application's own migrations would queue behind it.
        let sql = format!("SET LOCAL lock_timeout = '2s'; {statement}");
        let run = self.pool.inspect(async |db| db.batch_execute(&sql).await).await;
        run.with_context(|| format!("cannot run {statement}")).map(|()| true)
    }

    /// Drops the slot, and the publication if no other slot could be reading it.
    pub(in crate::origin) async fn remove(&self) -> Result<String> {
        let slot = self.slot.as_deref().unwrap_or_default();
        let ours = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots
                    WHERE slot_name = $1 AND database = current_database()";
        let dropped = self.pool.inspect(async |db| db.execute(ours, &[&slot]).await).await;
        let dropped = dropped.context("cannot drop the slot; stop the nodes that follow first")?;
        let done = format!("{} slot {slot}", if dropped > 0 { "dropped" } else { "there is no" });
        let others = "SELECT string_agg(slot_name, ', ') FROM pg_replication_slots
                      WHERE database = current_database() AND plugin = 'pgoutput'";
        let others = self.pool.inspect(async |db| db.query_one(others, &[]).await).await?;
        if let Some(others) = others.get::<_, Option<&str>>(0) {
            return Ok(format!("{done}; publication {PUBLICATION} is left for the slots {others}"));
        }
        let sql = format!("DROP PUBLICATION IF EXISTS {PUBLICATION}");
        Ok(match self.pool.inspect(async |db| db.batch_execute(&sql).await).await {
            Ok(()) => format!("{done}; publication {PUBLICATION} is gone"),
            Err(error) => format!("{done}; as its owner, run {sql} ({error})"),
        })
    }

    async fn wire(&self) -> Result<Wire> {
        Wire::connect(&self.config, &self.tls, &self.user).await
    }

    async fn family(&self, watches: &[Watch]) -> Result<Vec<Member>> {
        let names: Vec<_> = watches.iter().map(|watch| watch.table.quoted.clone()).collect();
        let rows = self
            .pool
            .inspect(async |db| db.query(&db.prepare_cached(FAMILY).await?, &[&names]).await);
        let member = |row: &tokio_postgres::Row| Member {
            watch: row.get::<_, i32>(0) as usize,
            oid: row.get(1),
            name: row.get(2),
            logged: row.get(3),
            identity: (!row.get::<_, bool>(4)).then(|| row.get(5)),
            published: row.get(6),
            owned: row.get(7),
            shape: row.get(8),
        };
        Ok(rows.await?.iter().map(member).collect())
    }
}

impl Member {
    fn fault(&self, watch: &Watch) -> Option<String> {
        let name = &self.name;
        if !self.logged {
            return Some(format!("{name} is not logged; run ALTER TABLE {name} SET LOGGED"));
        }
        let identity = self.identity.as_ref()?;
        let why = match watch.key.iter().find(|column| !identity.contains(&column.name)) {
            _ if identity.is_empty() => {
                "no replica identity, so publishing it would make its updates fail".into()
            }
            Some(column) => {
                format!("a replica identity without {}, so old keys are not logged", column.name)
            }
            None => return None,
        };
        Some(format!("{name} has {why}; run ALTER TABLE {name} REPLICA IDENTITY FULL"))
    }
}
