//! Finds a table's columns, types and primary key.

use anyhow::{Result, anyhow};
use tokio_postgres::Row;

use super::Pool;
use crate::key::KeyType;
use crate::origin::table::{Column, Table, find};

/// A table goes by its bare name if the search path finds it so, and otherwise by `schema.name`.
const RELATIONS: &str = "
    SELECT c.oid,
           CASE WHEN pg_table_is_visible(c.oid) THEN c.relname::text
                ELSE n.nspname || '.' || c.relname END,
           n.nspname || '.' || c.relname,
           format('%I.%I', n.nspname, c.relname)
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f')
      AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'
    ORDER BY 2";

const COLUMNS: &str = "
    SELECT a.attname::text,
           format_type(a.atttypid, a.atttypmod),
           CASE WHEN NOT coalesce(o.collisdeterministic, true) THEN 'collated'
                WHEN b.typtype = 'e' THEN 'text'
                WHEN b.typname = 'numeric' AND a.atttypmod > 0
                     AND (a.atttypmod - 4) & 2047 = 0 THEN 'int8'
                ELSE b.typname::text END,
           a.attgenerated <> '' OR a.attidentity = 'a',
           array_position(k.conkey, a.attnum)
    FROM pg_attribute a
    JOIN pg_type t ON t.oid = a.atttypid
    JOIN pg_type b ON b.oid = coalesce(nullif(t.typbasetype, 0), t.oid)
    LEFT JOIN pg_collation o ON o.oid = a.attcollation
    LEFT JOIN pg_constraint k ON k.conrelid = a.attrelid AND k.contype = 'p'
    WHERE a.attrelid = $1 AND a.attnum > 0 AND NOT a.attisdropped
    ORDER BY a.attnum";

/// Each table and column whose collation takes different spellings for equal.
pub(super) const LOOSE_COLUMNS: &str = "
    SELECT c.relname::text, a.attname::text
    FROM pg_collation o JOIN pg_attribute a ON a.attcollation = o.oid
    JOIN pg_class c ON c.oid = a.attrelid
    WHERE NOT o.collisdeterministic AND NOT a.attisdropped";

pub(crate) async fn tables(pool: &std::sync::Arc<Pool>) -> Result<Vec<Table>> {
    let mut tables = Vec::new();
    for relation in pool.inspect(async |db| db.query(RELATIONS, &[]).await).await? {
        tables.push(describe(pool, &relation).await?);
    }
    Ok(tables)
}

pub(super) async fn table(pool: &Pool, wanted: &str) -> Result<Table> {
    let relations = pool.inspect(async |db| db.query(RELATIONS, &[]).await).await?;
    let qualified = find(&relations, wanted, |relation| relation.get(2));
    let relation = qualified.or_else(|_| find(&relations, wanted, |relation| relation.get(1)));
    describe(pool, relation.map_err(|rest| anyhow!("there is no table {rest}"))?).await
}

async fn describe(pool: &Pool, relation: &Row) -> Result<Table> {
    let oid: u32 = relation.get(0);
    let rows = pool.inspect(async |db| db.query(COLUMNS, &[&oid]).await).await?;
    let columns = rows.iter().map(|row| Column {
        name: row.get(0),
        sql_type: row.get(1),
        key_type: key_type(pool, row.get(2)),
        generated: row.get(3),
    });
    let placed = rows.iter().filter_map(|row| Some((row.get::<_, Option<i32>>(4)?, row.get(0))));
    let primary_key = placed.collect::<std::collections::BTreeMap<i32, String>>();
    Ok(Table {
        name: relation.get(1),
        quoted: relation.get(3),
        columns: columns.collect(),
        primary_key: primary_key.into_values().collect(),
        nocase: pool.nocase,
    })
}

pub(super) fn key_type(pool: &Pool, type_name: &str) -> Option<KeyType> {
    Some(match type_name {
        "int2" | "int4" | "int8" => KeyType::Int,
        "uuid" => KeyType::Uuid,
        // Seawall cannot fold by a collation that is not deterministic, so it matches exactly.
        "text" | "varchar" | "collated" => KeyType::Text,
        "bpchar" => KeyType::TextPadded,
        "citext" => pool.nocase,
        "date" => KeyType::Date,
        _ => return None,
    })
}
