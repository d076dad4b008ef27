//! Writes one key of a table, in one transaction.
//!
//! The row is read again before the commit, so that a write which would leave the key with no row,
//! or with two, is rolled back.

use std::slice::from_ref;

use mysql_async::Error;
use seawall::{OriginError, WriteOutcome, Written};

use super::error::{code, failure, is_read_only, write_failure};
use super::json;
use super::literal::{self, base_type, quote};
use super::pool::{AFTER_TRANSACTION, Session};
use super::table::Source;
use crate::key::KeyType;
use crate::origin::NOT_UNIQUE;
use crate::origin::put::{Assignment, Put, Update, as_shown, misplaced, written};
use crate::origin::watch::{Image, RowImages};
use crate::row::Row;

pub(super) struct Writer<'a> {
    source: &'a Source,
    key: &'a String,
    /// Matches the key's row, and no other if it has one.
    this_row: String,
    rows: RowImages,
}

/// Why a write was not done.
enum Undone {
    /// This is the answer.
    Refused(OriginError),
    /// A statement failed before the commit.
    Failed(Error),
}

impl From<OriginError> for Undone {
    fn from(error: OriginError) -> Self {
        Self::Refused(error.with_outcome(WriteOutcome::NotCommitted))
    }
}

impl From<Error> for Undone {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl<'a> Writer<'a> {
    pub(super) fn new(
        source: &'a Source,
        key: &'a String,
        rows: RowImages,
    ) -> Result<Self, OriginError> {
        Ok(Self { source, key, this_row: source.matching(from_ref(key))?, rows })
    }

    /// Puts the body, or with none deletes the row.
    pub(super) async fn write(&self, body: Option<&Row>) -> Result<Written<Row>, OriginError> {
        let put = body.map(|body| Put::read(&self.source.keyed, self.key, body)).transpose()?;
        let mut outcome = self.attempt(put.as_ref()).await;
        // A second attempt would find the row that another writer inserted first, be past a
        // deadlock, or reach the server that takes writes.
        if let Err(Undone::Failed(error)) = &outcome
            && (matches!(code(error), Some(1062 | 1213)) || is_read_only(error))
        {
            outcome = self.attempt(put.as_ref()).await;
        }
        outcome.map_err(|undone| match undone {
            Undone::Refused(error) => error,
            Undone::Failed(error) => write_failure(error),
        })
    }

    async fn attempt(&self, put: Option<&Put<'_>>) -> Result<Written<Row>, Undone> {
        let mut db = self.source.pool.begin().await?;
        let finish = match self.lock_name() {
            Some(name) => format!("{AFTER_TRANSACTION}; DO RELEASE_LOCK({name})"),
            None => AFTER_TRANSACTION.into(),
        };
        let undone = match self.change(&mut db, put).await {
            Ok(written) => {
                let committed = db.query(&format!("COMMIT; {finish}")).await;
                committed.map_err(|error| Undone::Refused(failure(error)))?;
                db.unfinished = false;
                return Ok(written);
            }
            Err(undone) => undone,
        };
        // A failover leaves the old primary behind as a reader, with our connections open.
        if matches!(&undone, Undone::Failed(error) if is_read_only(error)) {
            self.source.pool.reconnect();
        }
        if db.query("ROLLBACK").await.is_err() {
            return Err(undone);
        }
        let undone = match undone {
            _ if !db.warned() => undone,
            // The warning is that the table, such as one of MyISAM, cannot roll back.
            Undone::Refused(error) => Undone::Refused(unknown(error)),
            Undone::Failed(error) => Undone::Refused(unknown(write_failure(error))),
        };
        db.unfinished = db.query(&finish).await.is_err();
        Err(undone)
    }

    /// The lock that keeps two writers from each inserting a row, where no unique index would.
    fn lock_name(&self) -> Option<String> {
        let Source { keyed, is_unique: false, .. } = self.source else { return None };
        let name = format!("{} {}", keyed.table.quoted, self.key);
        let hash = ring::digest::digest(&ring::digest::SHA256, name.as_bytes());
        Some(format!("'seawall {}'", crate::origin::hex(&hash.as_ref()[..16])))
    }

    /// Stores or deletes the key's row, and reads what is there afterwards.
    async fn change(
        &self,
        db: &mut Session,
        put: Option<&Put<'_>>,
    ) -> Result<Written<Row>, Undone> {
        if let Some(name) = self.lock_name() {
            let seconds = self.source.pool.timeout.as_secs() + 1;
            let rows = db.query(&format!("SELECT GET_LOCK({name}, {seconds})")).await?;
            if rows.first().is_none_or(|row| json::text(row, 0) != "1") {
                return Err(OriginError::timeout("another writer holds the key").into());
            }
        }
        let (table, this_row) = (&self.source.keyed.table.quoted, &self.this_row);
        let current = self.lock_row(db).await?;
        let (existed, before) = (current.is_some(), self.look(db, current.is_some()).await?);
        let sql = match (current, put) {
            (None, None) => return Ok(Written::Absent),
            (Some(_), None) if !Image::is_shown(&before) => return Ok(Written::Absent),
            (Some(_), None) => format!("DELETE FROM {table} WHERE {this_row}"),
            (None, Some(put)) => {
                format!("INSERT INTO {table} SET {}", self.new_row(&put.insert()?)?)
            }
            (Some(current), Some(put)) => match put.update(&current)? {
                update if update.changed.is_empty() => {
                    let is_shown = Image::is_shown(&before);
                    return Ok(as_shown(Written::Updated(current), [is_shown; 2])?);
                }
                update => format!("UPDATE {table} SET {} WHERE {this_row}", changes(&update)?),
            },
        };
        db.query(&sql).await?;
        match self.lock_row(db).await? {
            None if put.is_some() => Err(misplaced().into()),
            stored => {
                let after = self.look(db, stored.is_some()).await?;
                Ok(self.rows.conclude(written(existed, stored), [before, after])?)
            }
        }
    }

    /// It sends nothing unless the cache has a `where`, or neighbours.
    async fn look(&self, db: &mut Session, exists: bool) -> Result<Option<Image>, Error> {
        let keyed = &self.source.keyed;
        if !exists || !(keyed.shape.hides_rows() || self.rows.are_wanted()) {
            return Ok(exists.then(Image::default));
        }
        let sql = self.rows.query(keyed, &self.this_row, quote, |column| column);
        Ok(db.query(&sql).await?.first().map(|row| {
            let cells = self.rows.columns().iter().zip(1..).map(|(column, at)| {
                let kind = column.key_type.unwrap_or(KeyType::Text);
                json::printed(row, at).map(|bytes| json::part(kind, bytes).into())
            });
            Image::new(json::text(row, 0) == "1", cells)
        }))
    }

    async fn lock_row(&self, db: &mut Session) -> Result<Option<Row>, Undone> {
        let rows = db
            .query(&format!("{} {} FOR UPDATE", self.source.select_stored, self.this_row))
            .await?;
        match self.source.claim(from_ref(self.key), &rows)?.pop() {
            Some(_) if rows.len() > 1 => Err(OriginError::conflict(NOT_UNIQUE).into()),
            found => Ok(found.map(|(_, row)| row)),
        }
    }

    /// `values` starts with the key's columns.
    fn new_row(&self, values: &[&Assignment<'_>]) -> Result<String, OriginError> {
        let (key, others) = values.split_at(self.source.keyed.columns.len());
        let key = self.source.keyed.parts().zip(key).map(|((column, kind), (_, json))| {
            let part: String = serde_json::from_str(json.get()).unwrap_or(json.to_string());
            // Unconverted, so that text which the column cannot hold is refused.
            let value = match literal::collation(column) {
                Some(_) => literal::text(&part),
                None => literal::key(column, kind, &part),
            };
            Ok(format!("{} = {value}", quote(&column.name)))
        });
        Ok(key.chain(others.iter().copied().map(set)).collect::<Result<Vec<_>, _>>()?.join(", "))
    }
}

fn unknown(error: OriginError) -> OriginError {
    error.with_outcome(WriteOutcome::Unknown)
}

fn set((column, json): &Assignment<'_>) -> Result<String, OriginError> {
    Ok(format!("{} = {}", quote(&column.name), json::decode(column, json)?))
}

fn changes(update: &Update<'_, '_>) -> Result<String, OriginError> {
    // A time that the body states is kept, even in a column with ON UPDATE CURRENT_TIMESTAMP.
    let times = update.unchanged.iter().map(|(column, _)| column);
    let times = times.filter(|column| matches!(base_type(column), "timestamp" | "datetime"));
    let kept = times.map(|column| Ok(format!("{0} = {0}", quote(&column.name))));
    let all = update.changed.iter().copied().map(set).chain(kept);
    Ok(all.collect::<Result<Vec<_>, _>>()?.join(", "))
}
