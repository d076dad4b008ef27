//! A table as every SQL database describes it: its columns, and the key that it is read by.

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::shape::Shape;
use crate::config::CacheConfig;
use crate::key::{KeySpec, KeyType};
use crate::suggest::nearest;

/// Only its names are part of a description, so that a new column makes no new one.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Table {
    /// As people write it.
    pub(crate) name: String,
    pub(super) quoted: String,
    #[serde(skip)]
    pub(super) columns: Vec<Column>,
    pub(crate) primary_key: Vec<String>,
    /// What `text-nocase` comes to in this database.
    #[serde(skip, default = "plain_nocase")]
    pub(super) nocase: KeyType,
}

fn plain_nocase() -> KeyType {
    KeyType::TextNocase
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Column {
    pub(super) name: String,
    pub(super) sql_type: String,
    /// The key type whose equality is this column's, if there is one.
    pub(super) key_type: Option<KeyType>,
    /// The database computes it, so a write leaves it out.
    #[serde(skip)]
    pub(super) generated: bool,
    #[serde(skip)]
    pub(super) handling: Handling,
}

/// What a column of PostgreSQL needs that its declared type does not say.
#[derive(Clone, Default, PartialEq)]
pub(super) enum Handling {
    #[default]
    Plain,
    /// Its equality is an operator in this quoted schema, which the search path may not have.
    Citext(String),
    /// It is read as a JSON object, and cannot be written as one.
    Hstore,
    /// Its collation and the database's give different letters a case.
    OtherCase,
}

/// A table with the key that a cache reads it by.
pub(super) struct Keyed {
    pub(super) table: Table,
    pub(super) columns: Vec<Column>,
    pub(super) spec: KeySpec,
    pub(super) shape: Shape,
}

/// What a table's constraints say about the ways that it is read.
#[derive(Default)]
pub(crate) struct Constraints {
    /// The columns of each unique index.
    pub(crate) unique: Vec<Vec<String>>,
    /// Those of one column.
    pub(crate) foreign: Vec<ForeignKey>,
}

pub(crate) struct ForeignKey {
    pub(crate) column: String,
    pub(super) parent: String,
    pub(super) parents_column: String,
}

/// A database's way to quote a name.
pub(super) type Quote = fn(&str) -> String;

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

impl Column {
    /// The type by which its values are spelled alike in a row's JSON, in a key and in the log.
    pub(super) fn value_type(&self) -> Option<KeyType> {
        self.key_type.or((self.sql_type == "boolean").then_some(KeyType::Text))
    }
}

impl Table {
    /// Each column's name and type.
    pub(super) fn layout(&self) -> Vec<String> {
        self.columns.iter().map(|column| format!("{} {}", column.name, column.sql_type)).collect()
    }

    pub(super) fn column(&self, name: &str) -> Result<&Column, String> {
        find(&self.columns, name, |column| &column.name)
            .map_err(|rest| format!("table {:?} has no column {rest}", self.name))
    }

    pub(crate) fn column_names(&self) -> impl Iterator<Item = &str> + Clone {
        self.columns.iter().map(|column| column.name.as_str())
    }

    /// Why the table cannot be served by these columns, or with none by its primary key, if it cannot.
    pub(crate) fn fault(&self, key: &[String]) -> Option<String> {
        let config = CacheConfig { key: key.into(), ..CacheConfig::default() };
        self.clone().keyed(&config).err().map(|fault| fault.to_string())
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
        let shape = Shape::new(&self, &columns, config)?;
        for tag in &config.tags {
            let column = &self.column(tag).map_err(anyhow::Error::msg).context("tags")?.name;
            ensure!(column == tag, "tags: write {tag:?} as the table does: {column:?}");
            ensure!(shape.shows(tag), "tags: add {tag:?} to `columns`");
        }
        let spec = key_spec(config, &columns, self.nocase)?;
        Ok(Keyed { table: self, columns, spec, shape })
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
        Some(KeyType::Int) => Ok(column
            .key_type
            .filter(|own| matches!(own, KeyType::Unsigned | KeyType::WideInt))
            .unwrap_or(KeyType::Int)),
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

impl Keyed {
    pub(super) fn describe(&self) -> String {
        let key = list(&self.columns, ", ", |_, column| column.name.clone());
        format!("table {} by {key}{}", self.table.name, self.shape.describe())
    }

    /// The table, or a subquery of the rows that `where` lets through. It takes an alias.
    pub(super) fn shown_rows(&self, quote: Quote) -> String {
        self.shape.shown_rows(&self.table.quoted, quote)
    }

    pub(super) fn is_writable(&self, column: &Column) -> bool {
        self.shape.shows(&column.name) || self.columns.iter().any(|part| part.name == column.name)
    }

    pub(super) fn parts(&self) -> impl Iterator<Item = (&Column, KeyType)> {
        self.columns.iter().zip(self.spec.0.iter().copied())
    }

    /// Whether a unique index on these columns keeps two rows from having one key.
    pub(super) fn is_unique_by(&self, indexed: &[String]) -> bool {
        let by_own_equality = |name: &String| {
            self.parts().any(|(column, kind)| column.name == *name && column.key_type == Some(kind))
        };
        !indexed.is_empty() && indexed.iter().all(by_own_equality)
    }
}
