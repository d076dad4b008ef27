//! A table's rows: loads, batches and write-through.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rusqlite::types::Value;
use rusqlite::{Connection, MAIN_DB, TransactionBehavior, params_from_iter};
use seawall::{KeyScan, MAX_BATCH_KEYS, Origin, OriginError, WriteOutcome, Written};
use tokio_util::sync::CancellationToken;

use super::json;
use super::pool::{Pool, failure};
use super::scan::Scan;
use super::schema::holds_text;
use crate::key::KeyType;
use crate::origin::table::{Column, Keyed, list, quote, vanished, written};
use crate::origin::{NOT_UNIQUE, Rows};
use crate::row::Row;

struct Source {
    pool: Arc<Pool>,
    scan: Arc<Scan>,
    table: Arc<Statements>,
}

struct Statements {
    keyed: Keyed,
    /// Takes a JSON array of keys, each an array of parts.
    select: String,
    /// Matches the key whose parts are the first parameters.
    this_row: String,
}

struct Changed {
    rows: usize,
    /// The key had a row before.
    existed: bool,
}

pub(super) async fn rows(
    pool: &Arc<Pool>,
    name: &str,
    keyed: Keyed,
    writable: bool,
) -> Result<Rows> {
    let matching = |part: fn(usize) -> String| {
        list(keyed.parts(), " AND ", |i, (column, kind)| matches(column, kind, &part(i)))
    };
    let from = &keyed.table.quoted;
    let on = matching(|i| format!("(k.value ->> {i})"));
    let select = format!("SELECT k.key, t.* FROM json_each(?) k CROSS JOIN {from} t ON {on}");
    let this_row = matching(|i| format!("?{}", i + 1));
    let listing =
        format!("SELECT {} FROM {from}", list(&keyed.columns, ", ", |_, c| quote(&c.name)));
    let (scan, spec, source) =
        (Scan::new(pool, &keyed.spec, &listing), keyed.spec.clone(), keyed.describe());
    let trial = select.clone();
    let tried = pool.inspect(move |db| {
        ensure!(
            !writable || !db.is_readonly(MAIN_DB)?,
            "the file is read-only, so it cannot be writable"
        );
        Ok(db.prepare(&trial).map(drop)?)
    });
    tried.await.with_context(|| format!("cannot use {source}"))?;
    let table = Arc::new(Statements { keyed, select, this_row });
    Ok(Rows::new(name, Source { pool: pool.clone(), scan, table }, spec, source))
}

/// A condition that holds for exactly the rows whose column has the canonical spelling `text`,
/// and that an index on the column can answer.
pub(super) fn matches(column: &Column, kind: KeyType, text: &str) -> String {
    let name = format!("t.{}", quote(&column.name));
    match kind {
        KeyType::Uuid => {
            let bare = format!("replace({text}, '-', '')");
            format!("{name} IN ({text}, upper({text}), {bare}, upper({bare}), unhex({bare}))")
        }
        KeyType::TextAsciiNocase => format!("{name} = {text} COLLATE NOCASE"),
        KeyType::Text if holds_text(column) => format!("{name} = {text} COLLATE BINARY"),
        _ if holds_text(column) => format!("{name} = {text}"),
        // SQLite would take '007' and '7.0' for 7.
        _ => format!("{name} IN ({text}, {text} + 0) AND CAST({name} AS TEXT) = {text}"),
    }
}

impl Statements {
    fn select(&self, db: &Connection, keys: &[String]) -> Result<Vec<(String, Row)>, OriginError> {
        let parts: Vec<_> =
            keys.iter().map(|key| self.keyed.spec.parts(key)).collect::<Result<_, _>>()?;
        let mut statement = db.prepare_cached(&self.select).map_err(failure)?;
        let mut rows = statement.query([serde_json::to_string(&parts)?]).map_err(failure)?;
        let (mut found, mut previous) = (Vec::new(), None);
        while let Some(row) = rows.next().map_err(failure)? {
            let index: u32 = row.get(0)?;
            if previous.replace(index) == Some(index) {
                return Err(NOT_UNIQUE.into());
            }
            found.push((keys[index as usize].clone(), json::encode(row, 1)?));
        }
        Ok(found)
    }

    fn upsert(&self, db: &Connection, key: &str, body: &Row) -> Result<Changed, OriginError> {
        let (given, table) = (self.keyed.assignments(key, body)?, &self.keyed.table.quoted);
        let all = || given.key.iter().chain(&given.others);
        let values: Vec<_> =
            all().map(|(c, json)| json::decode(c, json)).collect::<Result<_, _>>()?;
        let (parts, this_row) = (self.keyed.spec.parts(key)?, &self.this_row);
        let count = format!("SELECT count(*) FROM {table} t WHERE {this_row}");
        let existing: u32 =
            db.query_row(&count, params_from_iter(&parts), |row| row.get(0)).map_err(failure)?;
        if existing == 0 {
            let columns = list(all(), ", ", |_, (column, _)| quote(&column.name));
            let places = list(all(), ", ", |_, _| "?".into());
            // Without OR ABORT, a table's own ON CONFLICT REPLACE could delete another cached row.
            let insert = format!("INSERT OR ABORT INTO {table} ({columns}) VALUES ({places})");
            let rows = db.execute(&insert, params_from_iter(values)).map_err(failure)?;
            return Ok(Changed { rows, existed: false });
        }
        if given.others.is_empty() {
            return Ok(Changed { rows: 0, existed: true });
        }
        let width = parts.len();
        let set = list(&given.others, ", ", |i, (c, _)| {
            format!("{} = ?{}", quote(&c.name), width + i + 1)
        });
        let values = parts.into_iter().map(Value::Text).chain(values.into_iter().skip(width));
        let update = format!("UPDATE OR ABORT {table} AS t SET {set} WHERE {this_row}");
        let rows = db.execute(&update, params_from_iter(values)).map_err(failure)?;
        Ok(Changed { rows, existed: true })
    }

    fn delete(
        &self,
        db: &mut Connection,
        left: &CancellationToken,
        key: String,
    ) -> Result<Written<Row>, OriginError> {
        let sql = format!("DELETE FROM {} AS t WHERE {}", self.keyed.table.quoted, self.this_row);
        let (parts, mut kept) = (params_from_iter(self.keyed.spec.parts(&key)?), false);
        let existed = commit(db, left, |db| {
            let rows = db.execute(&sql, parts).map_err(failure)?;
            // A trigger may have kept the row, which must then not be hidden.
            kept = !self.select(db, &[key])?.is_empty();
            Ok(Changed { rows, existed: rows > 0 })
        })?;
        if kept {
            return Err(OriginError::conflict("the database kept the row"));
        }
        Ok(written(existed, None))
    }
}

/// Commits a change to at most one row, unless the caller has given up on it. Gives whether
/// the row was there before.
fn commit(
    db: &mut Connection,
    left: &CancellationToken,
    change: impl FnOnce(&Connection) -> Result<Changed, OriginError>,
) -> Result<bool, OriginError> {
    let transaction =
        db.transaction_with_behavior(TransactionBehavior::Immediate).map_err(failure)?;
    let Changed { rows, existed } = change(&transaction)?;
    if rows > 1 {
        return Err(OriginError::conflict(NOT_UNIQUE));
    }
    if left.is_cancelled() {
        return Err("the write was cancelled".into());
    }
    transaction.commit().map(|()| existed).map_err(failure)
}

impl Origin<String, Row> for Source {
    async fn load(&self, key: &String) -> Result<Option<Row>, OriginError> {
        Ok(self.load_many(std::slice::from_ref(key)).await?.pop().map(|(_, row)| row))
    }

    async fn load_many(&self, keys: &[String]) -> Result<Vec<(String, Row)>, OriginError> {
        let (table, keys) = (self.table.clone(), keys.to_vec());
        self.pool.run(move |db, _| table.select(db, &keys)).await
    }

    fn max_batch(&self) -> usize {
        MAX_BATCH_KEYS
    }

    fn keys(&self) -> Option<KeyScan<'_, String>> {
        Some(self.scan.start())
    }

    async fn write(&self, key: &String, body: Option<Row>) -> Result<Written<Row>, OriginError> {
        let (table, key) = (self.table.clone(), key.clone());
        let write = self.pool.write(move |db, left| {
            let Some(body) = body else { return table.delete(db, left, key) };
            let existed = commit(db, left, |db| table.upsert(db, &key, &body))?;
            let stored =
                table.select(db, &[key]).map_err(|e| e.with_outcome(WriteOutcome::Committed));
            Ok(written(existed, Some(stored?.pop().ok_or_else(vanished)?.1)))
        });
        write.await
    }
}
