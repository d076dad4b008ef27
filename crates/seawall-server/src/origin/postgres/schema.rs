//! Finds a table's columns, types and primary key.

use anyhow::{Result, anyhow};
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::Pool;
use crate::collation::{Collation, Known};
use crate::key::KeyType;
use crate::origin::table::{Column, Handling, Table, find};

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

/// Follows a type `t` down through domains, as the table `base` with its type modifier.
const BASE_TYPE: &str = "
    LATERAL (WITH RECURSIVE under(oid, modifier, depth) AS (
                 SELECT t.oid, t.modifier, 0
                 UNION ALL SELECT typbasetype, greatest(modifier, typtypmod), depth + 1
                 FROM under JOIN pg_type USING (oid) WHERE typtype = 'd')
             SELECT b.*, modifier FROM under JOIN pg_type b USING (oid)
             ORDER BY depth DESC LIMIT 1) base";

/// The name by which [`key_type`] knows the type `base`.
const KIND: &str = "
    CASE WHEN base.typtype = 'e' THEN 'text'
         WHEN base.typname = 'numeric' AND base.modifier > 0 AND (base.modifier - 4) & 2047 = 0
              THEN CASE WHEN (base.modifier - 4) >> 16 < 19 THEN 'int8' ELSE 'wide integer' END
         ELSE base.typname::text END";

fn columns_query() -> String {
    format!(
        "SELECT a.attname::text,
                format_type(a.atttypid, a.atttypmod),
                CASE WHEN NOT coalesce(o.collisdeterministic, true) THEN 'collated' ELSE {KIND} END,
                a.attgenerated <> '' OR a.attidentity = 'a',
                array_position(k.conkey, a.attnum),
                CASE WHEN base.typname = 'citext' AND has_schema_privilege(base.typnamespace, 'USAGE')
                     THEN base.typnamespace::regnamespace::text END,
                base.typname IN ('hstore', '_hstore'),
                CASE WHEN o.collname <> 'default' THEN coalesce(o.collctype IN ('C', 'POSIX'), false) END
         FROM pg_attribute a
         CROSS JOIN LATERAL (SELECT a.atttypid, a.atttypmod) t(oid, modifier) CROSS JOIN {BASE_TYPE}
         LEFT JOIN pg_collation o ON o.oid = a.attcollation
         LEFT JOIN pg_constraint k ON k.conrelid = a.attrelid AND k.contype = 'p'
         WHERE a.attrelid = $1 AND a.attnum > 0 AND NOT a.attisdropped
         ORDER BY a.attnum"
    )
}

/// Each table and column whose collation takes different spellings for equal.
pub(super) const LOOSE_COLUMNS: &str = "
    SELECT c.relname::text, a.attname::text
    FROM pg_collation o JOIN pg_attribute a ON a.attcollation = o.oid
    JOIN pg_class c ON c.oid = a.attrelid
    WHERE NOT o.collisdeterministic AND NOT a.attisdropped";

pub(crate) async fn tables(pool: &std::sync::Arc<Pool>) -> Result<Vec<Table>> {
    let mut tables = Vec::new();
    for relation in pool.inspect(RELATIONS, &[]).await? {
        tables.push(describe(pool, &relation).await?);
    }
    Ok(tables)
}

pub(crate) async fn table(pool: &Pool, wanted: &str) -> Result<Table> {
    let relations = pool.inspect(RELATIONS, &[]).await?;
    let qualified = find(&relations, wanted, |relation| relation.get(2));
    let relation = qualified.or_else(|_| find(&relations, wanted, |relation| relation.get(1)));
    describe(pool, relation.map_err(|rest| anyhow!("there is no table {rest}"))?).await
}

async fn describe(pool: &Pool, relation: &Row) -> Result<Table> {
    let oid: u32 = relation.get(0);
    let rows = pool.inspect(&columns_query(), &[(&oid, Type::OID)]).await?;
    let columns = rows.iter().map(|row| {
        let (citext_schema, only_ascii_has_case): (_, Option<bool>) = (row.get(5), row.get(7));
        let handling = match citext_schema {
            Some(schema) => Handling::Citext(schema),
            None if row.get(6) => Handling::Hstore,
            None if only_ascii_has_case == Some(pool.nocase != KeyType::TextAsciiNocase) => {
                Handling::OtherCase
            }
            None => Handling::Plain,
        };
        Column {
            name: row.get(0),
            sql_type: row.get(1),
            key_type: key_type(pool, row.get(2)),
            generated: row.get(3),
            handling,
        }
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

/// The name of the type under each parameter of `sql`, as the server infers them.
pub(super) async fn parameter_types(pool: &Pool, sql: &str) -> Result<Vec<String>> {
    let types = |name: &str| {
        format!(
            "SELECT base.typname FROM pg_prepared_statements
             CROSS JOIN LATERAL (SELECT type::oid, -1, n FROM unnest(parameter_types) WITH ORDINALITY p(type, n)) t(oid, modifier, n)
             CROSS JOIN {BASE_TYPE} WHERE name = '{name}' ORDER BY n"
        )
    };
    while_prepared(pool, sql, types).await
}

/// Prepares `sql`, and gives the one column of a query that is made from the statement's name. SQL's
/// PREPARE is the one way that leaves no statement behind a pooler.
pub(super) async fn while_prepared(
    pool: &Pool,
    sql: &str,
    query: impl FnOnce(&str) -> String,
) -> Result<Vec<String>> {
    let name = format!("seawall_{:016x}", fastrand::u64(..));
    let script = format!("PREPARE {name} AS {sql}\n; {}; DEALLOCATE {name}", query(&name));
    let answers = pool.script(&script).await?.into_iter();
    let names = answers.filter_map(|answer| match answer {
        tokio_postgres::SimpleQueryMessage::Row(row) => row.get(0).map(str::to_owned),
        _ => None,
    });
    Ok(names.collect())
}

/// Learns what the database's `lower` does, by which `citext` compares. Turkish lowers I to ı, and
/// ICU lowers a Σ at the end of a word to ς.
pub(super) async fn case_folding(pool: &Pool) -> Result<KeyType> {
    // Asked by code point, which a database of any encoding can parse.
    let sql = "SELECT lower(chr(201)) = chr(233), current_setting('server_encoding') = 'UTF8'";
    let found = pool.inspect_one(sql, &[]).await?;
    match (found.get(0), found.get(1)) {
        (false, _) => return Ok(KeyType::TextAsciiNocase),
        (true, false) => return Ok(KeyType::TextNocase),
        (true, true) => {}
    }
    let capitals: Vec<char> = ('A'..'\u{20000}').filter(|it| it.to_lowercase().ne([*it])).collect();
    let asked: Vec<String> = capitals.iter().map(char::to_string).chain(["ΑΣ".into()]).collect();
    let sql = "SELECT lower(word) FROM unnest($1) WITH ORDINALITY w(word, n) ORDER BY n";
    let rows = pool.inspect(sql, &[(&asked, Type::TEXT_ARRAY)]).await?;
    let mut lowered: Vec<String> = rows.iter().map(|row| row.get(0)).collect();
    let final_sigma = lowered.pop().filter(|word| word.ends_with('ς'));
    let folds = capitals.into_iter().zip(lowered).chain(final_sigma.map(|_| ('ς', "σ".into())));
    // Once for each origin, and for as long as the process runs.
    Ok(KeyType::Collated(Known::new(Collation::from_folds("nocase", folds))))
}

pub(super) fn key_type(pool: &Pool, type_name: &str) -> Option<KeyType> {
    Some(match type_name {
        "int2" | "int4" | "int8" => KeyType::Int,
        "wide integer" => KeyType::WideInt,
        "uuid" => KeyType::Uuid,
        // Seawall cannot fold by a collation that is not deterministic, so it matches exactly.
        "text" | "varchar" | "collated" => KeyType::Text,
        "bpchar" => KeyType::TextPadded,
        "citext" => pool.nocase,
        "date" => KeyType::Date,
        _ => return None,
    })
}
