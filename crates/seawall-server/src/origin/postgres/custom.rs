//! Rows from the user's own SQL.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::BytesMut;
use seawall::{KeyScan, Origin, OriginError};
use tokio_postgres::types::{Format, IsNull, Kind, ToSql, Type, to_sql_checked};

use super::pool::{Pool, failure};
use super::{scan, schema, table};
use crate::config::CacheConfig;
use crate::key::{KeySpec, KeyType};
use crate::origin::Rows;
use crate::origin::custom::{compared, mentions, parameter_spec};
use crate::origin::table::Column;
use crate::row::Row;

struct Source {
    pool: Arc<Pool>,
    spec: KeySpec,
    types: Vec<Type>,
    select: String,
    select_keys: Option<String>,
}

pub(super) async fn rows(
    pool: &Arc<Pool>,
    name: &str,
    load: &str,
    keys: Option<&str>,
    config: &CacheConfig,
) -> Result<Rows> {
    let select = format!("SELECT to_json(q.*)::text FROM ({load}\n) q LIMIT 2");
    let statement =
        pool.inspect(async |db| db.prepare(&select).await).await.context("`load` is wrong")?;
    let types: Vec<Type> = statement.params().iter().map(base_type).collect();
    ensure!(!types.is_empty(), "`load` has no parameter; compare the key with $1");
    refuse_loose_comparison(pool, load).await?;
    let column = |(i, sql_type): (usize, &Type)| Column {
        name: format!("${}", i + 1),
        sql_type: sql_type.name().into(),
        key_type: schema::key_type(pool, sql_type.name()),
        generated: false,
    };
    let spec = parameter_spec(
        config,
        &types.iter().enumerate().map(column).collect::<Vec<_>>(),
        pool.nocase,
    )?;
    if let Some(keys) = keys {
        let listed =
            pool.inspect(async |db| db.prepare(keys).await).await.context("`keys` is wrong")?;
        let (width, parts) = (listed.columns().len(), types.len());
        ensure!(width == parts, "`keys` selects {width} columns, and the key has {parts}");
    }
    let select_keys = keys.map(|keys| scan::statement(&spec, keys));
    let source = Source { pool: pool.clone(), spec: spec.clone(), types, select, select_keys };
    Ok(Rows::new(name, source, spec, "custom SQL".into()))
}

/// Otherwise each spelling of a key would have an entry of its own, and pass or fail the gate.
async fn refuse_loose_comparison(pool: &Pool, load: &str) -> Result<()> {
    for row in pool.inspect(async |db| db.query(schema::LOOSE_COLUMNS, &[]).await).await? {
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

fn base_type(sql_type: &Type) -> Type {
    match sql_type.kind() {
        Kind::Domain(inner) => base_type(inner),
        _ => sql_type.clone(),
    }
}

impl Source {
    /// A number too large for its parameter names no row, but the server would call it an error.
    fn out_of_range(&self, parts: &[String]) -> bool {
        let numbers = parts.iter().zip(&self.types).zip(&self.spec.0);
        numbers.filter(|(_, kind)| **kind == KeyType::Int).any(|((part, sql_type), _)| {
            match *sql_type {
                Type::INT2 => part.parse::<i16>().is_err(),
                Type::INT4 => part.parse::<i32>().is_err(),
                _ => false,
            }
        })
    }
}

impl Origin<String, Row> for Source {
    async fn load(&self, key: &String) -> Result<Option<Row>, OriginError> {
        let parts = self.spec.parts(key)?;
        if self.out_of_range(&parts) {
            return Ok(None);
        }
        let parts: Vec<_> = parts.into_iter().map(AsText).collect();
        let query = self.pool.run(async |db| {
            let statement = db.prepare_cached(&self.select).await.map_err(failure)?;
            db.query(&statement, &table::bind(&parts)).await.map_err(failure)
        });
        table::only(&query.await?)
    }

    fn keys(&self) -> Option<KeyScan<'_, String>> {
        Some(scan::start(&self.pool, &self.spec, self.select_keys.as_ref()?))
    }
}

/// A parameter of any type, for the server to parse.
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
