//! Following PostgreSQL by logical decoding: what it needs of the database, and leaves in it.

mod barrier;
mod definitions;
mod family;
mod layout;
mod login;
mod message;
mod publication;
mod slot;
mod stream;
mod verdict;
mod widening;
mod wire;

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use seawall::Budget;

use self::definitions::Role;
use self::publication::Plan;
use self::slot::Slots;
use self::wire::Wire;
use super::Pool;
use super::pool::texts;
use crate::origin::custom::mentions;
use crate::origin::follow::ensure_same_rows;
use crate::origin::table::quote;
use crate::origin::watch::Watch;
use crate::origin::{Findings, Login};

const SERVER: &str = "
    SELECT current_setting('wal_level'), current_setting('synchronous_standby_names'),
           current_setting('application_name'), current_setting('max_slot_wal_keep_size', true),
           (SELECT count(*) FROM pg_replication_slots WHERE slot_name <> $1 AND slot_name <> $2)
               < current_setting('max_replication_slots')::int";

/// Tells one server from another, whatever address or pooler it is reached by.
const INSTANCE: &str = "SELECT extract(epoch FROM pg_postmaster_start_time())::text";

/// Managed services have no `ALTER SYSTEM`.
const MANAGED: &str = "on a managed service, set it in the parameter group or the database's flags";

pub(in crate::origin) struct Publisher {
    pool: Arc<Pool>,
    /// The caches' connections, unless those may lead to a replica.
    reads: Mutex<Option<Arc<Pool>>>,
    user: String,
    version: i32,
    slots: Slots,
    /// The role that the caches read as.
    reader: Role,
    /// The tables that this node has added to the publication.
    added: Mutex<Vec<u32>>,
}

impl Publisher {
    /// `fleet` is the prefix of the fleet's store, unless the node runs alone.
    pub(in crate::origin) async fn connect(
        login: Login<'_>,
        budget: &Budget,
        origin: &str,
        fleet: Option<&str>,
    ) -> Result<Self> {
        let pool = Pool::open(login, budget).await?;
        let sql = "SELECT session_user::text, current_setting('server_version_num')::int";
        let session = pool.inspect_one(sql, &[]).await?;
        Ok(Self {
            user: session.get(0),
            version: session.get(1),
            slots: Slots::new(fleet, &pool.database, origin),
            reader: Role::of(&pool).await?,
            added: Mutex::default(),
            reads: Mutex::default(),
            pool,
        })
    }

    /// Says which connections the caches read by. `lagging` allows those to lead to a replica.
    pub(in crate::origin) async fn for_reads_of(
        self,
        reads: &Arc<Pool>,
        lagging: bool,
    ) -> Result<Self> {
        let in_step = lagging || self.is_server_of(reads).await?;
        ensure_same_rows([&self.pool.database, &reads.database], in_step)?;
        let reader = Role::of(reads).await?;
        Ok(Self { reader, reads: (!lagging).then(|| reads.clone()).into(), ..self })
    }

    /// The caches have new connections to the same server.
    pub(in crate::origin) fn read_by(&self, reads: &Arc<Pool>) {
        self.reads.lock().iter_mut().for_each(|old| *old = reads.clone());
    }

    async fn is_server_of(&self, reads: &Pool) -> Result<bool> {
        let (ours, theirs) =
            (self.pool.inspect_one(INSTANCE, &[]).await?, reads.inspect_one(INSTANCE, &[]).await?);
        Ok(ours.get::<_, &str>(0) == theirs.get::<_, &str>(0))
    }

    pub(in crate::origin) async fn logs(&self, watch: &Watch) -> Result<bool> {
        let family = family::find(&self.pool, std::slice::from_ref(watch)).await?;
        Ok(family.iter().all(|member| member.logged))
    }

    /// Why these tables cannot be followed without harm to the application, if they cannot.
    pub(in crate::origin) async fn refusal(&self, watches: &[Watch]) -> Result<Option<String>> {
        Ok(Plan::new(self, watches).await?.refusals.into_iter().next())
    }

    /// Changes nothing in the database.
    pub(in crate::origin) async fn examine(&self, watches: &[Watch]) -> Result<Findings> {
        ensure!(self.version >= 130_000, "that needs PostgreSQL 13 or later");
        ensure!(
            !self.pool.inspect_one("SELECT pg_is_in_recovery()", &[]).await?.get::<_, bool>(0),
            "it is a standby; give the primary's URL as `follow_url`, and set `replica_lag`"
        );
        let server = self.pool.inspect_one(SERVER, &texts(&self.slots.kept_names())).await?;
        let Findings { mut faults, mut notes } = Findings::default();
        if server.get::<_, &str>(0) != "logical" {
            faults.push(
                "run ALTER SYSTEM SET wal_level = logical, and restart PostgreSQL; on RDS or Aurora, \
                 set rds.logical_replication = 1 in the parameter group and reboot; on another \
                 managed service, turn logical replication on in its settings"
                    .into(),
            );
        }
        // A commit would wait for Seawall, which waits for the commit.
        let (standbys, ours): (&str, &str) = (server.get(1), server.get(2));
        if standbys.contains('*') || mentions(standbys, ours) {
            faults.push(format!(
                "commits would wait for Seawall as a standby; run ALTER SYSTEM SET \
                 synchronous_standby_names with the real standbys' names in place of {standbys:?}; \
                 {MANAGED}"
            ));
        }
        if !server.get::<_, bool>(4) {
            faults.push(format!(
                "no slot is free; raise max_replication_slots with ALTER SYSTEM SET, and restart; \
                 {MANAGED}"
            ));
        }
        faults.extend(self.replication_fault().await);
        let plan = Plan::new(self, watches).await?;
        faults.extend(plan.faults.into_iter().chain(plan.refusals));
        notes.extend(plan.notes);
        if self.slots.is_kept() && server.get::<_, Option<&str>>(3) == Some("-1") {
            notes.push(format!(
                "slot {} keeps WAL without limit while no node runs; run ALTER SYSTEM SET \
                 max_slot_wal_keep_size = '10GB' ({MANAGED}), and `seawall unfollow` when you stop \
                 for good",
                self.slots.existing(&self.pool).await?
            ));
        }
        Ok(Findings { faults, notes })
    }

    /// Tries a replication connection. A pooler may refuse one, or take it for an ordinary one.
    async fn replication_fault(&self) -> Option<String> {
        let tried = async { self.wire().await?.command("IDENTIFY_SYSTEM").await };
        let fault = format!("{:#}", tried.await.err()?);
        let user = quote(&self.user);
        let cure = match () {
            _ if fault.contains("max_wal_senders") => format!("raise it, and restart; {MANAGED}"),
            _ if fault.contains("startup parameter") || fault.contains("IDENTIFY_SYSTEM") => {
                "a pooler cannot pass the log on, so set `follow_url` to the database's own address"
                    .into()
            }
            _ => format!(
                "if it lacks the privilege, run ALTER ROLE {user} REPLICATION, or on RDS or Aurora \
                 GRANT rds_replication TO {user}; if `url` is a pooler's, set `follow_url`"
            ),
        };
        Some(format!("{fault}; {cure}"))
    }

    /// Drops the fleet's slot, and the publication if no other follower could be reading it.
    pub(in crate::origin) async fn remove(&self) -> Result<String> {
        let slot = self.slots.existing(&self.pool).await?;
        let ours = "SELECT pg_drop_replication_slot(slot_name)::text FROM pg_replication_slots
                    WHERE slot_name = $1 AND database = current_database()";
        let dropped = self.pool.inspect(ours, &texts(&[&slot])).await;
        let dropped = dropped.context("cannot drop the slot; stop the nodes that follow first")?;
        let done = if dropped.is_empty() { "there is no" } else { "dropped" };
        let slot = format!("{done} slot {slot}");
        Ok(format!("{slot}; {}", publication::remove(&self.pool).await.context(slot.clone())?))
    }

    async fn wire(&self) -> Result<Wire> {
        login::connect(self.pool.address(), &self.user).await
    }
}
