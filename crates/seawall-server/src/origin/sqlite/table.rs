//! A table's rows: loads, bounds and the list of keys.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rusqlite::{Connection, MAIN_DB};
use seawall::{KeyScan, MAX_BATCH_KEYS, Origin, OriginError, Written};

use super::json;
use super::pool::{Pool, failure};
use super::scan::Scan;
use super::schema::{holds_text, spelled};
use super::write::{self, Writer};
use crate::key::KeyType;
use crate::origin::Serving;
use crate::origin::batch::Bounds;
use crate::origin::table::{Column, Keyed, list, quote};
use crate::origin::watch::Neighbours;
use crate::origin::{Findings, Rows};
use crate::row::Row;

struct Source {
    pool: Arc<Pool>,
    scan: Arc<Scan>,
    table: Arc<Statements>,
    neighbours: Neighbours,
}

pub(super) struct Statements {
    pub(super) keyed: Keyed,
    bounds: Bounds,
    /// Takes a JSON array of keys, each an array of parts.
    select: String,
    /// The same, whatever `where` says of the rows.
    select_stored: String,
    /// Matches the key whose parts are the first parameters.
    pub(super) this_row: String,
}

pub(super) async fn rows(
    pool: &Arc<Pool>,
    keyed: Keyed,
    Serving { writable, bounds, neighbours }: Serving,
) -> Result<Rows> {
    let matching = |part: fn(usize) -> String| {
        list(keyed.parts(), " AND ", |i, (column, kind)| matches(column, kind, &part(i)))
    };
    let from = &keyed.table.quoted;
    let on = matching(|i| format!("(k.seawall_key ->> {i})"));
    let (columns, order) = (keyed.shape.select_list(quote), keyed.shape.order_by(quote));
    let [select, select_stored] = [&keyed.shown_rows(quote), from].map(|rows| {
        format!(
            "SELECT k.seawall_n, {columns} \
             FROM (SELECT key AS seawall_n, value AS seawall_key FROM json_each(?)) k \
             CROSS JOIN {rows} t ON {on} {order} LIMIT ?"
        )
    });
    let this_row = matching(|i| format!("?{}", i + 1));
    let listing =
        format!("SELECT {} FROM {from}", list(&keyed.columns, ", ", |_, c| quote(&c.name)));
    let (scan, spec, source) =
        (Scan::new(pool, &keyed.spec, &listing), keyed.spec.clone(), keyed.describe());
    let table = Arc::new(Statements { keyed, bounds, select, select_stored, this_row });
    let trial = table.clone();
    let tried = pool.inspect(move |db| {
        ensure!(
            !writable || !db.is_readonly(MAIN_DB)?,
            "the file is read-only, so it cannot be writable"
        );
        db.prepare(&trial.select)?;
        Ok(write::fault(db, &trial.keyed).filter(|_| writable))
    });
    let faults = Vec::from_iter(tried.await.with_context(|| format!("cannot use {source}"))?);
    let columns = table.keyed.table.layout();
    let rows = Rows::new(Source { pool: pool.clone(), scan, table, neighbours }, spec, source);
    Ok(Rows { findings: Findings { faults, ..Findings::default() }, columns, ..rows })
}

/// A condition that holds for exactly the rows whose column has the canonical spelling `text`,
/// and that an index on the column can answer.
pub(super) fn matches(column: &Column, kind: KeyType, text: &str) -> String {
    let name = format!("t.{}", quote(&column.name));
    let exactly = format!("{} = {text} COLLATE BINARY", spelled(&name));
    let as_uuid = || {
        let (bare, braced) =
            (format!("replace({text}, '-', '')"), format!("'{{' || {text} || '}}'"));
        let texts = list([text, &bare, &braced], ", ", |_, it| format!("{it}, upper({it})"));
        format!("{name} IN ({texts}, unhex({bare}))")
    };
    match kind {
        KeyType::Uuid => as_uuid(),
        KeyType::UuidOrText => {
            let is_uuid = format!(
                "{text} GLOB '????????-????-????-????-????????????' AND unhex({text}, '-') NOT NULL"
            );
            format!("{} AND ({is_uuid} OR {exactly})", as_uuid())
        }
        // The column's affinity turns the text into a number if it reads as one.
        KeyType::IntOrText => format!("{name} = {text} COLLATE BINARY"),
        KeyType::TextAsciiNocase => format!("{name} = {text} COLLATE NOCASE"),
        KeyType::Text if holds_text(column) => {
            format!("{name} IN ({text}, unhex({text})) AND {exactly}")
        }
        _ if holds_text(column) => format!("{name} = {text}"),
        // SQLite would take '007' and '7.0' for 7.
        KeyType::Text => format!("{name} IN ({text}, {text} + 0, unhex({text})) AND {exactly}"),
        _ => format!("{name} IN ({text}, {text} + 0) AND CAST({name} AS TEXT) = {text}"),
    }
}

impl Statements {
    /// The key's row, whatever `where` says of it.
    pub(super) fn stored(&self, db: &Connection, key: &String) -> Result<Option<Row>, OriginError> {
        Ok(self.select(db, &self.select_stored, std::slice::from_ref(key))?.pop().map(|(_, it)| it))
    }

    fn select(
        &self,
        db: &Connection,
        sql: &str,
        keys: &[String],
    ) -> Result<Vec<(String, Row)>, OriginError> {
        let parts: Vec<_> =
            keys.iter().map(|key| self.keyed.spec.parts(key)).collect::<Result<_, _>>()?;
        let mut statement = db.prepare_cached(sql).map_err(failure)?;
        let most = self.bounds.too_many_rows(keys.len()) as i64;
        let mut rows = statement.query((serde_json::to_string(&parts)?, most)).map_err(failure)?;
        let mut batch = self.bounds.batch(keys);
        while let Some(row) = rows.next().map_err(failure)? {
            let index: u32 = row.get(0)?;
            batch.add(keys[index as usize].clone(), json::encode(row, 1)?)?;
        }
        Ok(batch.finish())
    }
}

impl Origin<String, Row> for Source {
    async fn load(&self, key: &String) -> Result<Option<Row>, OriginError> {
        Ok(self.load_many(std::slice::from_ref(key)).await?.pop().map(|(_, row)| row))
    }

    async fn load_many(&self, keys: &[String]) -> Result<Vec<(String, Row)>, OriginError> {
        let (table, keys) = (self.table.clone(), keys.to_vec());
        self.pool.run(move |db, _| table.select(db, &table.select, &keys)).await
    }

    fn max_batch(&self) -> usize {
        MAX_BATCH_KEYS
    }

    fn keys(&self) -> Option<KeyScan<'_, String>> {
        (!self.table.keyed.shape.is_many()).then(|| self.scan.start())
    }

    async fn write(&self, key: &String, body: Option<Row>) -> Result<Written<Row>, OriginError> {
        let news = self.neighbours.news_of(&self.table.keyed);
        let (table, key, rows) = (self.table.clone(), key.clone(), news.rows());
        let write = self
            .pool
            .write(move |db, left| Writer::new(&table, key, rows)?.write(db, left, body.as_ref()));
        news.tell(write).await
    }
}
