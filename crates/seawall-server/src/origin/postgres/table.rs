//! A table's rows: loads, batches and write-through. Each change is one statement with its own
//! commit, so that no transaction can be left open.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use deadpool_postgres::Object;
use seawall::{KeyScan, MAX_BATCH_KEYS, Origin, OriginError, WriteOutcome, Written};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::ToSql;

use super::pool::{Pool, failure, write_failure};
use super::scan;
use crate::key::KeyType;
use crate::origin::table::{Assignments, Column, Keyed, list, quote, vanished, written};
use crate::origin::{NOT_UNIQUE, Rows};
use crate::row::Row;

struct Source {
    pool: Arc<Pool>,
    keyed: Keyed,
    /// Matches the key whose parts are the first parameters, and no row if it would match several.
    this_row: String,
    select_one: String,
    /// Takes an array for each part of the key.
    select_many: String,
    select_keys: String,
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
    let from = keyed.table.quoted.clone();
    let arrays = list(&keyed.columns, ", ", |i, _| format!("${}::text[]", i + 1));
    let names = list(&keyed.columns, ", ", |i, _| format!("c{i}"));
    let listed = list(&keyed.columns, ", ", |_, column| match column.key_type {
        // These print as their text does, and the cast would slow a scan by half.
        Some(KeyType::Int | KeyType::Uuid) => quote(&column.name),
        _ => format!("{}::text", quote(&column.name)),
    });
    let by_key = matching(|i| format!("${}::text", i + 1));
    let source = Source {
        pool: pool.clone(),
        select_one: format!("SELECT to_json(t.*)::text FROM {from} t WHERE {by_key} LIMIT 2"),
        select_many: format!(
            "SELECT to_json(t.*)::text, k.n FROM unnest({arrays}) WITH ORDINALITY k({names}, n) \
             JOIN {from} t ON {}",
            matching(|i| format!("k.c{i}"))
        ),
        select_keys: format!("SELECT {listed} FROM {from}"),
        this_row: format!("{by_key} AND (SELECT count(*) FROM {from} t WHERE {by_key}) = 1"),
        keyed,
    };
    let (spec, described) = (source.keyed.spec.clone(), source.keyed.describe());
    let tried = pool.inspect(async |db| {
        db.prepare(&source.select_one).await?;
        let sql = "SELECT has_table_privilege($1::text, 'SELECT'),
                          has_table_privilege($1::text, 'INSERT, UPDATE, DELETE')";
        db.query_one(sql, &[&from]).await
    });
    let allowed = tried.await.with_context(|| format!("cannot use {described}"))?;
    ensure!(allowed.get::<_, bool>(0), "the user may not read {from}; GRANT SELECT on it");
    ensure!(
        allowed.get(1) || !writable,
        "the user may not write {from}; GRANT INSERT, UPDATE, DELETE on it"
    );
    Ok(Rows::new(name, source, spec, described))
}

/// A condition that holds for exactly the rows whose column has the canonical spelling `text`.
/// The door has checked the spelling, so no cast can fail, and none can cut the key short.
pub(super) fn matches(column: &Column, kind: KeyType, text: &str) -> String {
    let name = format!("t.{}", quote(&column.name));
    match (kind, column.key_type == Some(kind)) {
        (KeyType::Int, true) => format!("{name} = {text}::int8"),
        (KeyType::Uuid, true) => format!("{name} = {text}::uuid"),
        (KeyType::Date, true) => format!("{name} = {text}::date"),
        (KeyType::TextPadded, true) => format!("{name} = {text}::bpchar"),
        (KeyType::TextNocase | KeyType::TextAsciiNocase, true) => {
            format!("{name} = {text}::{}", column.sql_type)
        }
        (KeyType::TextNocase | KeyType::TextAsciiNocase, false) => {
            format!("lower({name}::text) = {text}")
        }
        (KeyType::Uuid, false) => format!("{name}::text IN ({text}, upper({text}))"),
        // A collation that is not deterministic takes other spellings for equal.
        _ if column.key_type.is_none_or(|own| own == KeyType::Text) => {
            format!("{name}::text = {text} AND {name}::text COLLATE \"C\" = {text}")
        }
        _ => format!("{name}::text = {text}"),
    }
}

pub(super) fn bind<T: ToSql + Sync>(values: &[T]) -> Vec<&(dyn ToSql + Sync)> {
    values.iter().map(|value| value as _).collect()
}

/// The one row, if there is one, that a query for one key selects as JSON.
pub(super) fn only(rows: &[tokio_postgres::Row]) -> Result<Option<Row>, OriginError> {
    match rows {
        [] => Ok(None),
        [row] => Ok(Some(Row::json(row.get::<_, &str>(0)))),
        _ => Err(NOT_UNIQUE.into()),
    }
}

impl Source {
    async fn select(&self, db: &Object, parts: &[String]) -> Result<Option<Row>, OriginError> {
        let statement = db.prepare_cached(&self.select_one).await.map_err(failure)?;
        only(&db.query(&statement, &bind(parts)).await.map_err(failure)?)
    }

    async fn store(&self, key: &str, body: &Row) -> Result<Written<Row>, OriginError> {
        let (parts, given) = (self.keyed.spec.parts(key)?, self.keyed.assignments(key, body)?);
        let write = self.pool.run(async |db| {
            let existed = self.upsert(db, &parts, &given).await?;
            let stored = self.select(db, &parts).await;
            let stored = stored.map_err(|error| error.with_outcome(WriteOutcome::Committed))?;
            Ok(written(existed, Some(stored.ok_or_else(vanished)?)))
        });
        write.await
    }

    async fn remove(&self, key: &str) -> Result<Written<Row>, OriginError> {
        let parts = self.keyed.spec.parts(key)?;
        let sql = format!("DELETE FROM {} t WHERE {}", self.keyed.table.quoted, self.this_row);
        let write = self.pool.run(async |db| match db.execute(&sql, &bind(&parts)).await {
            // A trigger or a row policy may have kept the row, which must then not be hidden.
            Ok(0) => match self.select(db, &parts).await {
                Ok(None) => Ok(Written::Absent),
                Ok(Some(_)) => Err(OriginError::conflict("the database kept the row")),
                Err(error) => Err(error.with_outcome(WriteOutcome::NotCommitted)),
            },
            outcome => outcome.map(|_| Written::Deleted).map_err(write_failure),
        });
        write.await
    }

    /// An UPDATE and then an INSERT, because ON CONFLICT would need every NOT NULL column.
    /// Gives whether the row was there already.
    async fn upsert(
        &self,
        db: &Object,
        parts: &[String],
        given: &Assignments<'_>,
    ) -> Result<bool, OriginError> {
        let (table, this_row) = (&self.keyed.table.quoted, &self.this_row);
        let all = || given.key.iter().chain(&given.others);
        let json =
            serde_json::to_string(&all().map(|(c, v)| (&c.name, v)).collect::<BTreeMap<_, _>>())?;
        let typed = list(all(), ", ", |_, (c, _)| format!("{} {}", quote(&c.name), c.sql_type));
        let body = |parameter| format!("json_to_record(${parameter}::text::json) r({typed})");
        let set = list(&given.others, ", ", |_, (c, _)| format!("{0} = r.{0}", quote(&c.name)));
        let update = if set.is_empty() {
            format!("SELECT FROM {table} t, {} WHERE {this_row}", body(parts.len() + 1))
        } else {
            format!("UPDATE {table} t SET {set} FROM {} WHERE {this_row}", body(parts.len() + 1))
        };
        let mut values = bind(parts);
        values.push(&json);
        if db.execute(&update, &values).await.map_err(write_failure)? > 0 {
            return Ok(true);
        }
        self.check_unique(db, parts).await?;
        let columns = list(all(), ", ", |_, (column, _)| quote(&column.name));
        let insert = format!(
            "INSERT INTO {table} ({columns}) OVERRIDING SYSTEM VALUE SELECT * FROM {}",
            body(1)
        );
        match db.execute(&insert, &[&json]).await {
            Ok(_) => Ok(false),
            // Another writer may have inserted the row since the UPDATE.
            Err(error) if error.code() == Some(&SqlState::UNIQUE_VIOLATION) => {
                let updated = db.execute(&update, &values).await.map_err(write_failure)?;
                if updated > 0 { Ok(true) } else { Err(write_failure(error)) }
            }
            Err(error) => Err(write_failure(error)),
        }
    }

    /// After a change that matched nothing: fails if that is because the key has several rows.
    async fn check_unique(&self, db: &Object, parts: &[String]) -> Result<(), OriginError> {
        let by_primary_key =
            self.keyed.columns.iter().map(|c| &c.name).eq(&self.keyed.table.primary_key);
        if !by_primary_key {
            self.select(db, parts).await.map_err(|e| e.with_outcome(WriteOutcome::NotCommitted))?;
        }
        Ok(())
    }
}

impl Origin<String, Row> for Source {
    async fn load(&self, key: &String) -> Result<Option<Row>, OriginError> {
        let parts = self.keyed.spec.parts(key)?;
        self.pool.run(async |db| self.select(db, &parts).await).await
    }

    async fn load_many(&self, keys: &[String]) -> Result<Vec<(String, Row)>, OriginError> {
        let mut arrays = vec![Vec::new(); self.keyed.columns.len()];
        for key in keys {
            arrays
                .iter_mut()
                .zip(self.keyed.spec.parts(key)?)
                .for_each(|(array, part)| array.push(part));
        }
        let query = self.pool.run(async |db| {
            let statement = db.prepare_cached(&self.select_many).await.map_err(failure)?;
            db.query(&statement, &bind(&arrays)).await.map_err(failure)
        });
        let mut seen = HashSet::new();
        let keyed = |row: tokio_postgres::Row| match row.get::<_, i64>(1) as usize {
            n if seen.insert(n) => Ok((keys[n - 1].clone(), Row::json(row.get::<_, &str>(0)))),
            _ => Err(NOT_UNIQUE.into()),
        };
        query.await?.into_iter().map(keyed).collect()
    }

    fn max_batch(&self) -> usize {
        MAX_BATCH_KEYS
    }

    fn keys(&self) -> Option<KeyScan<'_, String>> {
        Some(scan::start(&self.pool, &self.keyed.spec, &self.select_keys))
    }

    async fn estimate_keys(&self) -> Result<Option<u64>, OriginError> {
        let sql = "SELECT reltuples::int8 FROM pg_class WHERE oid = $1::text::regclass";
        let query = self
            .pool
            .run(async |db| db.query_one(sql, &[&self.keyed.table.quoted]).await.map_err(failure));
        Ok(query.await?.get::<_, i64>(0).try_into().ok())
    }

    async fn write(&self, key: &String, body: Option<Row>) -> Result<Written<Row>, OriginError> {
        match body {
            Some(body) => self.store(key, &body).await,
            None => self.remove(key).await,
        }
    }
}
