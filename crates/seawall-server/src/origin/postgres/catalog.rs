//! What the catalog says about a table's constraints, and about what a query reads and gives.

use anyhow::Result;

use super::custom::nulls;
use super::pool::{Pool, texts};
use super::schema::while_prepared;
use crate::origin::table::{Constraints, ForeignKey, Table};

const UNIQUE: &str = "
    SELECT ARRAY(SELECT attname::text FROM unnest(indkey[:indnkeyatts - 1]) WITH ORDINALITY k(number, n)
                 JOIN pg_attribute ON attrelid = indrelid AND attnum = number ORDER BY n)
    FROM pg_index WHERE indrelid = $1::regclass AND indisunique AND indisvalid
      AND indpred IS NULL AND indexprs IS NULL ORDER BY indexrelid";

const FOREIGN: &str = "
    SELECT own.attname::text,
           CASE WHEN pg_table_is_visible(c.oid) THEN c.relname::text
                ELSE c.relnamespace::regnamespace || '.' || c.relname END,
           theirs.attname::text
    FROM pg_constraint k JOIN pg_class c ON c.oid = confrelid
    JOIN pg_attribute own ON own.attrelid = conrelid AND own.attnum = conkey[1]
    JOIN pg_attribute theirs ON theirs.attrelid = confrelid AND theirs.attnum = confkey[1]
    WHERE conrelid = $1::regclass AND contype = 'f' AND cardinality(conkey) = 1 AND conparentid = 0
    ORDER BY own.attnum";

/// Preparing a query locks each table that it reads, by a view or a row policy too, and no partition.
const LOCKED: &str = "
    SELECT n.nspname || '.' || c.relname
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.oid IN (SELECT relation FROM pg_locks WHERE pid = pg_backend_pid())
      AND c.relkind IN ('r', 'p') AND n.nspname !~ '^pg_' ORDER BY 1";

pub(crate) async fn constraints(pool: &Pool, table: &Table) -> Result<Constraints> {
    let name = texts(std::slice::from_ref(&table.quoted));
    let key = |row: &tokio_postgres::Row| ForeignKey {
        column: row.get(0),
        parent: row.get(1),
        parents_column: row.get(2),
    };
    Ok(Constraints {
        unique: pool.inspect(UNIQUE, &name).await?.iter().map(|row| row.get(0)).collect(),
        foreign: pool.inspect(FOREIGN, &name).await?.iter().map(key).collect(),
    })
}

pub(crate) async fn tables_read(pool: &Pool, sql: &str) -> Result<Vec<String>> {
    while_prepared(pool, sql, |_| LOCKED.into()).await
}

pub(crate) async fn fields(pool: &Pool, sql: &str, parameters: usize) -> Result<Vec<String>> {
    // The outer join gives one row of NULLs.
    let names = format!(
        "SELECT ARRAY(SELECT jsonb_object_keys(to_jsonb(r.*))) FROM (
             SELECT q.* FROM (SELECT) one LEFT JOIN (SELECT * FROM ({sql}\n) l LIMIT 0) q ON true) r"
    );
    Ok(pool.inspect_one(&names, &nulls(parameters)).await?.get(0))
}
