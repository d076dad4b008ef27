//! A table's rows: loads, batches and write-through.
//!
//! MySQL compares loosely: `'7abc'` equals 7. So SQL only narrows the rows down, and a row belongs
//! to a key if its own key is spelled the same. The key scan spells it the same way, and so the
//! gate and the origin always agree.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use seawall::{KeyScan, MAX_BATCH_KEYS, Origin, OriginError, WriteOutcome, Written};

use super::literal::{self, quote};
use super::pool::{Pool, Session, code, failure, write_failure};
use super::{json, scan};
use crate::key::KeyType;
use crate::origin::table::{Assignments, Column, Keyed, list, written};
use crate::origin::{NOT_UNIQUE, Rows};
use crate::row::Row;

struct Source {
    pool: Arc<Pool>,
    keyed: Keyed,
    documents: HashSet<String>,
    /// The key's columns and then the row, which may not show them. A condition follows.
    select: String,
    select_keys: String,
}

pub(super) async fn rows(
    pool: &Arc<Pool>,
    name: &str,
    keyed: Keyed,
    writable: bool,
) -> Result<Rows> {
    let (from, spec, described) = (&keyed.table.quoted, keyed.spec.clone(), keyed.describe());
    let key = list(&keyed.columns, ", ", |_, column| format!("t.{}", quote(&column.name)));
    let select = format!("SELECT {key}, t.* FROM {from} t WHERE");
    let read = pool.inspect(&format!("{select} FALSE")).await;
    read.with_context(|| format!("cannot read {described}, which needs GRANT SELECT on it"))?;
    if writable {
        let first = quote(&keyed.columns[0].name);
        for change in [
            format!("INSERT INTO {from} ({first}) SELECT NULL FROM DUAL"),
            format!("UPDATE {from} SET {first} = {first}"),
            format!("DELETE FROM {from}"),
        ] {
            let denied = pool.denies(&format!("EXPLAIN {change} WHERE FALSE")).await?;
            ensure!(!denied, "the user may not write {from}; GRANT INSERT, UPDATE, DELETE on it");
        }
    }
    let source = Source {
        pool: pool.clone(),
        documents: json::documents(&keyed.table.columns),
        select,
        select_keys: format!("SELECT {key} FROM {from} t"),
        keyed,
    };
    Ok(Rows::new(name, source, spec, described))
}

/// What to look up, and every value of it that can have the canonical spelling `part`.
pub(super) fn candidates(column: &Column, kind: KeyType, part: &str) -> (String, Vec<String>) {
    let (name, value) = (quote(&column.name), |part: &str| literal::key(column, kind, part));
    match kind {
        KeyType::TextNocase => (format!("LOWER({name})"), vec![value(part)]),
        KeyType::Uuid if column.key_type != Some(kind) => {
            let spellings = [part.to_owned(), part.replace('-', "")];
            (name, spellings.iter().flat_map(|s| [value(s), value(&s.to_uppercase())]).collect())
        }
        _ => (name, vec![value(part)]),
    }
}

/// Why a change was rolled back.
enum Undone {
    Refused(OriginError),
    Failed(mysql_async::Error),
}

impl From<OriginError> for Undone {
    fn from(error: OriginError) -> Self {
        Self::Refused(error.with_outcome(WriteOutcome::NotCommitted))
    }
}

impl From<mysql_async::Error> for Undone {
    fn from(error: mysql_async::Error) -> Self {
        Self::Failed(error)
    }
}

impl Source {
    /// A condition that holds for the rows of these keys, and perhaps for a few more.
    fn matching(&self, keys: &[String]) -> Result<String, OriginError> {
        let mut conditions = Vec::new();
        let mut one_column = (String::new(), Vec::new());
        for key in keys {
            let parts = self.keyed.parts().zip(self.keyed.spec.parts(key)?);
            let parts: Vec<_> = parts.map(|((c, kind), part)| candidates(c, kind, &part)).collect();
            match <[_; 1]>::try_from(parts) {
                Ok([(name, values)]) => {
                    one_column.0 = name;
                    one_column.1.extend(values);
                }
                Err(parts) => conditions.push(list(parts, " AND ", |_, part| one_of(part))),
            }
        }
        Ok(if conditions.is_empty() { one_of(one_column) } else { conditions.join(" OR ") })
    }

    /// Each key's row among `rows`.
    fn claim(
        &self,
        keys: &[String],
        rows: &[mysql_async::Row],
    ) -> Result<Vec<(String, Row)>, OriginError> {
        let (wanted, mut found) = (keys.iter().collect::<HashSet<_>>(), HashMap::new());
        for row in rows {
            if let Some(key) = json::key(&self.keyed.spec, row).filter(|key| wanted.contains(key)) {
                let row = json::encode(row, self.keyed.columns.len(), &self.documents)?;
                if found.insert(key, row).is_some() {
                    return Err(NOT_UNIQUE.into());
                }
            }
        }
        Ok(found.into_iter().collect())
    }

    /// Locks and reads the key's row. If it has one, `this_row` matches no other.
    async fn lock(
        &self,
        db: &mut Session,
        key: &String,
        this_row: &str,
    ) -> Result<Option<Row>, Undone> {
        let rows = db.query(&format!("{} {this_row} FOR UPDATE", self.select)).await?;
        match self.claim(std::slice::from_ref(key), &rows)?.pop() {
            Some(_) if rows.len() > 1 => Err(OriginError::conflict(NOT_UNIQUE).into()),
            found => Ok(found.map(|(_, row)| row)),
        }
    }

    /// Stores or deletes the key's row, and reads what is there afterwards.
    async fn change(
        &self,
        db: &mut Session,
        key: &String,
        given: Option<&Assignments<'_>>,
    ) -> Result<Written<Row>, Undone> {
        let (table, this_row) =
            (&self.keyed.table.quoted, self.matching(std::slice::from_ref(key))?);
        let before = self.lock(db, key, &this_row).await?;
        let existed = before.is_some();
        let sql = match (before, given) {
            (None, None) => return Ok(Written::Absent),
            (Some(row), Some(given)) if given.others.is_empty() => {
                return Ok(Written::Updated(row));
            }
            (Some(_), None) => format!("DELETE FROM {table} WHERE {this_row}"),
            (Some(_), Some(given)) => {
                format!("UPDATE {table} SET {} WHERE {this_row}", set(given)?)
            }
            (None, Some(given)) => {
                let others = if given.others.is_empty() { "" } else { ", " };
                format!("INSERT INTO {table} SET {}{others}{}", self.set_key(given), set(given)?)
            }
        };
        db.query(&sql).await?;
        match self.lock(db, key, &this_row).await? {
            // It would be some other key's row, which nobody has been told of.
            None if given.is_some() => {
                Err(OriginError::conflict("the database would store the row under another key")
                    .into())
            }
            stored => Ok(written(existed, stored)),
        }
    }

    fn set_key(&self, given: &Assignments<'_>) -> String {
        let mut values = Vec::new();
        for ((column, kind), (_, json)) in self.keyed.parts().zip(&given.key) {
            let part: String = serde_json::from_str(json.get()).unwrap_or(json.to_string());
            // Unconverted, so that text which the column cannot hold is refused.
            let value = match literal::collation(column) {
                Some(_) => literal::text(&part),
                None => literal::key(column, kind, &part),
            };
            values.push(format!("{} = {value}", quote(&column.name)));
        }
        values.join(", ")
    }

    async fn commit(
        &self,
        key: &String,
        given: Option<&Assignments<'_>>,
    ) -> Result<Written<Row>, OriginError> {
        let mut first = true;
        loop {
            let mut db = self.pool.begin().await?;
            let undone = match self.change(&mut db, key, given).await {
                Ok(stored) => {
                    db.query("COMMIT").await.map_err(failure)?;
                    db.in_transaction = false;
                    return Ok(stored);
                }
                Err(undone) => undone,
            };
            db.in_transaction = db.query("ROLLBACK").await.is_err();
            let error = match undone {
                // Another writer inserted the row first, or the two met in a deadlock.
                Undone::Failed(error) if first && matches!(code(&error), Some(1062 | 1213)) => {
                    first = false;
                    continue;
                }
                Undone::Failed(error) => write_failure(error),
                Undone::Refused(error) => error,
            };
            // The warning is that the table, such as one of MyISAM, cannot roll back.
            return Err(if db.warned() {
                error.with_outcome(WriteOutcome::Unknown)
            } else {
                error
            });
        }
    }
}

pub(super) fn one_of((name, values): (String, Vec<String>)) -> String {
    format!("{name} IN ({})", values.join(", "))
}

fn set(given: &Assignments<'_>) -> Result<String, OriginError> {
    let values = given.others.iter().map(|(column, value)| {
        Ok(format!("{} = {}", quote(&column.name), json::decode(column, value)?))
    });
    Ok(values.collect::<Result<Vec<_>, OriginError>>()?.join(", "))
}

impl Origin<String, Row> for Source {
    async fn load(&self, key: &String) -> Result<Option<Row>, OriginError> {
        Ok(self.load_many(std::slice::from_ref(key)).await?.pop().map(|(_, row)| row))
    }

    async fn load_many(&self, keys: &[String]) -> Result<Vec<(String, Row)>, OriginError> {
        // A key that is not unique could match the whole table.
        let most = 2 * keys.len() + 100;
        let sql = format!("{} {} LIMIT {most}", self.select, self.matching(keys)?);
        let rows = self.pool.select(&sql).await?;
        if rows.len() == most { Err(NOT_UNIQUE.into()) } else { self.claim(keys, &rows) }
    }

    fn max_batch(&self) -> usize {
        MAX_BATCH_KEYS
    }

    fn keys(&self) -> Option<KeyScan<'_, String>> {
        Some(scan::start(&self.pool, &self.keyed.spec, &self.select_keys))
    }

    async fn estimate_keys(&self) -> Result<Option<u64>, OriginError> {
        // Unlike `information_schema`, which MySQL refreshes once a day, this is current.
        let plan =
            self.pool.select(&format!("EXPLAIN FORMAT=TRADITIONAL {}", self.select_keys)).await?;
        Ok(plan.first().and_then(|step| step.get_opt("rows")?.ok()))
    }

    async fn write(&self, key: &String, body: Option<Row>) -> Result<Written<Row>, OriginError> {
        let given = body.as_ref().map(|body| self.keyed.assignments(key, body)).transpose()?;
        self.commit(key, given.as_ref()).await
    }
}
