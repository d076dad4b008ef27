//! List queries. Any column can hold anything, so a score is a number or a text, row by row.

use std::sync::Arc;

use anyhow::{Result, bail};
use rusqlite::params_from_iter;
use rusqlite::types::{Value, ValueRef};
use seawall::{OriginError, Score};

use super::pool::{Pool, failure};
use super::schema::{self, holds_bytes, holds_text, spelled};
use super::table::matches;
use crate::config::{CacheConfig, ListConfig};
use crate::key::KeyType;
use crate::origin::ranks::{Dialect, Plan, Ranked, Ranks, Values, tie_break, unquoted};
use crate::origin::table::{Column, list, quote};

struct Sqlite {
    pool: Arc<Pool>,
    score: String,
}

pub(crate) async fn ranks(
    pool: &Arc<Pool>,
    (table, keyed_by): (&str, &CacheConfig),
    config: &ListConfig,
) -> Result<Ranks> {
    let table = table.to_owned();
    let table = pool.inspect(move |db| schema::table(db, &table)).await?;
    let plan = Plan::new(table.keyed(keyed_by)?, config)?;
    if holds_bytes(&plan.score) {
        return Err(plan.unrankable());
    }
    if let Some((group, _)) = plan.group.as_ref().filter(|(it, _)| holds_bytes(it)) {
        bail!("group {} holds bytes; use a column of integers, text, UUIDs or dates", group.name);
    }
    let dialect = Sqlite { pool: pool.clone(), score: plan.score.name.clone() };
    plan.ranks(dialect).await
}

fn bind(value: Score, values: &mut Values) -> String {
    values.push(value);
    format!("?{}", values.len())
}

fn stored(value: &Score) -> Option<Value> {
    match value.as_number() {
        Some(number) => number.parse().map(Value::Integer).or(number.parse().map(Value::Real)).ok(),
        None => value.as_text().map(|text| Value::Text(text.into())),
    }
}

impl Dialect for Sqlite {
    fn score(&self) -> String {
        format!("t.{} COLLATE BINARY", quote(&self.score))
    }

    fn score_value(&self, score: &Score, values: &mut Values) -> Option<String> {
        Some(bind(score.clone(), values))
    }

    fn read_score(&self, json: &str) -> Result<Score, OriginError> {
        if json.starts_with('"') {
            return Ok(Score::text(&unquoted(json)));
        }
        Ok(json.parse::<i64>().map(Score::from).or(json.parse::<f64>().map(Score::from))?)
    }

    fn tie(&self, column: &Column, kind: KeyType) -> String {
        let name = format!("t.{}", quote(&column.name));
        match kind {
            KeyType::Int | KeyType::IntOrText if column.key_type == Some(kind) => name,
            KeyType::Int if column.key_type == Some(KeyType::IntOrText) => {
                format!("iif(typeof({name}) = 'integer', {name}, NULL)")
            }
            KeyType::Int => {
                let number = format!("CAST({name} AS INTEGER)");
                format!("iif(CAST({number} AS TEXT) = CAST({name} AS TEXT), {number}, NULL)")
            }
            KeyType::Uuid | KeyType::UuidOrText => {
                let bytes = format!("iif(typeof({name}) = 'blob', {name}, unhex({name}, '-{{}}'))");
                let other = if kind == KeyType::Uuid { "NULL".into() } else { spelled(&name) };
                format!("iif(length({bytes}) = 16, lower(hex({bytes})), {other})")
            }
            KeyType::TextAsciiNocase => format!("lower({name})"),
            KeyType::TextPadded => format!("rtrim({name})"),
            _ if holds_text(column) => format!("{name} COLLATE BINARY"),
            _ => format!("{} COLLATE BINARY", spelled(&name)),
        }
    }

    fn tie_value(&self, _: &Column, kind: KeyType, part: &str, values: &mut Values) -> String {
        bind(tie_break(kind, part), values)
    }

    fn in_group(&self, column: &Column, kind: KeyType, group: &str, values: &mut Values) -> String {
        let value = bind(Score::text(group), values);
        match kind {
            // One value, unlike a list of spellings, lets an index on the group give the order too.
            KeyType::Int => format!("t.{} = CAST({value} AS INTEGER)", quote(&column.name)),
            KeyType::Text if holds_text(column) => {
                format!("t.{} = {value} COLLATE BINARY", quote(&column.name))
            }
            _ => matches(column, kind, &value),
        }
    }

    async fn select(
        &self,
        parts: usize,
        from: String,
        values: Values,
    ) -> Result<Vec<Ranked>, OriginError> {
        let ties = list(0..parts, ", ", |i, _| format!("CAST(r.k{i} AS TEXT)"));
        let (sql, name) = (format!("SELECT r.s, {ties} {from}"), self.score.clone());
        let query = self.pool.run(move |db, _| {
            let mut statement = db.prepare(&sql).map_err(failure)?;
            let values = params_from_iter(values.iter().map(stored));
            let (mut rows, mut ranked) = (statement.query(values).map_err(failure)?, Vec::new());
            while let Some(row) = rows.next().map_err(failure)? {
                let score = match row.get_ref(0)? {
                    ValueRef::Null => Score::NULL,
                    ValueRef::Integer(number) => number.into(),
                    ValueRef::Real(number) => number.into(),
                    ValueRef::Text(text) => Score::text(&String::from_utf8_lossy(text)),
                    ValueRef::Blob(_) => return Err(format!("score {name} holds a blob").into()),
                };
                ranked.push(((1..=parts).map(|i| row.get(i)).collect::<Result<_, _>>()?, score));
            }
            Ok(ranked)
        });
        query.await
    }
}
