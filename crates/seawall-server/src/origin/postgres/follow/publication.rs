//! Keeps in the publication the watched tables that are safe to publish, and no others.
//!
//! There is one publication in a database, which every node and fleet adds its tables to. A table
//! in it that has no usable replica identity makes the application's own UPDATEs fail, so such a
//! table is never added, and is taken out as soon as it is found.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use tokio_postgres::types::Type;

use super::family::{self, GENERATED_COLUMNS_COUNT, Identity, Member};
use super::verdict::{Verdict, harmed_strays, judge};
use super::{Publisher, slot};
use crate::origin::postgres::Pool;
use crate::origin::table::{list, quote};
use crate::origin::watch::Watch;

pub(super) const NAME: &str = "seawall";

const PUBLICATION: &str = "
    SELECT p.oid, puballtables,
           pubinsert AND pubupdate AND pubdelete AND pubtruncate AND NOT pubviaroot
           AND NOT EXISTS (SELECT FROM pg_publication_rel r WHERE prpubid = p.oid
                           AND coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') <> ''),
           coalesce(to_jsonb(p) ->> 'pubgencols' = 's', false),
           pg_has_role(pubowner, 'USAGE'), has_database_privilege(current_database(), 'CREATE'),
           ARRAY(SELECT prrelid::regclass::text FROM pg_publication_rel WHERE prpubid = p.oid)
    FROM (SELECT) one LEFT JOIN pg_publication p ON pubname = 'seawall'";

/// The publication's tables, with whether the user owns each, and whether a follower holds it or a
/// table that it is part of.
const ENTRIES: &str = "
    SELECT c.oid, c.oid::regclass::text, pg_has_role(relowner, 'USAGE'),
           EXISTS (WITH RECURSIVE above(oid) AS (
                       SELECT c.oid UNION SELECT inhparent FROM above JOIN pg_inherits ON inhrelid = oid)
                   SELECT FROM pg_locks l JOIN above ON objid = above.oid JOIN pg_database d ON d.oid = l.database
                   WHERE locktype = 'advisory' AND classid = $1 AND datname = current_database())
    FROM pg_publication p JOIN pg_publication_rel ON prpubid = p.oid JOIN pg_class c ON c.oid = prrelid
    WHERE pubname = 'seawall'";

struct Publication {
    /// `None` if there is none yet.
    oid: Option<u32>,
    all_tables: bool,
    /// It leaves out no kind of change, no row and no column.
    whole: bool,
    has_generated_columns: bool,
    owned: bool,
    may_create: bool,
    tables: Vec<String>,
}

/// How the publication must change for the watched tables, and what stands in the way.
pub(super) struct Plan {
    pub(super) family: Vec<Member>,
    publication: Publication,
    /// The members to add, by their place in `family`.
    additions: Vec<usize>,
    /// The statements that keep the application's own from failing, if the user may run them.
    mends: Vec<String>,
    /// The statement that makes the publication or adds to it, if the user may run it.
    growth: Option<String>,
    /// Each keeps a table's changes from being seen, and names its cure.
    pub(super) faults: Vec<String>,
    /// The same, for a table that has a generated column in the way, or no cure.
    pub(super) refusals: Vec<String>,
    pub(super) notes: Vec<String>,
    /// The watches that the faults and refusals are about.
    pub(super) blind: BTreeSet<usize>,
}

impl Publication {
    async fn find(pool: &Pool) -> Result<Self> {
        let row = pool.inspect_one(PUBLICATION, &[]).await?;
        let flag = |index, default| row.get::<_, Option<bool>>(index).unwrap_or(default);
        Ok(Self {
            oid: row.get(0),
            all_tables: flag(1, false),
            whole: flag(2, true),
            has_generated_columns: row.get(3),
            owned: flag(4, false),
            may_create: row.get(5),
            tables: row.get(6),
        })
    }
}

impl Plan {
    pub(super) async fn new(publisher: &Publisher, watches: &[Watch]) -> Result<Self> {
        let (pool, version) = (&*publisher.pool, publisher.version);
        let (family, publication) =
            (family::find(pool, watches).await?, Publication::find(pool).await?);
        let Verdict { faults, refusals, notes, blind, additions, removals } =
            judge(&family, watches, pool, version, publication.all_tables).await?;
        let (mends, growth) = (Vec::new(), None);
        let mut plan =
            Self { family, publication, additions, mends, growth, faults, refusals, notes, blind };
        let watched: BTreeSet<_> = plan.family.iter().map(|member| &member.name).collect();
        let strays = plan.publication.tables.iter().filter(|name| !watched.contains(name));
        let strays = family::named(pool, strays.map(String::as_str).collect()).await?;
        plan.write_statements(&removals, &strays, version);
        if plan.publication.oid.is_some() && !plan.publication.owned && !plan.publication.all_tables
        {
            plan.notes.push(format!(
                "publication {NAME} is another user's, so Seawall cannot take out a table that a \
                 migration leaves with no replica identity, and its updates would fail until \
                 someone does; as a superuser, run ALTER PUBLICATION {NAME} OWNER TO {}",
                quote(&publisher.user)
            ));
        }
        Ok(plan)
    }

    fn write_statements(&mut self, removals: &[usize], strays: &[Member], version: i32) {
        let Self { family, publication, additions, .. } = &*self;
        let tables =
            |places: &[usize]| list(places, ", ", |_, at| format!("ONLY {}", family[*at].name));
        // With `FULL`, a generated column that is added later is in the identity at once.
        let needs_generated = version >= GENERATED_COLUMNS_COUNT
            && family
                .iter()
                .chain(strays)
                .any(|it| it.identity == Identity::Full || it.generated_identity().is_some());
        let option = "(publish_generated_columns = stored)";
        let (mut mends, mut growth) = (Vec::new(), None);
        if publication.oid.is_none() {
            let tables = if additions.is_empty() {
                String::new()
            } else {
                format!(" FOR TABLE {}", tables(additions))
            };
            let with = if version >= GENERATED_COLUMNS_COUNT {
                format!(" WITH {option}")
            } else {
                String::new()
            };
            growth = Some(format!("CREATE PUBLICATION {NAME}{tables}{with}"));
        } else {
            let alter = format!("ALTER PUBLICATION {NAME}");
            if needs_generated && !publication.has_generated_columns {
                mends.push(format!("{alter} SET {option}"));
            }
            let mut harmed = harmed_strays(strays, version);
            harmed.extend(removals.iter().map(|at| family[*at].name.as_str()));
            if !harmed.is_empty() {
                let harmed = list(harmed, ", ", |_, name| format!("ONLY {name}"));
                mends.push(format!("{alter} DROP TABLE {harmed}"));
            }
            if !additions.is_empty() {
                growth = Some(format!("{alter} ADD TABLE {}", tables(additions)));
            }
        }
        let may_change =
            if publication.oid.is_some() { publication.owned } else { publication.may_create };
        let may_grow = may_change && additions.iter().all(|at| family[*at].owned);
        if may_change {
            self.mends = std::mem::take(&mut mends);
        }
        self.growth = growth.take_if(|_| may_grow);
        let forbidden: Vec<_> = mends.into_iter().chain(growth).collect();
        if !forbidden.is_empty() {
            let statements = forbidden.join("; ");
            self.faults.push(format!(
                "the user may not change the publication; as the tables' owner, run {statements}"
            ));
            self.blind.extend(self.additions.drain(..).map(|at| self.family[at].watch));
        }
        if !self.publication.whole {
            self.faults.push(Self::narrowed());
        }
    }

    fn narrowed() -> String {
        format!("the publication leaves changes out; run DROP PUBLICATION {NAME}")
    }

    /// Whether carrying it out publishes something new, which an open slot would have missed.
    pub(super) fn publishes_more(&self) -> bool {
        self.growth.is_some()
    }

    /// As [`publishes_more`](Self::publishes_more), of one watch.
    pub(super) fn publishes(&self, watch: usize) -> bool {
        let is_added =
            |member: &Member| self.additions.iter().any(|at| self.family[*at].oid == member.oid);
        self.publishes_more() && self.family.iter().any(|it| it.watch == watch && is_added(it))
    }

    pub(super) fn has_publication(&self) -> bool {
        self.publication.oid.is_some()
    }

    /// The number of the publication or of its newest entry for the watch, whichever came last.
    pub(super) fn newest_entry(&self, watch: usize) -> u32 {
        let entries = self.family.iter().filter(|member| member.watch == watch);
        entries.filter_map(|member| member.entry).chain(self.publication.oid).max().unwrap_or(0)
    }

    /// Why the log does not show every change of the watched tables.
    pub(super) fn blind_spot(&self) -> Option<String> {
        let causes: Vec<_> = self.faults.iter().chain(&self.refusals).map(String::as_str).collect();
        (!causes.is_empty()).then(|| causes[..causes.len().min(3)].join("; "))
    }

    /// Makes the publication harmless. This is a transaction of its own, so that a table which
    /// cannot be added does not hold it back.
    pub(super) async fn mend(&self, pool: &Pool) -> Result<()> {
        if self.mends.is_empty() {
            return Ok(());
        }
        run(pool, &self.mends.join("; ")).await
    }

    /// Changes the publication as far as the user may. Fails if it cannot be read at all.
    pub(super) async fn carry_out(&self, publisher: &Publisher) -> Result<()> {
        self.mend(&publisher.pool).await?;
        ensure!(self.publication.whole, Self::narrowed());
        let Some(growth) = &self.growth else {
            ensure!(self.publication.oid.is_some(), self.faults.join("; "));
            return Ok(());
        };
        publisher.added.lock().extend(self.additions.iter().map(|at| self.family[*at].oid));
        run(&publisher.pool, growth).await
    }
}

/// While a statement waited for a lock, the application's own migrations would queue behind it.
async fn run(pool: &Pool, statements: &str) -> Result<()> {
    let ran = pool.script(&format!("SET LOCAL lock_timeout = '2s'; {statements}")).await;
    ran.map(drop).with_context(|| format!("cannot run {statements}"))
}

/// Drops the publication unless a follower could be reading it, and says what was done.
pub(super) async fn remove(pool: &Pool) -> Result<String> {
    let others = slot::of_followers(pool).await?;
    if !others.is_empty() {
        let names = list(&others, ", ", |_, slot| slot.name.clone());
        return Ok(format!("publication {NAME} is left for the slots {names}"));
    }
    let sql = format!("DROP PUBLICATION IF EXISTS {NAME}");
    pool.script(&sql)
        .await
        .with_context(|| format!("the publication is left; as its owner, run {sql}"))?;
    Ok(format!("publication {NAME} is gone"))
}

/// Takes out of the publication what only this node, which ran alone and has stopped, was using.
/// What the user could not publish again was made for it by someone else, and stays.
pub(super) async fn leave(publisher: &Publisher) -> Result<()> {
    let (pool, added) = (&*publisher.pool, publisher.added.lock().clone());
    let publication = Publication::find(pool).await?;
    if publication.oid.is_none() || publication.all_tables {
        return Ok(());
    }
    ensure!(
        publication.owned,
        "publication {NAME} is another user's and stays; while it does, its tables must keep a \
         replica identity"
    );
    let slots = slot::of_followers(pool).await?;
    let entries = pool.inspect(ENTRIES, &[(&slot::TABLE_LOCKS, Type::OID)]).await?;
    // A fleet whose nodes are all stopped holds no table, and still needs its own.
    let has_fleet = slots.iter().any(|slot| !slot.temporary);
    let unused: Vec<_> = entries
        .iter()
        .filter(|entry| entry.get(2) && !entry.get::<_, bool>(3))
        .filter(|entry| !has_fleet || added.contains(&entry.get(0)))
        .collect();
    if slots.is_empty() && unused.len() == entries.len() && publication.may_create {
        return run(pool, &format!("DROP PUBLICATION IF EXISTS {NAME}")).await;
    }
    if unused.is_empty() {
        return Ok(());
    }
    let tables = list(unused, ", ", |_, entry| format!("ONLY {}", entry.get::<_, &str>(1)));
    run(pool, &format!("ALTER PUBLICATION {NAME} DROP TABLE {tables}")).await
}
