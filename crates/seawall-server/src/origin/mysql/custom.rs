//! Rows from the user's own SQL.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use seawall::{KeyScan, Origin, OriginError};

use super::pool::Pool;
use super::{json, literal, scan, schema};
use crate::config::CacheConfig;
use crate::key::{KeySpec, KeyType};
use crate::origin::Rows;
use crate::origin::Serving;
use crate::origin::batch::Bounds;
use crate::origin::computed;
use crate::origin::custom::{
    compared, describe, ensure_width, is_count, mentions, parameter_spec, parameters,
};
use crate::origin::table::{Column, Table};
use crate::row::Row;

/// The type of a parameter that is a `LIMIT` or an `OFFSET`, where MySQL takes only bare digits.
const COUNT: &str = "a number of rows";

struct Source {
    pool: Arc<Pool>,
    bounds: Bounds,
    spec: KeySpec,
    /// For each part of the key, the column that it is compared with.
    columns: Vec<Column>,
    load: Template,
    documents: HashSet<String>,
    select_keys: Option<String>,
}

/// SQL cut at its parameters.
pub(super) struct Template {
    /// The text before each parameter, and the part of the key that it takes.
    pieces: Vec<(String, usize)>,
    end: String,
}

pub(super) async fn rows(
    pool: &Arc<Pool>,
    load: &str,
    keys: Option<&str>,
    config: &CacheConfig,
    Serving { bounds, .. }: Serving,
) -> Result<Rows> {
    let mut tables = Vec::new();
    for name in schema::names(pool, &pool.database).await? {
        if mentions(load, &name) {
            tables.push(schema::describe(pool, &(pool.database.clone(), name)).await?);
        }
    }
    let subquery = Template::parse(&format!("SELECT * FROM ({load}\n) seawall_row"));
    let parts = subquery.pieces.iter().map(|(_, part)| part + 1).max().unwrap_or(0);
    let columns =
        (0..parts).map(|part| subquery.column(part, &tables)).collect::<Result<Vec<_>>>()?;
    pool.inspect(&format!("{} LIMIT 0", subquery.with_nulls())).await.context("`load` is wrong")?;
    // MariaDB drops the order of a subquery.
    let load = match config.many {
        true => Template::parse(load),
        false => Template { end: format!("{} LIMIT 2", subquery.end), ..subquery },
    };
    let spec = parameter_spec(config, &columns, KeyType::TextNocase)?;
    let select_keys = match keys {
        Some(keys) => Some(select_keys(pool, keys, parts).await?),
        None => None,
    };
    let documents = json::documents(tables.iter().flat_map(|table| &table.columns));
    let source = Source {
        pool: pool.clone(),
        bounds,
        spec: spec.clone(),
        columns,
        load,
        documents,
        select_keys,
    };
    Ok(Rows::new(source, spec, describe(config)))
}

pub(super) async fn keys_only(pool: &Arc<Pool>, keys: &str, config: &CacheConfig) -> Result<Rows> {
    let spec = computed::key_spec(config)?;
    let state = (pool.clone(), spec.clone(), select_keys(pool, keys, spec.0.len()).await?);
    Ok(Rows::computed_with_keys(spec, state, |(pool, spec, sql)| scan::start(pool, spec, sql)))
}

/// The statement that scans `keys`, once that has been tried.
async fn select_keys(pool: &Pool, keys: &str, parts: usize) -> Result<String> {
    let select = format!("SELECT * FROM ({keys}\n) seawall_keys");
    // The outer join gives one row of NULLs, which shows how wide a row is.
    let sql = format!("SELECT k.* FROM (SELECT 1) one LEFT JOIN ({select} LIMIT 0) k ON TRUE");
    let rows = pool.inspect(&sql).await.context("`keys` is wrong")?;
    ensure_width(rows.first().map_or(0, |row| row.len()), parts).map(|()| select)
}

impl Template {
    /// Finds `$1` and `?`, outside quotes and comments.
    pub(super) fn parse(sql: &str) -> Self {
        let (bytes, mut pieces, mut from, mut at) = (sql.as_bytes(), Vec::new(), 0, 0);
        let past =
            |at: usize, end: &str| sql[at..].find(end).map_or(sql.len(), |n| at + n + end.len());
        let in_word =
            |at: usize| at > 0 && (bytes[at - 1].is_ascii_alphanumeric() || bytes[at - 1] == b'_');
        while at < bytes.len() {
            at = match bytes[at..] {
                [b'#', ..] | [b'-', b'-', b' ' | b'\t' | b'\n' | b'\r', ..] => past(at, "\n"),
                [b'/', b'*', ..] => past(at + 2, "*/"),
                [quote @ (b'\'' | b'"' | b'`'), ..] => {
                    let mut end = at + 1;
                    while end < bytes.len() && bytes[end] != quote {
                        end += if bytes[end] == b'\\' && quote != b'`' { 2 } else { 1 };
                    }
                    end + 1
                }
                [b'?', ..] | [b'$', b'1'..=b'9', ..] if !in_word(at) => {
                    let digits = bytes[at + 1..].iter().take_while(|b| b.is_ascii_digit()).count();
                    let number = sql[at + 1..][..digits].parse().unwrap_or(pieces.len() + 1);
                    pieces.push((sql[from..at].to_owned(), number.max(1) - 1));
                    from = at + 1 + digits;
                    from
                }
                _ => at + 1,
            };
        }
        Self { pieces, end: sql[from..].into() }
    }

    /// The SQL with no key in it. A number of rows cannot be NULL.
    pub(super) fn with_nulls(&self) -> String {
        self.fill(|part| if self.counts_rows(part) { "0" } else { "NULL" }.into())
    }

    fn counts_rows(&self, part: usize) -> bool {
        let mut sql = String::new();
        self.pieces.iter().any(|(before, used)| {
            sql = format!("{sql}0{before}");
            *used == part && is_count(&sql)
        })
    }

    fn fill(&self, value: impl Fn(usize) -> String) -> String {
        let pieces = self.pieces.iter().map(|(before, part)| format!("{before} {} ", value(*part)));
        pieces.collect::<String>() + &self.end
    }

    /// MySQL does not type parameters, so this goes by `column = $1` among `tables`.
    fn column(&self, part: usize, tables: &[Table]) -> Result<Column> {
        let name = format!("${}", part + 1);
        let uses: Vec<_> = self.pieces.iter().filter(|(_, used)| *used == part).collect();
        ensure!(!uses.is_empty(), "`load` does not use {name}");
        if self.counts_rows(part) {
            let (sql_type, key_type) = (COUNT.into(), Some(KeyType::Int));
            return Ok(Column { name, sql_type, key_type, ..Column::default() });
        }
        let words = uses.iter().map(|(before, _)| compared(before));
        let mut found =
            words.flat_map(|word| tables.iter().filter_map(|table| table.column(word).ok()));
        let agreed =
            found.next().filter(|first| found.all(|other| other.key_type == first.key_type));
        let (sql_type, key_type) = agreed.map_or(("unknown", None), |c| (&*c.sql_type, c.key_type));
        Ok(Column { name, sql_type: sql_type.into(), key_type, ..Column::default() })
    }
}

impl Origin<String, Row> for Source {
    async fn load(&self, key: &String) -> Result<Option<Row>, OriginError> {
        let parts = parameters(&self.spec, key)?;
        let mut batch = self.bounds.batch(std::slice::from_ref(key));
        let is_count = |i: usize| self.columns[i].sql_type == COUNT;
        if (0..parts.len()).any(|i| is_count(i) && parts[i].parse::<u64>().is_err()) {
            return Ok(batch.only());
        }
        let sql = self.load.fill(|i| match (&self.columns[i], self.spec.0[i]) {
            _ if is_count(i) => parts[i].to_string(),
            // Whatever it is compared with must not take other spellings for equal.
            (column, KeyType::Text) if column.sql_type == "unknown" => {
                format!("CAST({} AS BINARY)", literal::text(&parts[i]))
            }
            (column, kind) => literal::key(column, kind, &parts[i]),
        });
        let mut take = |row| batch.add(key.clone(), json::encode(&row, 0, &self.documents)?);
        match self.bounds.max_rows {
            Some(_) => self.pool.select_each(&sql, &mut take).await?,
            None => self.pool.select(&sql).await?.into_iter().try_for_each(take)?,
        }
        Ok(batch.only())
    }

    fn keys(&self) -> Option<KeyScan<'_, String>> {
        Some(scan::start(&self.pool, &self.spec, self.select_keys.as_ref()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_are_found_outside_quotes_and_comments() {
        let filled = |sql| Template::parse(sql).fill(|part| format!("<{part}>"));
        let inert = "'é$1\\'?' \"?\" `a?` a$1 /* $1 */ -- ?\n # $1\n";
        assert_eq!(filled(&format!("{inert}$2,$1,$2")), format!("{inert} <1> , <0> , <1> "));
        let filled = |sql| Template::parse(sql).fill(|part| format!("<{part}>"));
        assert_eq!(filled("a=? AND b=? '\\"), "a= <0>  AND b= <1>  '\\");
    }
}
