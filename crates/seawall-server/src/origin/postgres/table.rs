//! A table's rows: loads, bounds and the list of keys.

use std::sync::Arc;

use anyhow::{Context, Result};
use seawall::{KeyScan, MAX_BATCH_KEYS, Origin, OriginError, Written};
use tokio_postgres::types::Type;

use super::error::failure;
use super::pool::{Pool, texts};
use super::write::Writer;
use super::{access, scan, schema};
use crate::key::KeyType;
use crate::origin::Serving;
use crate::origin::batch::Bounds;
use crate::origin::table::{Column, Handling, Keyed, list, quote};
use crate::origin::watch::Neighbours;
use crate::origin::{Rows, not_unique};
use crate::row::Row;

pub(super) struct Source {
    pub(super) pool: Arc<Pool>,
    pub(super) keyed: Keyed,
    /// Its rows can be locked, which those of some views cannot.
    pub(super) is_table: bool,
    /// Matches the key whose parts are the first parameters.
    pub(super) by_key: String,
    /// The key's row, whatever `where` says of it.
    pub(super) select_stored: String,
    select_one: String,
    /// Takes an array for each part of the key.
    select_many: String,
    select_keys: String,
    bounds: Bounds,
    neighbours: Neighbours,
}

pub(super) async fn rows(
    pool: &Arc<Pool>,
    keyed: Keyed,
    Serving { writable, bounds, neighbours }: Serving,
) -> Result<Rows> {
    let access::Access { mut findings, is_table } =
        access::of_table(pool, &keyed, writable).await?;
    let matching = |part: fn(usize) -> String| {
        list(keyed.parts(), " AND ", |i, (column, kind)| matches(column, kind, &part(i)))
    };
    let from = keyed.table.quoted.clone();
    let arrays = list(&keyed.columns, ", ", |i, _| format!("${}::text[]", i + 1));
    let names = list(&keyed.columns, ", ", |i, _| format!("seawall_{i}"));
    let (shown, columns) = (keyed.shown_rows(quote), keyed.shape.select_list(quote));
    let json = match keyed.shape.has_all_columns() {
        true => "to_json(t.*)::text".into(),
        false => format!("(SELECT to_json(r.*)::text FROM (SELECT {columns}) r)"),
    };
    let listed = list(&keyed.columns, ", ", |_, column| match column.key_type {
        // These print as their text does, and the cast would slow a scan by half.
        Some(KeyType::Int | KeyType::Uuid) => quote(&column.name),
        _ => format!("{}::text", quote(&column.name)),
    });
    let by_key = matching(|i| format!("${}::text", i + 1));
    let source = Source {
        pool: pool.clone(),
        is_table,
        select_stored: format!("SELECT {json} FROM {from} t WHERE {by_key} LIMIT 2"),
        select_one: format!("SELECT {json} FROM {shown} t WHERE {by_key} LIMIT 2"),
        select_many: format!(
            "SELECT {json}, k.seawall_n FROM unnest({arrays}) WITH ORDINALITY k({names}, seawall_n) \
             JOIN {shown} t ON {} {}",
            matching(|i| format!("k.seawall_{i}")),
            keyed.shape.order_by(quote)
        ),
        select_keys: format!("SELECT {listed} FROM {from}"),
        by_key,
        bounds,
        neighbours,
        keyed,
    };
    let (spec, described) = (source.keyed.spec.clone(), source.keyed.describe());
    let prepared = schema::parameter_types(pool, &source.select_many).await;
    prepared.with_context(|| format!("cannot use {described}"))?;
    let order = source.keyed.shape.order_by(quote);
    let trial = format!("SELECT {columns}, {listed} FROM {shown} t {order}");
    let fault = access::trial(pool, &trial, 0).await;
    findings.faults.extend(fault.map(|fault| format!("cannot read {from}: {fault}")));
    Ok(Rows {
        findings,
        columns: source.keyed.table.layout(),
        ..Rows::new(source, spec, described)
    })
}

/// A condition that holds for exactly the rows whose column has the canonical spelling `text`.
/// The door has checked the spelling, so no cast can fail, and none can cut the key short.
pub(super) fn matches(column: &Column, kind: KeyType, text: &str) -> String {
    let name = format!("t.{}", quote(&column.name));
    match (kind, column.key_type == Some(kind)) {
        (KeyType::Int, true) => format!("{name} = {text}::int8"),
        (KeyType::WideInt, true) => format!("{name} = {text}::numeric"),
        (KeyType::Uuid, true) => format!("{name} = {text}::uuid"),
        (KeyType::Date, true) => format!("{name} = {text}::date"),
        (KeyType::TextPadded, true) => format!("{name} = {text}::bpchar"),
        // Where a sigma is lowered by its place in the word, the database is left to lower it.
        (KeyType::Collated(folding), _) if folding.fold("ς") == "σ" => {
            let placed = format!("lower(translate({text}, 'σ', 'Σ'))");
            format!("({} OR {})", in_any_case(column, text), in_any_case(column, &placed))
        }
        (KeyType::TextNocase | KeyType::TextAsciiNocase | KeyType::Collated(_), _) => {
            in_any_case(column, text)
        }
        (KeyType::Uuid, false) => format!("{name}::text IN ({text}, upper({text}))"),
        // A collation that is not deterministic takes other spellings for equal.
        _ if column.key_type.is_none_or(|own| own == KeyType::Text) => {
            format!("{name}::text = {text} AND {name}::text COLLATE \"C\" = {text}")
        }
        _ => format!("{name}::text = {text}"),
    }
}

fn in_any_case(column: &Column, lowered: &str) -> String {
    let name = format!("t.{}", quote(&column.name));
    match &column.handling {
        Handling::Citext(schema) => {
            format!("{name} OPERATOR({schema}.=) {lowered}::{schema}.citext")
        }
        Handling::OtherCase => format!("lower({name}::text COLLATE \"default\") = {lowered}"),
        _ => format!("lower({name}::text) = {lowered}"),
    }
}

/// The one row, if there is one, that a query for one key selects as JSON.
pub(super) fn only(rows: &[tokio_postgres::Row]) -> Result<Option<Row>, OriginError> {
    match rows {
        [] => Ok(None),
        [row] => Ok(Some(Row::json(row.get::<_, &str>(0)))),
        _ => Err(not_unique()),
    }
}

impl Origin<String, Row> for Source {
    async fn load(&self, key: &String) -> Result<Option<Row>, OriginError> {
        if self.keyed.shape.is_many() {
            return Ok(self.load_many(std::slice::from_ref(key)).await?.pop().map(|(_, it)| it));
        }
        let parts = self.keyed.spec.parts(key)?;
        only(&self.pool.read(&self.select_one, &texts(&parts), failure).await?)
    }

    async fn load_many(&self, keys: &[String]) -> Result<Vec<(String, Row)>, OriginError> {
        let mut arrays = vec![Vec::new(); self.keyed.columns.len()];
        for key in keys {
            arrays
                .iter_mut()
                .zip(self.keyed.spec.parts(key)?)
                .for_each(|(array, part)| array.push(part));
        }
        let params: Vec<_> = arrays.iter().map(|array| (array as _, Type::TEXT_ARRAY)).collect();
        let mut batch = self.bounds.batch(keys);
        let take = |row: tokio_postgres::Row| {
            let key = keys[row.get::<_, i64>(1) as usize - 1].clone();
            batch.add(key, Row::json(row.get::<_, &str>(0)))
        };
        let sql = format!("{} LIMIT {}", self.select_many, self.bounds.too_many_rows(keys.len()));
        self.pool.read_each(&sql, &params, take).await?;
        Ok(batch.finish())
    }

    fn max_batch(&self) -> usize {
        MAX_BATCH_KEYS
    }

    fn keys(&self) -> Option<KeyScan<'_, String>> {
        let scan = || scan::start(&self.pool, &self.keyed.spec, &self.select_keys);
        (!self.keyed.shape.is_many()).then(scan)
    }

    async fn estimate_keys(&self) -> Result<Option<u64>, OriginError> {
        let sql = "SELECT reltuples::int8 FROM pg_class WHERE oid = $1::text::regclass";
        let rows = self.pool.read(sql, &[(&self.keyed.table.quoted, Type::TEXT)], failure).await?;
        Ok(rows.first().and_then(|row| row.get::<_, i64>(0).try_into().ok()))
    }

    async fn write(&self, key: &String, body: Option<Row>) -> Result<Written<Row>, OriginError> {
        let news = self.neighbours.news_of(&self.keyed);
        news.tell(Writer::new(self, key, news.rows())?.write(body.as_ref())).await
    }
}
