//! The watched tables with their partitions and children, and the replica identity of each.
//!
//! Once a table is in a publication, PostgreSQL refuses its UPDATEs and DELETEs unless it can log
//! the old row's identity. So the identity decides whether publishing a table is safe.

use anyhow::Result;
use tokio_postgres::types::Type;

use crate::origin::postgres::Pool;
use crate::origin::table::{list, quote};
use crate::origin::watch::Watch;

/// Each of the tables in `$1` with its partitions and children. This takes no locks.
///
/// The hashes are stored in a follower's position, so their formulas must not change.
const FAMILY: &str = "
    WITH RECURSIVE family(watch, root, oid, parent) AS (
        SELECT n::int - 1, to_regclass(name)::oid, to_regclass(name)::oid, NULL::oid
        FROM unnest($1) WITH ORDINALITY t(name, n)
        UNION SELECT watch, root, inhrelid, inhparent FROM family JOIN pg_inherits ON inhparent = oid)
    SELECT f.watch, c.oid, c.oid::regclass::text,
           c.relkind = 'p' OR c.relkind = 'r' AND c.relpersistence = 'p',
           c.relkind = 'p', CASE WHEN c.relispartition THEN f.parent END,
           c.relkind <> 'p' AND c.relreplident = 'f',
           ARRAY(SELECT attname::text FROM pg_index JOIN pg_attribute ON attrelid = indrelid
                 WHERE indrelid = c.oid AND attnum = ANY (indkey[:indnkeyatts - 1]) AND indimmediate AND indisvalid
                   AND CASE WHEN c.relkind = 'p' OR c.relreplident = 'd' THEN indisprimary
                            WHEN c.relreplident = 'i' THEN indisreplident END),
           ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = c.oid AND attgenerated = 's' AND NOT attisdropped),
           ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = c.oid AND attgenerated = 'v' AND NOT attisdropped),
           (SELECT r.oid FROM pg_publication p JOIN pg_publication_rel r ON prpubid = p.oid
            WHERE pubname = 'seawall' AND prrelid = c.oid),
           pg_has_role(c.relowner, 'USAGE'),
           hashtextextended(concat_ws(' ', c.oid, c.relfilenode, c.relreplident, ARRAY(
               SELECT (attname, atttypid, atttypmod, ARRAY(
                   SELECT enumlabel FROM pg_enum WHERE enumtypid = atttypid ORDER BY oid))::text
               FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 ORDER BY attnum),
               (SELECT xmin FROM pg_publication WHERE pubname = 'seawall')), 0),
           coalesce(own.columns, '{}'), coalesce(own.written, '{}'), coalesce(own.lazy, false),
           hashtextextended(concat_ws(' ', c.oid, c.relfilenode), 0),
           hashtextextended(concat_ws(' ', c.oid, c.relreplident,
               (SELECT xmin FROM pg_publication WHERE pubname = 'seawall')), 0)
    FROM family f JOIN pg_class c USING (oid), LATERAL (
        SELECT array_agg(hashtextextended((c.oid, r.attnum, r.attname, a.atttypid, a.atttypmod, a.attcollation)::text, 0) ORDER BY r.attnum),
               array_agg(hashtextextended((c.oid, r.attnum, a.xmin)::text, 0) ORDER BY r.attnum), bool_or(a.atthasmissing)
        FROM pg_attribute r LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attname = r.attname
        WHERE r.attrelid = f.root AND r.attnum > 0) own(columns, written, lazy)";

/// For the table `$1`: the narrowest index that could be its identity and has the columns `$2`; the
/// columns of one that could be made; whether another publication has the table; and whether such
/// a one lists columns. `$3` says whether a stored generated column may be in the identity.
const CHOICES: &str = "
    WITH usable AS (
        SELECT attnum, attname::text FROM pg_attribute WHERE attrelid = $1 AND attnum > 0 AND attnotnull
           AND NOT attisdropped AND (attgenerated = '' OR attgenerated = 's' AND $3)),
    candidates AS (
        SELECT indexrelid, indnkeyatts, ARRAY(SELECT attname FROM usable WHERE attnum = ANY (indkey[:indnkeyatts - 1])) names
        FROM pg_index WHERE indrelid = $1 AND indisunique AND indimmediate AND indisvalid AND indpred IS NULL),
    others AS (
        SELECT to_jsonb(r) ->> 'prattrs' IS NOT NULL AS narrowed
        FROM pg_publication p LEFT JOIN pg_publication_rel r ON prpubid = p.oid
        WHERE pubname <> 'seawall' AND (pubupdate OR pubdelete)
          AND (puballtables OR prrelid = $1 OR prrelid IN (SELECT relid FROM pg_partition_ancestors($1))))
    SELECT (SELECT quote_ident(relname) FROM candidates JOIN pg_class ON oid = indexrelid
            WHERE cardinality(names) = indnkeyatts AND names @> $2 ORDER BY indnkeyatts, relname LIMIT 1),
           (SELECT names FROM candidates WHERE cardinality(names) = indnkeyatts
               AND $2 <@ ARRAY(SELECT attname FROM usable) ORDER BY indnkeyatts LIMIT 1),
           EXISTS (SELECT FROM others), EXISTS (SELECT FROM others WHERE narrowed)";

/// The first version that refuses to update a published table whose identity has a generated
/// column, unless that column is published.
pub(super) const GENERATED_COLUMNS_COUNT: i32 = 180_000;

/// A watched table, or one of its partitions or children.
pub(super) struct Member {
    pub(super) watch: usize,
    pub(super) oid: u32,
    pub(super) name: String,
    pub(super) logged: bool,
    /// It has no rows of its own. Publishing it publishes its partitions, even those to come.
    pub(super) partitioned: bool,
    /// The member that it is a partition of.
    pub(super) parent: Option<u32>,
    /// For a partitioned table, that which a new partition will have: the primary key.
    pub(super) identity: Identity,
    stored_generated: Vec<String>,
    virtual_generated: Vec<String>,
    /// The number of its own entry in the publication, if it has one.
    pub(super) entry: Option<u32>,
    pub(super) owned: bool,
    /// One hash of most of what follows, for a position of version 1.
    pub(super) shape: i64,
    /// For each column of the watched table, in order: a hash of its name and type in this member,
    /// and one of the transaction that last wrote its row in the catalog.
    pub(super) columns: Vec<i64>,
    pub(super) written: Vec<i64>,
    /// One of those columns has a default that is not yet in the rows.
    pub(super) lazy: bool,
    pub(super) file: i64,
    /// Changes with its identity and with the publication's options, which may have left changes out
    /// for a while.
    pub(super) membership: i64,
}

/// The columns whose old values are logged.
#[derive(PartialEq)]
pub(super) enum Identity {
    Full,
    Columns(Vec<String>),
}

/// How publishing a table would make its updates fail.
#[derive(PartialEq)]
pub(super) enum Harm<'a> {
    NoIdentity,
    /// A virtual column cannot be published, so it must not be in the identity.
    Virtual(&'a str),
    /// Once the server is upgraded to 18. No earlier version can publish the generated column.
    AfterUpgrade(&'a str),
}

pub(super) async fn find(pool: &Pool, watches: &[Watch]) -> Result<Vec<Member>> {
    named(pool, watches.iter().map(|watch| watch.table.quoted.as_str()).collect()).await
}

/// A member's `watch` is the place of its table in `names`.
pub(super) async fn named(pool: &Pool, names: Vec<&str>) -> Result<Vec<Member>> {
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let member = |row: &tokio_postgres::Row| Member {
        watch: row.get::<_, i32>(0) as usize,
        oid: row.get(1),
        name: row.get(2),
        logged: row.get(3),
        partitioned: row.get(4),
        parent: row.get(5),
        identity: if row.get(6) { Identity::Full } else { Identity::Columns(row.get(7)) },
        stored_generated: row.get(8),
        virtual_generated: row.get(9),
        entry: row.get(10),
        owned: row.get(11),
        shape: row.get(12),
        columns: row.get(13),
        written: row.get(14),
        lazy: row.get(15),
        file: row.get(16),
        membership: row.get(17),
    };
    Ok(pool.inspect(FAMILY, &[(&names, Type::TEXT_ARRAY)]).await?.iter().map(member).collect())
}

impl Member {
    pub(super) fn identifies_by(&self, column: &str) -> bool {
        match &self.identity {
            Identity::Full => true,
            Identity::Columns(columns) => columns.iter().any(|name| name == column),
        }
    }

    /// A stored generated column of its identity.
    pub(super) fn generated_identity(&self) -> Option<&str> {
        self.stored_generated.iter().map(String::as_str).find(|name| self.identifies_by(name))
    }

    pub(super) fn harm(&self, version: i32) -> Option<Harm<'_>> {
        if self.identity == Identity::Columns(Vec::new()) {
            return Some(Harm::NoIdentity);
        }
        match self.virtual_generated.iter().find(|name| self.identifies_by(name)) {
            Some(name) => Some(Harm::Virtual(name)),
            None if version >= GENERATED_COLUMNS_COUNT => None,
            None => self.generated_identity().map(Harm::AfterUpgrade),
        }
    }

    /// The statements that would give it a safe identity with these columns, if there are any.
    pub(super) async fn cure(
        &self,
        pool: &Pool,
        version: i32,
        key: &[&str],
    ) -> Result<Option<String>> {
        let (name, publishes_generated) = (&self.name, version >= GENERATED_COLUMNS_COUNT);
        let params: [(&(dyn tokio_postgres::types::ToSql + Sync), _); 3] =
            [(&self.oid, Type::OID), (&key, Type::TEXT_ARRAY), (&publishes_generated, Type::BOOL)];
        let found = pool.inspect_one(CHOICES, &params).await?;
        let (index, unique): (Option<&str>, Option<Vec<&str>>) = (found.get(0), found.get(1));
        let (shared, narrowed): (bool, bool) = (found.get(2), found.get(3));
        // Another publication's subscribers rely on the identity that the table has.
        let may_narrow = !shared || self.harm(version) == Some(Harm::NoIdentity);
        let full_is_safe = !narrowed
            && self.virtual_generated.is_empty()
            && (self.stored_generated.is_empty() || publishes_generated && !shared);
        let alter = format!("ALTER TABLE {name} REPLICA IDENTITY");
        Ok(match (index.filter(|_| may_narrow), unique.filter(|_| may_narrow)) {
            (Some(index), _) => Some(format!("{alter} USING INDEX {index}")),
            _ if full_is_safe => Some(format!("{alter} FULL")),
            (None, Some(unique)) => {
                let columns = key.iter().chain(unique.iter().filter(|it| !key.contains(it)));
                let columns = list(columns, ", ", |_, column| quote(column));
                let index = format!("identity_{}", self.oid);
                Some(format!(
                    "CREATE UNIQUE INDEX CONCURRENTLY {index} ON {name} ({columns}), and then \
                     {alter} USING INDEX {index}"
                ))
            }
            (None, None) => None,
        })
    }
}
