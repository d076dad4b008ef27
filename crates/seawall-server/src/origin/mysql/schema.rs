//! Finds a table's columns, types and primary key.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, anyhow};

use super::json::text;
use super::literal::{self, quote};
use super::{Pool, collation};
use crate::key::KeyType;
use crate::origin::table::{Column, Table, find};

/// A table's database and its name there.
pub(super) type Place = (String, String);

pub(crate) async fn tables(pool: &Arc<Pool>) -> Result<Vec<Table>> {
    let mut tables = Vec::new();
    for name in names(pool, &pool.database).await? {
        tables.push(describe(pool, &(pool.database.clone(), name)).await?);
    }
    Ok(tables)
}

pub(crate) async fn table(pool: &Pool, wanted: &str) -> Result<Table> {
    describe(pool, &locate(pool, wanted).await?).await
}

/// A table of another database is named `database.table`.
pub(super) async fn locate(pool: &Pool, wanted: &str) -> Result<Place> {
    let ours = names(pool, &pool.database).await?;
    let missing = match find(&ours, wanted, String::as_str) {
        Ok(name) => return Ok((pool.database.clone(), name.clone())),
        Err(rest) => anyhow!("there is no table that this user may read named {rest}"),
    };
    let Some((database, wanted)) = wanted.split_once('.') else { return Err(missing) };
    let theirs = names(pool, database).await?;
    Ok((database.into(), find(&theirs, wanted, String::as_str).or(Err(missing))?.clone()))
}

pub(super) async fn names(pool: &Pool, database: &str) -> Result<Vec<String>> {
    let sql = format!(
        "SELECT table_name FROM information_schema.tables WHERE table_schema = {} ORDER BY 1",
        literal::text(database)
    );
    Ok(pool.inspect(&sql).await?.iter().map(|row| text(row, 0).into()).collect())
}

/// The condition that picks a table out of `information_schema`.
fn this_table((database, name): &Place) -> String {
    format!("table_schema = {} AND table_name = {}", literal::text(database), literal::text(name))
}

/// The number in the table, from 1, of each column that the user may see.
pub(super) async fn ordinals(pool: &Pool, place: &Place) -> Result<Vec<usize>> {
    let this = this_table(place);
    let sql =
        format!("SELECT ordinal_position FROM information_schema.columns WHERE {this} ORDER BY 1");
    pool.inspect(&sql).await?.iter().map(|row| Ok(text(row, 0).parse()?)).collect()
}

pub(super) async fn describe(pool: &Pool, place: &Place) -> Result<Table> {
    let ((database, name), this) = (place, this_table(place));
    let quoted = format!("{}.{}", quote(database), quote(name));
    let definition = if pool.mariadb { definition(pool, &quoted).await } else { String::new() };
    let sql = format!(
        "SELECT column_name, column_type, collation_name, extra, numeric_precision, numeric_scale, \
         column_key \
         FROM information_schema.columns WHERE {this} ORDER BY ordinal_position"
    );
    let (mut columns, mut marked_primary) = (Vec::new(), Vec::new());
    for row in pool.inspect(&sql).await? {
        let [name, sql_type, collation, extra, digits, scale, key] =
            std::array::from_fn(|i| text(&row, i).into_owned());
        marked_primary.extend((key == "PRI").then(|| name.clone()));
        let generated = extra.contains("GENERATED") && !extra.contains("DEFAULT_GENERATED");
        let checked = [quote(&name), crate::origin::table::quote(&name)]
            .iter()
            .any(|name| definition.contains(&format!("CHECK (json_valid({name}))")));
        let (sql_type, key_type) = match &*collation {
            _ if checked => ("json".into(), None),
            "" | "binary" => {
                let key_type = key_type(&sql_type, digits.parse().ok().filter(|_| scale == "0"));
                (sql_type, key_type)
            }
            _ => {
                let key_type = collation::key_type(pool, &collation).await?;
                (format!("{sql_type} COLLATE {collation}"), Some(key_type))
            }
        };
        columns.push(Column { name, sql_type, key_type, generated, ..Column::default() });
    }
    let sql = format!(
        "SELECT column_name FROM information_schema.statistics \
         WHERE {this} AND index_name = 'PRIMARY' ORDER BY seq_in_index"
    );
    let mut primary_key =
        Vec::from_iter(pool.inspect(&sql).await?.iter().map(|row| text(row, 0).into()));
    // MariaDB shows no index to a user with grants on columns alone, nor the table's definition.
    if primary_key.is_empty() && pool.mariadb && definition.is_empty() {
        primary_key = marked_primary;
    }
    let name = if *database == pool.database { name.clone() } else { format!("{database}.{name}") };
    Ok(Table { name, quoted, columns, primary_key, nocase: KeyType::TextNocase })
}

/// Only here does a user who may only read see foreign keys, and the check that is MariaDB's JSON.
pub(super) async fn definition(pool: &Pool, quoted: &str) -> String {
    let shown = pool.inspect(&format!("SHOW CREATE TABLE {quoted}")).await.unwrap_or_default();
    shown.first().map(|row| text(row, 1).into()).unwrap_or_default()
}

/// The columns of each unique index of the table.
pub(super) async fn unique_indexes(pool: &Pool, quoted: &str) -> Result<Vec<Vec<String>>> {
    let mut indexes = BTreeMap::<String, Vec<String>>::new();
    for row in pool.inspect(&format!("SHOW INDEX FROM {quoted} WHERE Non_unique = 0")).await? {
        indexes.entry(text(&row, 2).into()).or_default().push(text(&row, 4).into());
    }
    Ok(indexes.into_values().collect())
}

/// `digits` is the precision of a number that has no fraction.
fn key_type(sql_type: &str, digits: Option<u32>) -> Option<KeyType> {
    Some(match sql_type.split(['(', ' ']).next()? {
        "bigint" if sql_type.contains("unsigned") => KeyType::Unsigned,
        "tinyint" | "smallint" | "mediumint" | "int" | "bigint" => KeyType::Int,
        "decimal" if digits? < 19 => KeyType::Int,
        "decimal" => KeyType::WideInt,
        "uuid" => KeyType::Uuid,
        "binary" if sql_type == "binary(16)" => KeyType::Uuid,
        "varbinary" => KeyType::Text,
        "date" => KeyType::MysqlDate,
        _ => return None,
    })
}
