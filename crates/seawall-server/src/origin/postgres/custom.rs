//! Rows from the user's own SQL.

use std::slice::from_ref;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::BytesMut;
use seawall::{KeyScan, Origin, OriginError};
use tokio_postgres::SimpleQueryMessage;
use tokio_postgres::types::{Format, IsNull, ToSql, Type, to_sql_checked};

use super::error::failure;
use super::pool::{Param, Pool};
use super::{access, scan, schema, table};
use crate::config::CacheConfig;
use crate::key::{KeySpec, KeyType};
use crate::origin::Serving;
use crate::origin::batch::Bounds;
use crate::origin::computed;
use crate::origin::custom::{
    compared, describe, ensure_width, mentions, parameter_spec, parameters,
};
use crate::origin::table::Column;
use crate::origin::{Findings, Rows};
use crate::row::Row;

struct Source {
    pool: Arc<Pool>,
    bounds: Bounds,
    spec: KeySpec,
    /// The name of each parameter's type.
    types: Vec<String>,
    select: String,
    select_keys: Option<String>,
}

pub(super) async fn rows(
    pool: &Arc<Pool>,
    load: &str,
    keys: Option<&str>,
    config: &CacheConfig,
    Serving { bounds, .. }: Serving,
) -> Result<Rows> {
    let most = bounds.too_many_rows(1);
    let select = format!("SELECT to_json(q.*)::text FROM ({load}\n) q LIMIT {most}");
    let types = schema::parameter_types(pool, &select).await.context("`load` is wrong")?;
    refuse_loose_comparison(pool, load).await?;
    let columns = types.iter().enumerate().map(|(i, sql_type)| Column {
        name: format!("${}", i + 1),
        sql_type: sql_type.clone(),
        key_type: schema::key_type(pool, sql_type),
        ..Column::default()
    });
    let spec = parameter_spec(config, &columns.collect::<Vec<_>>(), pool.nocase)?;
    let mut findings =
        Findings { faults: Vec::new(), notes: access::secured_tables(pool, load).await? };
    let fault = access::trial(pool, &select, types.len()).await;
    findings.faults.extend(fault.map(|fault| format!("`load` fails: {fault}")));
    if let Some(keys) = keys {
        findings.faults.extend(check_keys(pool, keys, types.len()).await?);
    }
    let select_keys = keys.map(|keys| scan::statement(&spec, keys));
    let source =
        Source { pool: pool.clone(), bounds, spec: spec.clone(), types, select, select_keys };
    Ok(Rows { findings, ..Rows::new(source, spec, describe(config)) })
}

pub(super) async fn keys_only(pool: &Arc<Pool>, keys: &str, config: &CacheConfig) -> Result<Rows> {
    let spec = computed::key_spec(config)?;
    let faults = Vec::from_iter(check_keys(pool, keys, spec.0.len()).await?);
    let state = (pool.clone(), spec.clone(), scan::statement(&spec, keys));
    let rows =
        Rows::computed_with_keys(spec, state, |(pool, spec, sql)| scan::start(pool, spec, sql));
    Ok(Rows { findings: Findings { faults, notes: Vec::new() }, ..rows })
}

/// Gives the fault of a query that is well formed, and fails when it is run.
async fn check_keys(pool: &Pool, keys: &str, parts: usize) -> Result<Option<String>> {
    schema::parameter_types(pool, &format!("{keys}\n")).await.context("`keys` is wrong")?;
    match width(pool, keys).await {
        Ok(width) => ensure_width(width, parts).map(|()| None),
        Err(fault) => Ok(Some(format!("`keys` fails: {fault}"))),
    }
}

/// How many columns a query selects. It is started, and no row is read.
async fn width(pool: &Pool, sql: &str) -> Result<usize> {
    match pool.script(&format!("SELECT * FROM ({sql}\n) k LIMIT 0")).await?.first() {
        Some(SimpleQueryMessage::RowDescription(columns)) => Ok(columns.len()),
        _ => Ok(0),
    }
}

/// Otherwise each spelling of a key would have an entry of its own, and pass or fail the gate.
async fn refuse_loose_comparison(pool: &Pool, load: &str) -> Result<()> {
    for row in pool.inspect(schema::LOOSE_COLUMNS, &[]).await? {
        let (table, column): (&str, &str) = (row.get(0), row.get(1));
        let mut words = load.match_indices('$').map(|(at, _)| compared(&load[..at]));
        let loose = mentions(load, table) && words.any(|word| word.eq_ignore_ascii_case(column));
        ensure!(
            !loose || mentions(load, "COLLATE \"C\""),
            "`load` compares {column} by a collation that is not deterministic; so that a row has \
             one key, also compare {column} COLLATE \"C\" with the parameter"
        );
    }
    Ok(())
}

impl Source {
    /// A number too large for its parameter names no row, but the server would call it an error.
    fn out_of_range(&self, parts: &[String]) -> bool {
        let numbers = parts.iter().zip(&self.types).zip(&self.spec.0);
        numbers.filter(|(_, kind)| **kind == KeyType::Int).any(|((part, sql_type), _)| {
            match &**sql_type {
                "int2" => part.parse::<i16>().is_err(),
                "int4" => part.parse::<i32>().is_err(),
                _ => false,
            }
        })
    }
}

impl Origin<String, Row> for Source {
    async fn load(&self, key: &String) -> Result<Option<Row>, OriginError> {
        let (parts, mut batch) = (parameters(&self.spec, key)?, self.bounds.batch(from_ref(key)));
        if self.out_of_range(&parts) {
            return Ok(batch.only());
        }
        let parts: Vec<_> = parts.into_iter().map(AsText).collect();
        let params: Vec<_> = parts.iter().map(|part| (part as _, Type::UNKNOWN)).collect();
        if self.bounds.max_rows.is_none() {
            return table::only(&self.pool.read(&self.select, &params, failure).await?);
        }
        let take =
            |row: tokio_postgres::Row| batch.add(key.clone(), Row::json(row.get::<_, &str>(0)));
        self.pool.read_each(&self.select, &params, take).await?;
        Ok(batch.only())
    }

    fn keys(&self) -> Option<KeyScan<'_, String>> {
        Some(scan::start(&self.pool, &self.spec, self.select_keys.as_ref()?))
    }
}

/// A NULL for each of a query's parameters, whatever its type.
pub(super) fn nulls(parameters: usize) -> Vec<Param<'static>> {
    vec![(&None::<AsText> as _, Type::UNKNOWN); parameters]
}

/// A parameter whose type the server infers, and which it parses.
#[derive(Debug)]
struct AsText(String);

impl ToSql for AsText {
    fn to_sql(
        &self,
        _: &Type,
        out: &mut BytesMut,
    ) -> Result<IsNull, Box<dyn std::error::Error + Send + Sync>> {
        out.extend_from_slice(self.0.as_bytes());
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}
