//! Rows from the user's own SQL.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rusqlite::{Connection, Statement};
use seawall::{KeyScan, Origin, OriginError};

use super::catalog::columns_read;
use super::pool::{Pool, failure};
use super::scan::Scan;
use super::{json, schema};
use crate::config::CacheConfig;
use crate::key::{KeySpec, KeyType};
use crate::origin::Rows;
use crate::origin::Serving;
use crate::origin::batch::Bounds;
use crate::origin::computed;
use crate::origin::custom::{
    compared, describe, ensure_width, is_count, parameter_spec, parameters,
};
use crate::origin::table::Column;
use crate::row::Row;

struct Source {
    pool: Arc<Pool>,
    bounds: Bounds,
    load: Arc<str>,
    spec: KeySpec,
    scan: Option<Arc<Scan>>,
}

pub(super) async fn rows(
    pool: &Arc<Pool>,
    load: &str,
    keys: Option<&str>,
    config: &CacheConfig,
    Serving { bounds, .. }: Serving,
) -> Result<Rows> {
    let sql = load.to_owned();
    let columns =
        pool.inspect(move |db| compared_columns(db, &sql)).await.context("`load` is wrong")?;
    let spec = parameter_spec(config, &columns, KeyType::TextAsciiNocase)?;
    if let Some(keys) = keys {
        check_keys(pool, keys, columns.len()).await?;
    }
    let scan = keys.map(|keys| Scan::new(pool, &spec, keys));
    let source = Source { pool: pool.clone(), bounds, load: load.into(), spec: spec.clone(), scan };
    Ok(Rows::new(source, spec, describe(config)))
}

pub(super) async fn keys_only(pool: &Arc<Pool>, keys: &str, config: &CacheConfig) -> Result<Rows> {
    let spec = computed::key_spec(config)?;
    check_keys(pool, keys, spec.0.len()).await?;
    let scan = Scan::new(pool, &spec, keys);
    Ok(Rows::computed_with_keys(spec, scan, |scan| scan.start()))
}

async fn check_keys(pool: &Arc<Pool>, keys: &str, parts: usize) -> Result<()> {
    let sql = keys.to_owned();
    let width = pool.inspect(move |db| Ok(db.prepare(&sql)?.column_count())).await;
    ensure_width(width.context("`keys` is wrong")?, parts)
}

/// Which part of the key a parameter takes. SQLite numbers `$2` by where it first appears.
fn part_of(statement: &Statement<'_>, parameter: usize) -> usize {
    let number = statement.parameter_name(parameter).and_then(|name| name[1..].parse().ok());
    number.filter(|number| (1..=statement.parameter_count()).contains(number)).unwrap_or(parameter)
        - 1
}

/// For each part of the key, the column that the query compares it with. SQLite does not type
/// parameters, so this goes by `column = $1`, among the tables that the query reads.
fn compared_columns(db: &mut Connection, sql: &str) -> Result<Vec<Column>> {
    let read = columns_read(db, sql)?;
    let statement = db.prepare(sql)?;
    ensure!(statement.readonly(), "it must only read");
    let mut columns = Vec::new();
    for parameter in 1..=statement.parameter_count() {
        let place = statement.parameter_name(parameter).unwrap_or("?");
        let nth = if place == "?" { parameter - 1 } else { 0 };
        let before = sql.match_indices(place).nth(nth).map_or("", |(at, _)| &sql[..at]);
        let word = compared(before);
        let named = read.iter().filter(|(_, column)| column.eq_ignore_ascii_case(word));
        let named = named
            .filter_map(|(table, name)| schema::table(db, table).ok()?.column(name).ok().cloned());
        let key_type =
            common_type(&named.collect::<Vec<_>>()).or(is_count(before).then_some(KeyType::Int));
        let column = Column {
            name: place.into(),
            sql_type: "unknown".into(),
            key_type,
            ..Column::default()
        };
        columns.push((part_of(&statement, parameter), column));
    }
    columns.sort_by_key(|(part, _)| *part);
    Ok(columns.into_iter().map(|(_, column)| column).collect())
}

/// The key type that fits all of these columns, if there is one. No parameter is bound as a blob.
fn common_type(columns: &[Column]) -> Option<KeyType> {
    let types = columns.iter().map(|it| it.key_type.filter(|_| !schema::holds_bytes(it)));
    let types: Vec<_> = types.collect::<Option<_>>()?;
    let widest = types.iter().find(|it| **it != it.declared()).or(types.first())?;
    types.iter().all(|other| other.declared() == widest.declared()).then_some(*widest)
}

impl Origin<String, Row> for Source {
    async fn load(&self, key: &String) -> Result<Option<Row>, OriginError> {
        let (sql, spec, parts) =
            (self.load.clone(), self.spec.clone(), parameters(&self.spec, key)?);
        let (mut batch, key) = (self.bounds.batch(std::slice::from_ref(key)), key.clone());
        let query = self.pool.run(move |db, _| {
            let mut statement = db.prepare_cached(&sql).map_err(failure)?;
            for parameter in 1..=parts.len() {
                let part = part_of(&statement, parameter);
                match parts[part].parse::<i64>().ok().filter(|_| spec.0[part].is_integer()) {
                    Some(integer) => statement.raw_bind_parameter(parameter, integer)?,
                    None => statement.raw_bind_parameter(parameter, &parts[part])?,
                }
            }
            let mut rows = statement.raw_query();
            while let Some(row) = rows.next().map_err(failure)? {
                batch.add(key.clone(), json::encode(row, 0)?)?;
            }
            Ok(batch.only())
        });
        query.await
    }

    fn keys(&self) -> Option<KeyScan<'_, String>> {
        self.scan.as_ref().map(Scan::start)
    }
}
