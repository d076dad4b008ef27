//! List queries. A score travels as the JSON that its row has, and comes back cast to its own type.

use std::sync::Arc;

use anyhow::Result;
use seawall::{OriginError, Score};
use tokio_postgres::types::Type;

use super::error::{class, failure};
use super::pool::{Pool, texts};
use super::schema;
use super::table::matches;
use crate::config::{CacheConfig, ListConfig};
use crate::key::KeyType;
use crate::origin::ranks::{Dialect, Plan, Ranked, Ranks, Values, foreign_cursor, time, unquoted};
use crate::origin::table::{Column, Handling, list, quote};

const NUMBERS: [Type; 6] =
    [Type::INT2, Type::INT4, Type::INT8, Type::FLOAT4, Type::FLOAT8, Type::NUMERIC];
const TIMES: [Type; 3] = [Type::DATE, Type::TIMESTAMP, Type::TIMESTAMPTZ];

struct Postgres {
    pool: Arc<Pool>,
    score: String,
    score_type: Type,
}

pub(crate) async fn ranks(
    pool: &Arc<Pool>,
    (table, keyed_by): (&str, &CacheConfig),
    config: &ListConfig,
) -> Result<Ranks> {
    let plan = Plan::new(schema::table(pool, table).await?.keyed(keyed_by)?, config)?;
    // Beside a NULL, a domain gives way to its base type.
    let (score, table) = (quote(&plan.score.name), &plan.keyed.table.quoted);
    let sql =
        format!("SELECT pg_typeof(coalesce((SELECT {score} FROM {table} LIMIT 0), NULL))::oid");
    let score_type = Type::from_oid(pool.inspect_one(&sql, &[]).await?.get(0));
    let score_type = score_type.filter(|it| NUMBERS.contains(it) || TIMES.contains(it));
    let score_type = score_type.ok_or_else(|| plan.unrankable())?;
    let dialect = Postgres { pool: pool.clone(), score: plan.score.name.clone(), score_type };
    plan.ranks(dialect).await
}

fn parameter(text: &str, values: &mut Values) -> String {
    values.push(Score::text(text));
    format!("${}::text", values.len())
}

/// The type that a part is compared in, unless that is text.
fn tie_type(column: &Column, kind: KeyType) -> Option<&'static str> {
    match (kind, column.key_type == Some(kind)) {
        (KeyType::Int, true) => Some("int8"),
        (KeyType::Int, false) | (KeyType::WideInt, _) => Some("numeric"),
        (KeyType::Uuid, true) => Some("uuid"),
        (KeyType::Date, true) => Some("date"),
        _ => None,
    }
}

impl Dialect for Postgres {
    fn score(&self) -> String {
        format!("t.{}", quote(&self.score))
    }

    fn score_value(&self, score: &Score, values: &mut Values) -> Option<String> {
        let text =
            if TIMES.contains(&self.score_type) { score.as_text() } else { score.as_number() };
        Some(format!("{}::{}", parameter(text?, values), self.score_type.name()))
    }

    fn read_score(&self, json: &str) -> Result<Score, OriginError> {
        let text = unquoted(json);
        if TIMES.contains(&self.score_type) { time(&text) } else { Score::number(&text) }
    }

    fn tie(&self, column: &Column, kind: KeyType) -> String {
        let name = format!("t.{}", quote(&column.name));
        match (tie_type(column, kind), kind) {
            (Some("numeric"), KeyType::Int) => {
                format!("substring({name}::text FROM '^(0|-?[1-9][0-9]*)$')::numeric")
            }
            (Some(_), _) => name,
            (None, KeyType::Text | KeyType::TextPadded) => format!("{name}::text COLLATE \"C\""),
            (None, _) if column.handling == Handling::OtherCase => {
                format!("lower({name}::text COLLATE \"default\") COLLATE \"C\"")
            }
            (None, _) => format!("lower({name}::text) COLLATE \"C\""),
        }
    }

    fn tie_value(&self, column: &Column, kind: KeyType, part: &str, values: &mut Values) -> String {
        format!("{}::{}", parameter(part, values), tie_type(column, kind).unwrap_or("text"))
    }

    fn in_group(&self, column: &Column, kind: KeyType, group: &str, values: &mut Values) -> String {
        matches(column, kind, &parameter(group, values))
    }

    async fn select(
        &self,
        parts: usize,
        from: String,
        values: Values,
    ) -> Result<Vec<Ranked>, OriginError> {
        let ties = list(0..parts, ", ", |i, _| format!("r.k{i}::text"));
        let sql = format!("SELECT to_json(r.s)::text, {ties} {from}");
        let values: Vec<_> = values.iter().map(Score::as_text).collect();
        let params = texts(&values);
        let query = self.pool.read(&sql, &params, |error| match class(&error) {
            // Of all the values, only a cursor's can fail to be cast.
            Some("22") if values.len() > parts => foreign_cursor(),
            _ => failure(error),
        });
        let ranked = |row: tokio_postgres::Row| {
            let score = row.get::<_, Option<&str>>(0).map(|json| self.read_score(json));
            let score = score.transpose().map_err(|why| format!("score {}: {why}", self.score))?;
            Ok(((1..=parts).map(|i| row.get(i)).collect(), score.into()))
        };
        query.await?.into_iter().map(ranked).collect()
    }
}
