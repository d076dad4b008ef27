//! A table's rows: loads, bounds and the list of keys.
//!
//! MySQL compares loosely: `'7abc'` equals 7. So SQL only narrows the rows down, and a row belongs
//! to a key if its own key is spelled the same. The key scan spells it the same way, and so the
//! gate and the origin always agree.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context, Result};
use seawall::{KeyScan, MAX_BATCH_KEYS, Origin, OriginError, Written};

use super::literal::{self, quote};
use super::write::Writer;
use super::{Pool, access, json, scan, schema};
use crate::key::KeyType;
use crate::origin::Serving;
use crate::origin::batch::{Batch, Bounds};
use crate::origin::table::{Column, Keyed, list};
use crate::origin::watch::Neighbours;
use crate::origin::{Findings, Rows, not_unique};
use crate::row::Row;

pub(super) struct Source {
    pub(super) pool: Arc<Pool>,
    pub(super) keyed: Keyed,
    /// An index keeps two rows from having one key.
    pub(super) is_unique: bool,
    documents: HashSet<String>,
    /// The key's columns and then the row, which may not show them. A condition follows.
    select: String,
    /// The same, whatever `where` says of the row.
    pub(super) select_stored: String,
    order_by: String,
    select_keys: String,
    bounds: Bounds,
    neighbours: Neighbours,
}

pub(super) async fn rows(
    pool: &Arc<Pool>,
    keyed: Keyed,
    Serving { writable, bounds, neighbours }: Serving,
) -> Result<Rows> {
    let (from, spec, described) = (&keyed.table.quoted, keyed.spec.clone(), keyed.describe());
    let key = list(&keyed.columns, ", ", |_, column| format!("t.{}", quote(&column.name)));
    let columns = keyed.shape.select_list(quote);
    let [select, select_stored] = [&keyed.shown_rows(quote), from]
        .map(|rows| format!("SELECT {key}, {columns} FROM {rows} t WHERE"));
    let order_by = keyed.shape.order_by(quote);
    let read = pool.inspect(&format!("{select} FALSE {order_by}")).await;
    read.with_context(|| format!("cannot read {described}, which needs GRANT SELECT on it"))?;
    let (mut findings, mut is_unique) = (Findings::default(), false);
    if writable {
        findings.faults = access::write_faults(pool, &keyed).await?;
        // A user with grants on columns alone may not see the indexes.
        let indexes = schema::unique_indexes(pool, from).await.unwrap_or_default();
        is_unique = indexes.iter().any(|columns| keyed.is_unique_by(columns));
    }
    let source = Source {
        pool: pool.clone(),
        is_unique,
        bounds,
        documents: json::documents(&keyed.table.columns),
        select,
        select_stored,
        order_by,
        neighbours,
        select_keys: format!("SELECT {key} FROM {from} t"),
        keyed,
    };
    Ok(Rows {
        findings,
        columns: source.keyed.table.layout(),
        ..Rows::new(source, spec, described)
    })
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
        _ if literal::holds_bytes(column) && literal::escaped_bytes(part).is_some() => {
            (name, vec![value(part), literal::binary(part.as_bytes())])
        }
        _ => (name, vec![value(part)]),
    }
}

impl Source {
    /// A condition that holds for the rows of these keys, and perhaps for a few more.
    pub(super) fn matching(&self, keys: &[String]) -> Result<String, OriginError> {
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
    pub(super) fn claim(
        &self,
        keys: &[String],
        rows: &[mysql_async::Row],
    ) -> Result<Vec<(String, Row)>, OriginError> {
        let (wanted, mut batch) = (keys.iter().collect(), self.bounds.batch(keys));
        rows.iter().try_for_each(|row| self.offer(row, &wanted, &mut batch))?;
        Ok(batch.finish())
    }

    /// Adds the row to the batch if its key is wanted.
    fn offer(
        &self,
        row: &mysql_async::Row,
        wanted: &HashSet<&String>,
        batch: &mut Batch,
    ) -> Result<(), OriginError> {
        match json::key(&self.keyed.spec, row).filter(|key| wanted.contains(key)) {
            Some(key) => {
                batch.add(key, json::encode(row, self.keyed.columns.len(), &self.documents)?)
            }
            None => Ok(()),
        }
    }
}

pub(super) fn one_of((name, values): (String, Vec<String>)) -> String {
    format!("{name} IN ({})", values.join(", "))
}

impl Origin<String, Row> for Source {
    async fn load(&self, key: &String) -> Result<Option<Row>, OriginError> {
        Ok(self.load_many(std::slice::from_ref(key)).await?.pop().map(|(_, row)| row))
    }

    async fn load_many(&self, keys: &[String]) -> Result<Vec<(String, Row)>, OriginError> {
        // A key that is not unique could match the whole table.
        let most = 2 * self.bounds.too_many_rows(keys.len()) + 100;
        let sql =
            format!("{} {} {} LIMIT {most}", self.select, self.matching(keys)?, self.order_by);
        let (wanted, mut batch, mut rows) = (keys.iter().collect(), self.bounds.batch(keys), 0);
        let mut take = |row| {
            rows += 1;
            if rows == most { Err(not_unique()) } else { self.offer(&row, &wanted, &mut batch) }
        };
        self.pool.select_each(&sql, &mut take).await?;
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
        // Unlike `information_schema`, which MySQL refreshes once a day, this is current.
        let plan =
            self.pool.select(&format!("EXPLAIN FORMAT=TRADITIONAL {}", self.select_keys)).await?;
        Ok(plan.first().and_then(|step| step.get_opt("rows")?.ok()))
    }

    async fn write(&self, key: &String, body: Option<Row>) -> Result<Written<Row>, OriginError> {
        let news = self.neighbours.news_of(&self.keyed);
        news.tell(Writer::new(self, key, news.rows())?.write(body.as_ref())).await
    }
}
