//! Tries at start-up what a cache will ask of the database, and names what the user lacks.

use anyhow::{Context, Result, ensure};

use super::custom::nulls;
use super::pool::{Pool, texts};
use crate::origin::Findings;
use crate::origin::custom::mentions;
use crate::origin::table::Keyed;

/// What the user may do with the table `$1`. A sequence counts if it fills a column that a PUT can
/// leave out, and the numbers are the bits of `pg_relation_is_updatable`.
const PRIVILEGES: &str = "
    SELECT has_table_privilege(c.oid, 'SELECT') OR $3 AND has_any_column_privilege(c.oid, 'SELECT'),
           ARRAY(SELECT right_name FROM unnest('{INSERT,UPDATE,DELETE}'::text[]) right_name
                 WHERE NOT CASE right_name WHEN 'DELETE' THEN has_table_privilege(c.oid, right_name)
                                           ELSE has_any_column_privilege(c.oid, right_name) END),
           ARRAY(SELECT s.oid::regclass::text FROM pg_attrdef d
                 JOIN pg_attribute a ON a.attrelid = d.adrelid AND a.attnum = d.adnum
                 JOIN pg_depend ON classid = 'pg_attrdef'::regclass AND objid = d.oid
                 JOIN pg_class s ON refclassid = 'pg_class'::regclass AND refobjid = s.oid
                 WHERE d.adrelid = c.oid AND a.attname::text <> ALL ($2)
                   AND CASE WHEN s.relkind = 'S' THEN NOT has_sequence_privilege(s.oid, 'USAGE, UPDATE') END),
           pg_relation_is_updatable(c.oid, true) & (4 | 8 | 16) = (4 | 8 | 16),
           current_setting('transaction_read_only') = 'on',
           row_security_active(c.oid),
           c.relkind IN ('r', 'p'),
           quote_ident(current_user)
    FROM pg_class c WHERE c.oid = $1::regclass";

const SECURED: &str = "
    SELECT relname::text FROM pg_class WHERE relrowsecurity AND row_security_active(oid)";

pub(super) struct Access {
    pub(super) findings: Findings,
    /// Its rows can be locked, which those of some views cannot.
    pub(super) is_table: bool,
}

/// Fails if the cache could do nothing that is asked of it.
pub(super) async fn of_table(pool: &Pool, keyed: &Keyed, writable: bool) -> Result<Access> {
    let table = &keyed.table.quoted;
    let key: Vec<_> = keyed.columns.iter().map(|column| &column.name).collect();
    let mut params = texts(std::slice::from_ref(table));
    params.push((&key, tokio_postgres::types::Type::TEXT_ARRAY));
    let by_columns = !keyed.shape.has_all_columns();
    params.push((&by_columns, tokio_postgres::types::Type::BOOL));
    let found = pool.inspect_one(PRIVILEGES, &params).await;
    let found =
        found.with_context(|| format!("cannot use {table}, which needs USAGE on its schema"))?;
    let (missing, sequences, user): (Vec<&str>, Vec<&str>, &str) =
        (found.get(1), found.get(2), found.get(7));
    ensure!(
        found.get::<_, bool>(0),
        "the user may not read {table}; run GRANT SELECT ON {table} TO {user}, or name the \
         columns that it may read in `columns`"
    );
    let mut findings = Findings::default();
    if found.get(5) {
        findings.notes.push(row_security(&keyed.table.name));
    }
    if writable {
        let rights = missing.join(", ");
        let lacks =
            format!("the user may not write {table}; run GRANT {rights} ON {table} TO {user}");
        ensure!(missing.len() < 3, lacks);
        findings.faults.extend((!missing.is_empty()).then_some(lacks));
        findings.faults.extend(sequences.iter().map(|sequence| {
            format!("a new row needs a number; run GRANT USAGE ON SEQUENCE {sequence} TO {user}")
        }));
        if !found.get::<_, bool>(3) {
            findings.faults.push(format!("PostgreSQL cannot write to {table}; remove `writable`"));
        }
        if found.get(4) {
            findings.faults.push(
                "the server takes no writes from this user; use the primary's URL, or name every \
                 host with target_session_attrs=read-write"
                    .into(),
            );
        }
    }
    Ok(Access { findings, is_table: found.get(6) })
}

/// A note for each table that `sql` names, and whose rows a policy may hide from the user.
pub(super) async fn secured_tables(pool: &Pool, sql: &str) -> Result<Vec<String>> {
    let tables = pool.inspect(SECURED, &[]).await?;
    let named = tables.iter().map(|row| row.get::<_, &str>(0)).filter(|table| mentions(sql, table));
    Ok(named.map(row_security).collect())
}

fn row_security(table: &str) -> String {
    format!(
        "{table} has row security, so the rows that its policies hide from this user are absent, \
         and every reader of the cache gets the rest"
    )
}

/// Starts a query and reads no row, which finds what preparing it does not: a missing privilege on
/// what it reads or calls, or a materialized view that was never filled. Gives the fault.
pub(super) async fn trial(pool: &Pool, sql: &str, parameters: usize) -> Option<String> {
    let limited = format!("SELECT FROM ({sql}\n) trial LIMIT 0");
    let fault = pool.inspect(&limited, &nulls(parameters)).await.err()?.to_string();
    // The NULL that stands for the key is no fault of the query.
    (!fault.starts_with("domain ")).then_some(fault)
}
