//! List queries. Text is compared as UTF-8 bytes, whatever its column's character set.

use std::sync::Arc;

use anyhow::{Result, bail};
use seawall::{OriginError, Score};

use super::literal::{self, base_type, holds_bytes, quote};
use super::table::{candidates, one_of};
use super::{Pool, json, schema};
use crate::config::{CacheConfig, ListConfig};
use crate::key::KeyType;
use crate::origin::ranks::{Dialect, Plan, Ranked, Ranks, Values, time, unquoted};
use crate::origin::table::{Column, Quote, list};

const NUMBERS: [&str; 7] =
    ["tinyint", "smallint", "mediumint", "int", "bigint", "decimal", "double"];
const TIMES: [&str; 3] = ["date", "datetime", "timestamp"];

struct Mysql {
    pool: Arc<Pool>,
    score: Column,
}

pub(crate) async fn ranks(
    pool: &Arc<Pool>,
    (table, keyed_by): (&str, &CacheConfig),
    config: &ListConfig,
) -> Result<Ranks> {
    let plan = Plan::new(schema::table(pool, table).await?.keyed(keyed_by)?, config)?;
    match base_type(&plan.score) {
        "float" => bail!(
            "score {} is a FLOAT, which MySQL rounds when it is read; make it DOUBLE or DECIMAL",
            plan.score.name
        ),
        base if NUMBERS.contains(&base) || TIMES.contains(&base) => {}
        _ => return Err(plan.unrankable()),
    }
    if let Some((key, _)) = plan.keyed.parts().find(|(_, it)| matches!(it, KeyType::Collated(_))) {
        bail!(
            "ties cannot be ordered by key {} of type {:?}; key the cache by an integer, a UUID or \
             text of a _bin collation",
            key.name,
            key.sql_type
        );
    }
    if let Some((group, KeyType::Text)) = plan.group.as_ref().filter(|(it, _)| holds_bytes(it)) {
        bail!("group {} holds bytes; use a column of integers, text, UUIDs or dates", group.name);
    }
    let dialect = Mysql { pool: pool.clone(), score: plan.score.clone() };
    plan.ranks(dialect).await
}

impl Dialect for Mysql {
    const QUOTE: Quote = quote;

    fn score(&self) -> String {
        format!("t.{}", quote(&self.score.name))
    }

    fn score_value(&self, score: &Score, _: &mut Values) -> Option<String> {
        let base = base_type(&self.score);
        if TIMES.contains(&base) {
            return score.as_text().filter(|text| time(text).is_ok()).map(literal::text);
        }
        // A score's number is only digits, signs, a point and an exponent, unless it is not finite.
        let number = score.as_number().filter(|it| it.parse().is_ok_and(f64::is_finite))?;
        Some(match base {
            "decimal" => format!("CAST('{number}' AS {})", self.score.sql_type.split(' ').next()?),
            "double" if !number.contains('e') => format!("({number}e0)"),
            _ => format!("({number})"),
        })
    }

    fn read_score(&self, json: &str) -> Result<Score, OriginError> {
        let text = unquoted(json);
        if TIMES.contains(&base_type(&self.score)) { time(&text) } else { Score::number(&text) }
    }

    fn tie(&self, column: &Column, kind: KeyType) -> String {
        let name = format!("t.{}", quote(&column.name));
        let text = format!("CONVERT({name} USING utf8mb4)");
        let spelled = match kind {
            _ if kind.is_integer() && column.key_type == Some(kind) => return name,
            KeyType::Int | KeyType::Unsigned => return format!("CAST({name} AS SIGNED)"),
            KeyType::Uuid if column.sql_type.ends_with("binary(16)") => {
                format!("LOWER(HEX({name}))")
            }
            KeyType::Uuid => format!("LOWER(REPLACE({text}, '-', ''))"),
            KeyType::TextNocase => format!("LOWER({text})"),
            KeyType::TextPadded => format!("RTRIM({text})"),
            _ if holds_bytes(column) => return name,
            _ => text,
        };
        format!("CAST({spelled} AS BINARY)")
    }

    fn tie_value(&self, column: &Column, kind: KeyType, part: &str, _: &mut Values) -> String {
        match kind {
            _ if kind.is_integer() => literal::integer(part),
            KeyType::Uuid => literal::binary(part.replace('-', "").as_bytes()),
            _ if holds_bytes(column) => literal::key(column, kind, part),
            _ => literal::binary(part.as_bytes()),
        }
    }

    fn in_group(&self, column: &Column, kind: KeyType, group: &str, _: &mut Values) -> String {
        one_of(candidates(column, kind, group))
    }

    async fn select(
        &self,
        parts: usize,
        from: String,
        _: Values,
    ) -> Result<Vec<Ranked>, OriginError> {
        let ties = list(0..parts, ", ", |i, _| format!("r.k{i}"));
        let ranked = |row: mysql_async::Row| {
            let score = json::printed(&row, 0).map(|_| self.read_score(&json::text(&row, 0)));
            let parts = (1..=parts).map(|i| json::text(&row, i).into()).collect();
            Ok((parts, score.transpose()?.into()))
        };
        let rows = self.pool.select(&format!("SELECT r.s, {ties} {from}")).await?;
        rows.into_iter().map(ranked).collect()
    }
}
