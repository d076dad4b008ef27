//! A table as every SQL database describes it: choosing its key, and reading a PUT against it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use seawall::{OriginError, Written};
use serde_json::value::{RawValue, to_raw_value};

use crate::config::CacheConfig;
use crate::key::{KeySpec, KeyType};
use crate::row::Row;
use crate::suggest::nearest;

#[derive(Clone)]
pub(crate) struct Table {
    /// As people write it.
    pub(crate) name: String,
    pub(super) quoted: String,
    pub(super) columns: Vec<Column>,
    pub(crate) primary_key: Vec<String>,
    /// What `text-nocase` comes to in this database.
    pub(super) nocase: KeyType,
}

#[derive(Clone)]
pub(super) struct Column {
    pub(super) name: String,
    pub(super) sql_type: String,
    /// The key type whose equality is this column's, if there is one.
    pub(super) key_type: Option<KeyType>,
    /// The database computes it, so a write leaves it out.
    pub(super) generated: bool,
}

/// A table with the key that a cache reads it by.
pub(super) struct Keyed {
    pub(super) table: Table,
    pub(super) columns: Vec<Column>,
    pub(super) spec: KeySpec,
}

/// The columns that a PUT sets, and their values.
pub(super) struct Assignments<'a> {
    pub(super) key: Vec<(&'a Column, Box<RawValue>)>,
    pub(super) others: Vec<(&'a Column, Box<RawValue>)>,
}

pub(super) fn quote(identifier: &str) -> String {
    format!("\"{}\"", identifier.replace('"', "\"\""))
}

/// Joins one piece of SQL for each item.
pub(super) fn list<T>(
    items: impl IntoIterator<Item = T>,
    separator: &str,
    sql: impl Fn(usize, T) -> String,
) -> String {
    items.into_iter().enumerate().map(|(i, item)| sql(i, item)).collect::<Vec<_>>().join(separator)
}

/// The item of exactly this name, or else the only one that differs in letter case.
pub(super) fn find<'a, T>(
    items: &'a [T],
    wanted: &str,
    name: fn(&T) -> &str,
) -> Result<&'a T, String> {
    let mut alike = items.iter().filter(|item| name(item).eq_ignore_ascii_case(wanted));
    let only = alike.next().filter(|_| alike.next().is_none());
    let found = items.iter().find(|item| name(item) == wanted).or(only);
    found.ok_or_else(|| format!("{wanted:?}; {}", nearest(wanted, items.iter().map(name))))
}

impl Table {
    pub(super) fn column(&self, name: &str) -> Result<&Column, String> {
        find(&self.columns, name, |column| &column.name)
            .map_err(|rest| format!("table {:?} has no column {rest}", self.name))
    }

    /// Why the table cannot be served by its primary key, if it cannot.
    pub(crate) fn fault(&self) -> Option<String> {
        self.clone().keyed(&CacheConfig::default()).err().map(|fault| fault.to_string())
    }

    pub(super) fn keyed(self, config: &CacheConfig) -> Result<Keyed> {
        let names = if config.key.is_empty() { &self.primary_key } else { &config.key };
        if names.is_empty() {
            bail!(
                "table {:?} has no primary key; in a config, name unique columns with `key`",
                self.name
            );
        }
        let columns =
            names.iter().map(|name| self.column(name).cloned().map_err(anyhow::Error::msg));
        let columns: Vec<Column> = columns.collect::<Result<_>>()?;
        for tag in &config.tags {
            let column = &self.column(tag).map_err(anyhow::Error::msg).context("tags")?.name;
            ensure!(column == tag, "tags: write {tag:?} as the table does: {column:?}");
        }
        let spec = key_spec(config, &columns, self.nocase)?;
        Ok(Keyed { table: self, columns, spec })
    }
}

/// The stated key types, or else those of the columns.
pub(super) fn key_spec(
    config: &CacheConfig,
    columns: &[Column],
    nocase: KeyType,
) -> Result<KeySpec> {
    let (stated, parts) = (config.key_type.len(), columns.len());
    ensure!(
        stated == 0 || stated == parts,
        "`key_type` has {stated} parts, and the key has {parts}"
    );
    let types = columns.iter().enumerate().map(|(i, column)| match config.key_type.get(i) {
        Some(KeyType::TextNocase) => {
            Ok(column.key_type.filter(|own| matches!(own, KeyType::Collated(_))).unwrap_or(nocase))
        }
        Some(KeyType::Int) if column.key_type == Some(KeyType::Unsigned) => Ok(KeyType::Unsigned),
        // Where the database ignores case or padding, so must the cache.
        Some(KeyType::Text) => {
            Ok(column.key_type.filter(|own| own.is_text()).unwrap_or(KeyType::Text))
        }
        Some(stated) => Ok(*stated),
        None => column.key_type.with_context(|| {
            format!(
                "Seawall cannot tell how key {} of type {:?} is spelled; in a config, set \
                 `key_type` (\"text\" matches its exact text)",
                column.name, column.sql_type
            )
        }),
    });
    Ok(KeySpec(types.collect::<Result<_>>()?))
}

impl KeyType {
    pub(super) fn is_text(self) -> bool {
        !matches!(self, Self::Int | Self::Unsigned | Self::Uuid | Self::Date)
    }
}

impl Keyed {
    pub(super) fn describe(&self) -> String {
        format!("table {} by {}", self.table.name, list(&self.columns, ", ", |_, c| c.name.clone()))
    }

    pub(super) fn parts(&self) -> impl Iterator<Item = (&Column, KeyType)> {
        self.columns.iter().zip(self.spec.0.iter().copied())
    }

    /// Reads a PUT's body. It may repeat the key, so that a row can be read, changed and put back.
    pub(super) fn assignments(
        &self,
        key: &str,
        body: &Row,
    ) -> Result<Assignments<'_>, OriginError> {
        let fields: BTreeMap<String, Box<RawValue>> =
            serde_json::from_slice(body.body()).map_err(|error| {
                OriginError::bad_value(format!("the body is not a JSON object: {error}"))
            })?;
        let mut others = Vec::<(&Column, Box<RawValue>)>::new();
        for (name, value) in fields {
            let column = self.table.column(&name).map_err(OriginError::bad_value)?;
            if others.iter().any(|(seen, _)| seen.name == column.name) {
                return Err(OriginError::bad_value(format!("the body sets {name:?} twice")));
            }
            others.push((column, value));
        }
        let mut assigned = Vec::new();
        for ((column, kind), spelled) in
            self.parts().zip(self.spec.parts(body.spelling().unwrap_or(key))?)
        {
            let part = kind.canonical(&spelled)?.into_owned();
            let given = others.iter().position(|(other, _)| other.name == column.name);
            let given = given.map(|at| others.swap_remove(at).1);
            let text = given.map(|raw| serde_json::from_str(raw.get()).unwrap_or(raw.to_string()));
            let text = text.filter(|text| !is_base64_of(text, kind, &part)).unwrap_or(spelled);
            if !kind.canonical(&text).is_ok_and(|spelled| spelled == part) {
                let fault = format!("{:?} in the body is not the key in the URL", column.name);
                return Err(OriginError::bad_value(fault));
            }
            // A new row keeps the spelling that its writer gave it.
            let value = match kind {
                KeyType::Int | KeyType::Unsigned => RawValue::from_string(part)?,
                _ => to_raw_value(if kind.is_text() { &text } else { &part })?,
            };
            assigned.push((column, value));
        }
        others.retain(|(column, _)| !column.generated);
        Ok(Assignments { key: assigned, others })
    }
}

/// A key that is stored as bytes is read as Base64, and may be put back so.
fn is_base64_of(text: &str, kind: KeyType, part: &str) -> bool {
    BASE64_STANDARD.decode(text).is_ok_and(|bytes| match kind {
        KeyType::Uuid => uuid::Uuid::from_slice(&bytes).is_ok_and(|id| id.to_string() == part),
        _ => bytes == part.as_bytes(),
    })
}

/// The error for a row that a trigger or another writer removed before it could be read back.
pub(super) fn vanished() -> OriginError {
    OriginError::conflict("the write left no row with this key")
        .with_outcome(seawall::WriteOutcome::Committed)
}

/// What a write did, given whether the key had a row before it and what it has now. A counting
/// filter relies on this to forget rows.
pub(super) fn written(existed: bool, stored: Option<Row>) -> Written<Row> {
    match (existed, stored) {
        (true, Some(row)) => Written::Updated(row),
        (false, Some(row)) => Written::Value(row),
        (true, None) => Written::Deleted,
        (false, None) => Written::Absent,
    }
}
