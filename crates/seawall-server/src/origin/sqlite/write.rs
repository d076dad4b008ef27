//! Writes one key of a table, in one transaction.
//!
//! The row is read again before the commit, so that a write which would leave the key with no row,
//! or with two, is rolled back.

use rusqlite::types::Value;
use rusqlite::{Connection, TransactionBehavior, params_from_iter};
use seawall::{OriginError, WriteOutcome, Written};
use tokio_util::sync::CancellationToken;

use super::json;
use super::pool::failure;
use super::schema::{holds_bytes, spelled};
use super::table::Statements;
use crate::key::KeyType;
use crate::origin::put::{Assignment, Put, as_shown, ignored, misplaced, written};
use crate::origin::table::{Keyed, list, quote};
use crate::origin::watch::{Image, RowImages};
use crate::origin::{NOT_UNIQUE, unhex};
use crate::row::Row;

pub(super) struct Writer<'a> {
    table: &'a Statements,
    key: String,
    parts: Vec<String>,
    rows: RowImages,
}

/// Why the table cannot be written, as a view with no triggers cannot.
pub(super) fn fault(db: &Connection, keyed: &Keyed) -> Option<String> {
    let table = &keyed.table.quoted;
    let column = quote(&keyed.table.columns.iter().rfind(|column| !column.generated)?.name);
    let statements = [
        format!("INSERT INTO {table} ({column}) VALUES (NULL)"),
        format!("UPDATE {table} SET {column} = NULL"),
        format!("DELETE FROM {table}"),
    ];
    let error = statements.iter().find_map(|sql| db.prepare(sql).err())?;
    Some(format!("{error}; remove `writable`"))
}

impl<'a> Writer<'a> {
    pub(super) fn new(
        table: &'a Statements,
        key: String,
        rows: RowImages,
    ) -> Result<Self, OriginError> {
        Ok(Self { table, parts: table.keyed.spec.parts(&key)?, key, rows })
    }

    /// Puts the body, or with none deletes the row, unless the caller has `left` by the end.
    pub(super) fn write(
        &self,
        db: &mut Connection,
        left: &CancellationToken,
        body: Option<&Row>,
    ) -> Result<Written<Row>, OriginError> {
        let put = body.map(|body| Put::read(&self.table.keyed, &self.key, body)).transpose()?;
        let db = db.transaction_with_behavior(TransactionBehavior::Immediate).map_err(failure)?;
        let (current, changes) = (self.select(&db)?, db.total_changes());
        let before = self.look(&db, current.is_some())?;
        let was_shown = Image::is_shown(&before);
        match (&current, &put) {
            (_, None) if !was_shown => return Ok(Written::Absent),
            (_, None) => self.delete(&db)?,
            (None, Some(put)) => self.insert(&db, &put.insert()?)?,
            (Some(current), Some(put)) => match &put.update(current)?.changed[..] {
                [] => return as_shown(Written::Updated(current.clone()), [was_shown; 2]),
                changed => self.update(&db, changed)?,
            },
        }
        let (stored, passed_over) = (self.select(&db)?, db.total_changes() == changes);
        if put.is_some() && stored.is_none() {
            return Err(misplaced());
        }
        // A trigger may have kept the row, which must then not be hidden.
        let is_ignored = passed_over || (put.is_none() && stored.is_some());
        let after = self.look(&db, stored.is_some())?;
        let written = self.rows.conclude(written(current.is_some(), stored), [before, after])?;
        if left.is_cancelled() {
            return Err("the write was cancelled".into());
        }
        db.commit().map_err(failure)?;
        if is_ignored { Err(ignored()) } else { Ok(written) }
    }

    /// It runs nothing unless the cache has a `where`, or neighbours.
    fn look(&self, db: &Connection, exists: bool) -> Result<Option<Image>, OriginError> {
        let Statements { keyed, this_row, .. } = self.table;
        if !exists || !(keyed.shape.hides_rows() || self.rows.are_wanted()) {
            return Ok(exists.then(Image::default));
        }
        let sql = self.rows.query(keyed, this_row, quote, |column| spelled(&column));
        let image = db.query_row(&sql, params_from_iter(&self.parts), |row| {
            let cells = (1..=self.rows.columns().len()).map(|at| row.get(at).ok());
            Ok(Image::new(row.get(0)?, cells))
        });
        image.map(Some).map_err(failure)
    }

    fn select(&self, db: &Connection) -> Result<Option<Row>, OriginError> {
        match self.table.stored(db, &self.key) {
            Ok(found) => Ok(found),
            Err(error) if error.to_string() == NOT_UNIQUE => Err(OriginError::conflict(NOT_UNIQUE)),
            Err(error) => Err(error.with_outcome(WriteOutcome::NotCommitted)),
        }
    }

    /// `values` starts with the key's columns.
    fn insert(&self, db: &Connection, values: &[&Assignment<'_>]) -> Result<(), OriginError> {
        let keyed = &self.table.keyed;
        let key = keyed.parts().zip(&self.parts).zip(values).map(
            |(((column, kind), part), (_, json))| {
                // What else the column may hold is read and updated, but not added to.
                kind.declared()
                    .canonical(part)
                    .map_err(|it| OriginError::bad_value(it.to_string()))?;
                match (holds_bytes(column), kind) {
                    (true, KeyType::Uuid) => Ok(unhex(&part.replace('-', "")).into()),
                    (true, _) => Ok(bytes_or_text(part)),
                    (false, _) => json::decode(column, json),
                }
            },
        );
        let others = values[self.parts.len()..].iter().map(|(it, json)| json::decode(it, json));
        let params: Vec<_> = key.chain(others).collect::<Result<_, _>>()?;
        // Without OR ABORT, a table's own ON CONFLICT REPLACE could delete another cached row.
        let sql = format!(
            "INSERT OR ABORT INTO {} ({}) VALUES ({})",
            keyed.table.quoted,
            list(values, ", ", |_, (column, _)| quote(&column.name)),
            list(values, ", ", |_, _| "?".into())
        );
        db.execute(&sql, params_from_iter(params)).map(drop).map_err(failure)
    }

    fn update(&self, db: &Connection, values: &[&Assignment<'_>]) -> Result<(), OriginError> {
        let (Statements { keyed, this_row, .. }, width) = (self.table, self.parts.len());
        let set =
            list(values, ", ", |i, (it, _)| format!("{} = ?{}", quote(&it.name), width + i + 1));
        let key = self.parts.iter().map(|part| Ok(Value::Text(part.clone())));
        let params = key.chain(values.iter().map(|(column, json)| json::decode(column, json)));
        let params: Vec<_> = params.collect::<Result<_, _>>()?;
        let sql = format!("UPDATE OR ABORT {} AS t SET {set} WHERE {this_row}", keyed.table.quoted);
        db.execute(&sql, params_from_iter(params)).map(drop).map_err(failure)
    }

    fn delete(&self, db: &Connection) -> Result<(), OriginError> {
        let Statements { keyed, this_row, .. } = self.table;
        let sql = format!("DELETE FROM {} AS t WHERE {this_row}", keyed.table.quoted);
        db.execute(&sql, params_from_iter(&self.parts)).map(drop).map_err(failure)
    }
}

/// The blob that `part` spells, or else the text itself.
fn bytes_or_text(part: &str) -> Value {
    let bytes = unhex(part).filter(|_| !part.contains(|letter: char| letter.is_lowercase()));
    bytes.map_or_else(|| Value::Text(part.into()), Value::Blob)
}
