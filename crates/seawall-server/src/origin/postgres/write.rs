//! Writes one key of a table, in one transaction.
//!
//! The row is looked up first, since no count of changed rows says whether there is one: a trigger
//! or a row policy can make an UPDATE pass over it. It is read again before the commit, so that a
//! write which would leave the key with no row, or with two, is rolled back.

use std::collections::BTreeMap;

use futures_util::future::{join, join3};
use seawall::{OriginError, WriteOutcome, Written};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};
use tokio_postgres::Error;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;

use super::error::{class, commit_failure, describe, write_failure};
use super::pool::{Param, Session, texts};
use super::table::{Source, only};
use crate::origin::NOT_UNIQUE;
use crate::origin::put::{Assignment, Put, ignored, misplaced, written};
use crate::origin::table::{Handling, list, quote};
use crate::origin::watch::{Image, RowImages};
use crate::row::Row;

pub(super) struct Writer<'a> {
    source: &'a Source,
    key: &'a str,
    parts: Vec<String>,
    rows: RowImages,
}

/// How a transaction that is to be committed went.
enum Done {
    Written(Written<Row>),
    /// A trigger or a policy kept the row. What a trigger wrote instead stays.
    Ignored,
}

/// Why a write was not done.
enum Undone {
    /// This is the answer.
    Refused(OriginError),
    /// A statement failed before the commit.
    Failed(Error),
    /// Another writer removed or inserted the row between two statements.
    Overtaken,
}

impl Undone {
    /// Whether a second attempt could succeed: it would find the row that another writer inserted
    /// or removed meanwhile, or the server that takes writes.
    fn may_pass(&self) -> bool {
        match self {
            Self::Refused(_) => false,
            Self::Overtaken => true,
            Self::Failed(error) => matches!(
                error.code(),
                Some(&SqlState::UNIQUE_VIOLATION | &SqlState::READ_ONLY_SQL_TRANSACTION)
            ),
        }
    }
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

/// Some columns' new values, as one parameter of JSON.
struct Record {
    json: String,
    /// Each column with its type.
    columns: String,
}

impl<'a> Writer<'a> {
    pub(super) fn new(
        source: &'a Source,
        key: &'a str,
        rows: RowImages,
    ) -> Result<Self, OriginError> {
        Ok(Self { source, key, parts: source.keyed.spec.parts(key)?, rows })
    }

    /// Puts the body, or with none deletes the row.
    pub(super) async fn write(&self, body: Option<&Row>) -> Result<Written<Row>, OriginError> {
        let put = body.map(|body| Put::read(&self.source.keyed, self.key, body)).transpose()?;
        let mut outcome = self.attempt(put.as_ref()).await;
        if outcome.as_ref().is_err_and(Undone::may_pass) {
            outcome = self.attempt(put.as_ref()).await;
        }
        outcome.map_err(|undone| match undone {
            Undone::Refused(error) => error,
            Undone::Failed(error) => write_failure(error),
            Undone::Overtaken => OriginError::conflict("another writer keeps removing the row"),
        })
    }

    async fn attempt(&self, put: Option<&Put<'_>>) -> Result<Written<Row>, Undone> {
        let db = self.source.pool.session().await?;
        let done = match self.source.keyed.shape.hides_rows() || self.rows.are_wanted() {
            true => Box::pin(self.change_between_looks(&db, put)).await,
            false => self.change(&db, put, self.begin(&db)).await,
        };
        match done {
            Ok(done) => match (db.end("COMMIT").await, done) {
                (Ok(()), Done::Written(written)) => Ok(written),
                (Ok(()), Done::Ignored) => Err(Undone::Refused(ignored())),
                (Err(error), _) => Err(Undone::Refused(commit_failure(error))),
            },
            Err(undone) => {
                // A failover leaves the old primary behind as a reader, with our connections open.
                if let Undone::Failed(error) = &undone
                    && error.code() == Some(&SqlState::READ_ONLY_SQL_TRANSACTION)
                {
                    self.source.pool.reconnect();
                }
                let _ = db.end("ROLLBACK").await;
                Err(undone)
            }
        }
    }

    /// `begin` is sent together with the first statements.
    async fn change(
        &self,
        db: &Session<'_>,
        put: Option<&Put<'_>>,
        begin: impl Future<Output = Result<(), Error>>,
    ) -> Result<Done, Undone> {
        match put {
            Some(put) => self.put(db, put, begin).await,
            None => self.delete(db, begin).await,
        }
    }

    /// For a cache that has a `where`, or neighbours who must hear what the row was and is.
    async fn change_between_looks(
        &self,
        db: &Session<'_>,
        put: Option<&Put<'_>>,
    ) -> Result<Done, Undone> {
        let (begun, locked, before) = join3(self.begin(db), self.lock(db), self.look(db)).await;
        let before = begun.and(locked).and(before)?;
        if put.is_none() && !Image::is_shown(&before) {
            return Ok(Done::Written(Written::Absent));
        }
        match self.change(db, put, async { Ok(()) }).await? {
            Done::Written(Written::Updated(_)) if before.is_none() => Err(Undone::Overtaken),
            Done::Written(written) => {
                Ok(Done::Written(self.rows.conclude(written, [before, self.look(db).await?])?))
            }
            Done::Ignored => Ok(Done::Ignored),
        }
    }

    async fn look(&self, db: &Session<'_>) -> Result<Option<Image>, Error> {
        let Source { keyed, by_key, .. } = self.source;
        let sql = self.rows.query(keyed, by_key, quote, |column| format!("{column}::text"));
        let row = db.query_typed(&sql, &texts(&self.parts)).await?.pop();
        Ok(row.map(|row| Image::new(row.get(0), (1..row.len()).map(|at| row.get(at)))))
    }

    /// Opens the transaction. If this node hangs in it, the server frees the row for others.
    async fn begin(&self, db: &Session<'_>) -> Result<(), Error> {
        let limit = self.source.pool.timeout.as_millis() * 2;
        let sql = format!("{}; SET LOCAL idle_in_transaction_session_timeout = {limit}", db.begin);
        db.batch_execute(&sql).await
    }

    /// Keeps other writers off the key's row, and other nodes from inserting one where no unique
    /// index would.
    async fn lock(&self, db: &Session<'_>) -> Result<(), Error> {
        let Source { keyed, by_key, is_table, .. } = self.source;
        let (table, parts) = (&keyed.table.quoted, texts(&self.parts));
        let name = [format!("seawall {table} {}", self.key)];
        let key = async {
            if !keyed.is_unique_by(&keyed.table.primary_key) {
                let sql = "SELECT pg_advisory_xact_lock(hashtextextended($1, 0))";
                db.execute_typed(sql, &texts(&name)).await?;
            }
            Ok(())
        };
        let row = async {
            if *is_table {
                let sql = format!("SELECT FROM {table} t WHERE {by_key} LIMIT 2 FOR NO KEY UPDATE");
                db.execute_typed(&sql, &parts).await?;
            }
            Ok(())
        };
        let (key, row) = join(key, row).await;
        key.and(row)
    }

    async fn select(&self, db: &Session<'_>) -> Result<Option<Row>, Undone> {
        let rows = db.query_typed(&self.source.select_stored, &texts(&self.parts)).await?;
        Ok(only(&rows).map_err(|_| OriginError::conflict(NOT_UNIQUE))?)
    }

    async fn delete(
        &self,
        db: &Session<'_>,
        begin: impl Future<Output = Result<(), Error>>,
    ) -> Result<Done, Undone> {
        let Source { keyed, by_key, .. } = self.source;
        let table = &keyed.table.quoted;
        let sql = format!(
            "DELETE FROM {table} t WHERE {by_key} \
             AND (SELECT count(*) FROM {table} t WHERE {by_key}) = 1"
        );
        let (begun, deleted) = join(begin, db.execute_typed(&sql, &texts(&self.parts))).await;
        begun?;
        Ok(match deleted? {
            // A row that was kept must not be hidden.
            0 if self.select(db).await?.is_some() => Done::Ignored,
            deleted => Done::Written(written(deleted > 0, None)),
        })
    }

    async fn put(
        &self,
        db: &Session<'_>,
        put: &Put<'_>,
        begin: impl Future<Output = Result<(), Error>>,
    ) -> Result<Done, Undone> {
        let (begun, locked, current) = join3(begin, self.lock(db), self.select(db)).await;
        begun.and(locked)?;
        let Some(current) = current? else { return self.insert(db, &put.insert()?).await };
        match &put.update(&current)?.changed[..] {
            [] => Ok(Done::Written(Written::Updated(current))),
            changed => self.update(db, changed).await,
        }
    }

    async fn insert(&self, db: &Session<'_>, values: &[&Assignment<'_>]) -> Result<Done, Undone> {
        let record = Record::of(values)?;
        let sql = format!(
            "INSERT INTO {} ({}) OVERRIDING SYSTEM VALUE SELECT * FROM {}",
            self.source.keyed.table.quoted,
            list(values, ", ", |_, (column, _)| quote(&column.name)),
            record.as_table(1)
        );
        let (_, stored) = self.store(db, &record, &sql, &[record.param()]).await?;
        Ok(Done::Written(Written::Value(stored.ok_or_else(misplaced)?)))
    }

    async fn update(&self, db: &Session<'_>, values: &[&Assignment<'_>]) -> Result<Done, Undone> {
        let (Source { keyed, by_key, .. }, record) = (self.source, Record::of(values)?);
        let (table, given) = (&keyed.table.quoted, record.as_table(self.parts.len() + 1));
        let params = [texts(&self.parts), vec![record.param()]].concat();
        let set = list(values, ", ", |_, (column, _)| format!("{0} = r.{0}", quote(&column.name)));
        let sql = format!("UPDATE {table} t SET {set} FROM {given} WHERE {by_key}");
        let stored = match self.store(db, &record, &sql, &params).await? {
            (0, None) => return Err(Undone::Overtaken),
            (0, Some(stored)) => stored,
            (_, stored) => {
                return Ok(Done::Written(Written::Updated(stored.ok_or_else(misplaced)?)));
            }
        };
        // A trigger may skip an update that would change nothing, and then the write is done.
        let equal = list(values, " AND ", |_, (column, _)| {
            format!(
                "t.{0}::text IS NOT DISTINCT FROM r.{0}::text COLLATE \"C\"",
                quote(&column.name)
            )
        });
        let sql = format!("SELECT FROM {table} t, {given} WHERE {by_key} AND {equal}");
        Ok(match db.execute_typed(&sql, &params).await? {
            0 => Done::Ignored,
            _ => Done::Written(Written::Updated(stored)),
        })
    }

    /// Runs a statement that stores `record`. Gives the rows that it counted, and the key's row.
    async fn store(
        &self,
        db: &Session<'_>,
        record: &Record,
        sql: &str,
        params: &[Param<'_>],
    ) -> Result<(u64, Option<Row>), Undone> {
        let (converted, count, stored) =
            join3(record.convert(db), db.execute_typed(sql, params), self.select(db)).await;
        converted?;
        Ok((count?, stored?))
    }
}

impl Record {
    fn of(values: &[&Assignment<'_>]) -> Result<Self, OriginError> {
        let mut fields = BTreeMap::new();
        for (column, value) in values {
            let value = match column.handling {
                Handling::Hstore => hstore(value).map_err(OriginError::bad_value)?,
                _ => value.clone(),
            };
            fields.insert(&column.name, value);
        }
        let columns =
            list(values, ", ", |_, (it, _)| format!("{} {}", quote(&it.name), it.sql_type));
        Ok(Self { json: serde_json::to_string(&fields)?, columns })
    }

    fn param(&self) -> Param<'_> {
        (&self.json, Type::TEXT)
    }

    /// The table `r` of one row, from the parameter of this number.
    fn as_table(&self, parameter: usize) -> String {
        format!("json_to_record(${parameter}::json) r({})", self.columns)
    }

    /// Converts the values and stores nothing. Types that extensions add refuse a value with all
    /// manner of codes, so only a statement of its own shows that the value is at fault.
    async fn convert(&self, db: &Session<'_>) -> Result<(), Undone> {
        let sql = format!("SELECT FROM {}", self.as_table(1));
        match db.execute_typed(&sql, &[self.param()]).await {
            Err(error)
                if error.code() == Some(&SqlState::SYNTAX_ERROR) || class(&error) == Some("XX") =>
            {
                Err(OriginError::bad_value(describe(&error)).into())
            }
            outcome => Ok(outcome.map(drop)?),
        }
    }
}

/// Turns each object, alone or in an array, into the text that `hstore` reads.
fn hstore(json: &RawValue) -> serde_json::Result<Box<RawValue>> {
    fn quoted(text: &str) -> String {
        format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
    }
    fn spell(value: Value) -> Value {
        match value {
            Value::Array(items) => items.into_iter().map(spell).collect(),
            Value::Object(pairs) => {
                Value::String(list(pairs, ", ", |_, (key, value)| match value {
                    Value::Null => format!("{}=>NULL", quoted(&key)),
                    Value::String(text) => format!("{}=>{}", quoted(&key), quoted(&text)),
                    other => format!("{}=>{}", quoted(&key), quoted(&other.to_string())),
                }))
            }
            other => other,
        }
    }
    to_raw_value(&spell(serde_json::from_str(json.get())?))
}
