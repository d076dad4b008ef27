//! A table's rows as a ranked list, as far as every SQL database does it alike.
//!
//! The library must put rows in exactly the order that the database does. So a score is compared
//! in its own type, and a key by its canonical spelling, whatever the column's collation.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use seawall::{Cache, ListBuilder, ListOrigin, ListQuery, OriginError, Score};
use serde_json::value::RawValue;

use super::table::{Column, Keyed, Quote, list, quote};
use crate::config::{ListConfig, Order};
use crate::key::KeyType;
use crate::row::Row;

type MakeList = dyn Fn(&Cache<String, Row>, &str) -> ListBuilder<String, Row> + Send + Sync;

/// A list's source, found and tried.
pub(crate) struct Ranks {
    pub(crate) builder: Box<MakeList>,
    pub(crate) group: Option<KeyType>,
    /// How it is ranked, for people. Nodes must agree on it to share the list.
    pub(crate) order: String,
}

/// The columns that a list is made of.
pub(super) struct Plan {
    pub(super) keyed: Keyed,
    pub(super) score: Column,
    pub(super) group: Option<(Column, KeyType)>,
    order: Order,
}

/// A query's parameters. A number or a text is all that any of them is.
pub(super) type Values = Vec<Score>;

/// The parts of a row's key, and its score.
pub(super) type Ranked = (Vec<String>, Score);

/// What one database does in its own way. The table is called `t`, and a method that takes
/// [`Values`] adds what its SQL refers to.
pub(super) trait Dialect: Send + Sync + 'static {
    const QUOTE: Quote = quote;

    /// The score, as it is to be compared.
    fn score(&self) -> String;

    /// A cursor's score, or `None` if the column could not hold it.
    fn score_value(&self, score: &Score, values: &mut Values) -> Option<String>;

    /// Reads a score that is not null, as a row's JSON has it.
    fn read_score(&self, json: &str) -> Result<Score, OriginError>;

    /// A part of the key, in a form that sorts as its canonical spelling does, and reads as a
    /// spelling. It is null for a row that cannot be asked for.
    fn tie(&self, column: &Column, kind: KeyType) -> String;

    /// A canonical part, to compare with [`tie`](Self::tie).
    fn tie_value(&self, column: &Column, kind: KeyType, part: &str, values: &mut Values) -> String;

    fn in_group(&self, column: &Column, kind: KeyType, group: &str, values: &mut Values) -> String;

    /// Runs `SELECT ... {from}`. Its table `r` has the score as `s`, and the ties as `k0` and on.
    fn select(
        &self,
        parts: usize,
        from: String,
        values: Values,
    ) -> impl Future<Output = Result<Vec<Ranked>, OriginError>> + Send;
}

impl Plan {
    pub(super) fn new(keyed: Keyed, config: &ListConfig) -> Result<Self> {
        ensure!(!keyed.shape.is_many(), "a cache of `many` rows cannot be ranked; name one by id");
        let column = |name| {
            let column = keyed.table.column(name).map_err(anyhow::Error::msg)?;
            ensure!(keyed.shape.shows(&column.name), "add {name:?} to the cache's `columns`");
            Ok(column.clone())
        };
        let score = column(&config.score).context("score")?;
        let group = config.group.as_deref().map(column).transpose().context("group")?;
        let group = group.map(|column| {
            let kind = column.value_type().map(KeyType::declared).with_context(|| {
                format!(
                    "group {} is of type {:?}; use a column of integers, text, UUIDs or dates",
                    column.name, column.sql_type
                )
            });
            kind.map(|kind| (column, kind))
        });
        Ok(Self { group: group.transpose()?, keyed, score, order: config.order })
    }

    /// The error for a score whose order Seawall cannot follow.
    pub(super) fn unrankable(&self) -> anyhow::Error {
        let Column { name, sql_type, .. } = &self.score;
        anyhow!("score {name} is of type {sql_type:?}; use a column of numbers or timestamps")
    }

    pub(super) async fn ranks(self, dialect: impl Dialect) -> Result<Ranks> {
        let group = self.group.as_ref().map(|(_, kind)| *kind);
        let first = if self.order == Order::Asc { "lowest" } else { "highest" };
        let each = self.group.as_ref().map(|(c, kind)| format!(", for each {} ({kind})", c.name));
        let order = format!("by {}, {first} first{}", self.score.name, each.unwrap_or_default());
        let source = Arc::new(Source { plan: self, dialect });
        let trial = source.select("FALSE", None, 0, 1, Values::new()).await;
        trial.map_err(|error| anyhow!("cannot rank {}: {error}", source.plan.keyed.describe()))?;
        Ok(Ranks {
            builder: Box::new(move |cache, name| cache.list(name, source.clone())),
            group,
            order,
        })
    }
}

/// A timestamp or a date in ISO 8601, which sorts as text while its year has four digits.
pub(super) fn time(text: &str) -> Result<Score, OriginError> {
    let year = text.split_once('-').map_or("", |(year, _)| year);
    let plain = year.len() == 4 && year.bytes().all(|byte| byte.is_ascii_digit());
    if (plain && !text.ends_with("BC")) || matches!(text, "infinity" | "-infinity") {
        return Ok(Score::text(text));
    }
    Err(format!("{text:?} is outside the years 1 to 9999").into())
}

/// What a canonical part of a key sorts as. Numbers come before texts, as in SQLite.
pub(super) fn tie_break(kind: KeyType, part: &str) -> Score {
    let is_number = || part.parse().is_ok_and(f64::is_finite);
    match kind.declared() {
        KeyType::Uuid if KeyType::Uuid.canonical(part).is_ok() => {
            Score::text(&part.replace('-', ""))
        }
        KeyType::Int if kind == KeyType::IntOrText && !is_number() => Score::text(part),
        _ if kind.is_integer() => Score::number(part).unwrap_or(Score::NULL),
        _ => Score::text(part),
    }
}

/// A JSON string's text, or any other value as it is written.
pub(super) fn unquoted(json: &str) -> Cow<'_, str> {
    serde_json::from_str::<String>(json).map_or(json.into(), Cow::Owned)
}

struct Source<D> {
    plan: Plan,
    dialect: D,
}

impl<D: Dialect> Source<D> {
    /// Scores and nulls are asked for apart, so that a plain index on the score serves both, in
    /// either direction.
    async fn select(
        &self,
        in_group: &str,
        after: Option<&(String, Score)>,
        offset: usize,
        limit: usize,
        mut values: Values,
    ) -> Result<Vec<Ranked>, OriginError> {
        let (keyed, score) = (&self.plan.keyed, self.dialect.score());
        let ties: Vec<_> = keyed.parts().map(|(c, kind)| self.dialect.tie(c, kind)).collect();
        let (direction, onward) =
            if self.plan.order == Order::Asc { ("ASC", '>') } else { ("DESC", '<') };
        let (mut scored, mut nulls) = (format!("{score} IS NOT NULL"), format!("{score} IS NULL"));
        if let Some((key, at)) = after {
            let later_key = format!("({}) > ({})", ties.join(", "), self.key(key, &mut values)?);
            if *at == Score::NULL {
                (scored, nulls) = ("FALSE".into(), format!("{nulls} AND {later_key}"));
            } else {
                let at = self.dialect.score_value(at, &mut values).ok_or_else(foreign_cursor)?;
                scored =
                    format!("{score} {onward}= {at} AND ({score} {onward} {at} OR {later_key})");
            }
        }
        let named = list(&ties, ", ", |i, tie| format!("{tie} AS k{i}"));
        let present = list(&ties, " AND ", |_, tie| format!("{tie} IS NOT NULL"));
        let (table, ties, most) = (keyed.shown_rows(D::QUOTE), ties.join(", "), offset + limit);
        let rows =
            format!("SELECT {score} AS s, {named} FROM {table} t WHERE {in_group} AND {present}");
        let from = format!(
            "FROM (SELECT * FROM ({rows} AND {scored} ORDER BY {score} {direction}, {ties} LIMIT {most}) a \
             UNION ALL SELECT * FROM ({rows} AND {nulls} ORDER BY {ties} LIMIT {most}) b) r \
             ORDER BY r.s IS NULL, r.s {direction}, {} LIMIT {limit} OFFSET {offset}",
            list(&keyed.columns, ", ", |i, _| format!("r.k{i}"))
        );
        self.dialect.select(keyed.columns.len(), from, values).await
    }

    /// A cursor's key, which has not passed the door.
    fn key(&self, key: &str, values: &mut Values) -> Result<String, OriginError> {
        let keyed = &self.plan.keyed;
        if !keyed.spec.canonical(key).is_ok_and(|canonical| canonical == key) {
            return Err(foreign_cursor());
        }
        let parts = keyed.parts().zip(keyed.spec.parts(key)?);
        let parts = parts.map(|((c, kind), part)| self.dialect.tie_value(c, kind, &part, values));
        Ok(parts.collect::<Vec<_>>().join(", "))
    }
}

pub(super) fn foreign_cursor() -> OriginError {
    OriginError::bad_value("this is not a cursor of the list; pass a page's `next` unchanged")
}

impl<D: Dialect> ListOrigin<String, Row> for Arc<Source<D>> {
    fn place(&self, row: &Row) -> Result<Option<(String, Score)>, OriginError> {
        let fields: HashMap<Cow<'_, str>, &RawValue> = serde_json::from_slice(row.body())?;
        let field = |column: &Column| match fields.get(&*column.name).map(|json| json.get()) {
            Some(json) => Ok((json != "null").then_some(json)),
            None => Err(format!("the row has no column {:?}", column.name)),
        };
        let group = match &self.plan.group {
            Some((column, kind)) => field(column)?.and_then(|json| canonical(json, *kind)),
            None => Some(String::new()),
        };
        let Some(group) = group else { return Ok(None) };
        let score = field(&self.plan.score)?.map(|json| self.dialect.read_score(json));
        let named = |error| format!("score {}: {error}", self.plan.score.name);
        Ok(Some((group, score.transpose().map_err(named)?.into())))
    }

    async fn load(&self, query: &ListQuery<String>) -> Result<Vec<(String, Score)>, OriginError> {
        let mut values = Values::new();
        let in_group = match &self.plan.group {
            Some((column, kind)) => self.dialect.in_group(column, *kind, &query.group, &mut values),
            None => "TRUE".into(),
        };
        let rows = self.select(&in_group, query.after.as_ref(), query.offset, query.limit, values);
        let keyed = |(parts, score): Ranked| Ok((self.plan.keyed.spec.join(&parts)?, score));
        rows.await?.into_iter().map(keyed).collect()
    }

    fn tie_break(&self, key: &String) -> Vec<Score> {
        let spec = &self.plan.keyed.spec;
        let score = |(kind, part): (&KeyType, String)| tie_break(*kind, &part);
        spec.0.iter().zip(spec.parts(key).unwrap_or_default()).map(score).collect()
    }
}

/// The canonical spelling of a JSON value, if it has one. A UUID may be stored as sixteen bytes.
pub(super) fn canonical(json: &str, kind: KeyType) -> Option<String> {
    let text = unquoted(json);
    let from_bytes = || {
        let bytes = BASE64_STANDARD.decode(&*text).ok().filter(|_| kind == KeyType::Uuid)?;
        Some(uuid::Uuid::from_slice(&bytes).ok()?.to_string())
    };
    kind.canonical(&text).ok().map(Cow::into_owned).or_else(from_bytes)
}
