//! A value's tags: `column=value` for each of its cache's `tags`, and `table.column=value` for each row
//! that it was made from.
//!
//! The log, a value's JSON and an application each spell a value in their own way, so a row's tag has
//! the canonical spelling of its column's type.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;
use seawall::MAX_KEY_BYTES;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::key::{KeySpec, KeyType};
use crate::origin::ranks::{canonical, unquoted};
use crate::row::Row;
use crate::suggest::nearest;

/// The most tags that are warned of, for each cache.
const MOST_WARNINGS: usize = 20;

/// A tag that is cut short stands for more rows, which only costs loads.
pub(super) fn of_row(table: &str, column: &str, value: &str) -> String {
    let mut tag = format!("{table}.{column}={value}");
    tag.truncate(tag.floor_char_boundary(MAX_KEY_BYTES));
    tag
}

/// Is invalidated by a change to any row of the table.
pub(super) fn any_row(table: &str) -> String {
    format!("{table}.*")
}

/// Is invalidated when all of the table's rows may have changed.
pub(super) fn every_row(table: &str) -> String {
    format!("{table}.*=*")
}

/// A column whose changed values are invalidated as tags.
#[derive(Serialize, Deserialize)]
pub(super) struct Dependency {
    pub(super) table: String,
    pub(super) column: String,
    pub(super) kind: KeyType,
    pub(super) found_in: Place,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Place {
    Field(String),
    PartOfKey(usize),
    /// Among the tags that a computed value is filled with.
    Fill,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Tagger {
    cache: String,
    key: KeySpec,
    is_computed: bool,
    /// The cache's `tags`.
    columns: Vec<String>,
    pub(super) dependencies: Vec<Dependency>,
    /// The tables for which a computed value may name [`any_row`].
    pub(super) tables: Vec<String>,
    /// Those of them that a value depends on whole, unless it names some of their rows.
    pub(super) presumed: Vec<String>,
    #[serde(skip)]
    warned: Mutex<BTreeSet<String>>,
}

impl Tagger {
    pub(crate) fn new(cache: &str, config: &crate::config::CacheConfig, key: &KeySpec) -> Self {
        Self {
            cache: cache.into(),
            key: key.clone(),
            is_computed: config.computed,
            columns: config.tags.clone(),
            dependencies: Vec::new(),
            tables: Vec::new(),
            presumed: Vec::new(),
            warned: Mutex::default(),
        }
    }

    pub(crate) fn gives_tags(&self) -> bool {
        self.is_computed || !self.columns.is_empty() || !self.dependencies.is_empty()
    }

    pub(crate) fn of(&self, key: &str, row: &Row) -> Vec<String> {
        let needs_json = !self.columns.is_empty()
            || self.dependencies.iter().any(|it| matches!(it.found_in, Place::Field(_)));
        let objects = match needs_json {
            true => serde_json::from_slice(row.body()).map_or(Vec::new(), objects),
            false => Vec::new(),
        };
        let mut tags = BTreeSet::from_iter(row.tags().iter().map(|tag| self.respell(tag)));
        for column in &self.columns {
            let values = values_of(&objects, column).into_iter();
            tags.extend(values.map(|json| format!("{column}={}", unquoted(json.get()))));
        }
        for Dependency { table, column, kind, found_in } in &self.dependencies {
            let values = match found_in {
                Place::Field(field) => {
                    let values = values_of(&objects, field).into_iter().map(RawValue::get);
                    values
                        .filter(|it| *it != "null")
                        .filter_map(|it| canonical(it, *kind))
                        .collect()
                }
                Place::PartOfKey(at) => {
                    let parts = self.key.parts(key).unwrap_or_default();
                    Vec::from_iter(
                        parts.get(*at).and_then(|it| Some(kind.canonical(it).ok()?.into())),
                    )
                }
                Place::Fill => Vec::new(),
            };
            tags.extend(values.iter().map(|value| of_row(table, column, value)));
        }
        for table in &self.tables {
            let is_named = tags.iter().any(|tag| self.is_followed_in(table, tag));
            let is_presumed = !is_named && self.presumed.contains(table);
            tags.extend(is_presumed.then(|| any_row(table)));
            tags.extend((is_named || is_presumed).then(|| every_row(table)));
        }
        tags.into_iter().collect()
    }

    fn is_followed_in(&self, table: &str, tag: &str) -> bool {
        tag.strip_prefix(table) == Some(".*")
            || self.dependency_of(tag).is_some_and(|(dependency, _)| dependency.table == table)
    }

    /// The dependency that the tag names, and the tag's value.
    fn dependency_of<'a>(&self, tag: &'a str) -> Option<(&Dependency, &'a str)> {
        let (name, value) = tag.split_once('=')?;
        let (table, column) = name.rsplit_once('.')?;
        let is_it = |it: &&Dependency| {
            it.table.eq_ignore_ascii_case(table) && it.column.eq_ignore_ascii_case(column)
        };
        Some((self.dependencies.iter().find(is_it)?, value))
    }

    /// A row's tag as following spells it. Any other tag stays as it is.
    pub(crate) fn respell(&self, tag: &str) -> String {
        let spelled = self.dependency_of(tag).and_then(|(it, value)| {
            Some(of_row(&it.table, &it.column, &it.kind.canonical(value).ok()?))
        });
        spelled.unwrap_or_else(|| tag.into())
    }

    /// Logs, once for each column, that a computed value names a row whose changes it will not hear of.
    pub(crate) fn warn_of_unfollowed(&self, tags: &[String]) {
        for tag in tags.iter().filter(|tag| self.dependency_of(tag).is_none()) {
            let name = tag.split_once('=').map_or(tag.as_str(), |(name, _)| name);
            let Some((table, column)) = name.rsplit_once('.') else { continue };
            let is_unfollowed = match column {
                "*" => !self.tables.iter().any(|known| known == table),
                _ => name.len() < tag.len(),
            };
            let mut warned = self.warned.lock();
            if is_unfollowed && warned.len() < MOST_WARNINGS && warned.insert(name.into()) {
                tracing::warn!(
                    cache = %self.cache,
                    "a value has a tag of {name:?}, which is not followed, so a change to such a row \
                     will not drop it; add a `depends` with that table and column"
                );
            }
        }
    }

    /// Refuses a tag that no value can have, since its sender would think the values invalidated.
    pub(crate) fn check(&self, tag: &str) -> Result<(), String> {
        let rows = self.dependencies.iter().map(|it| format!("{}.{}", it.table, it.column));
        let known = Vec::from_iter(self.columns.iter().cloned().chain(rows));
        let names = |name: &String| tag.strip_prefix(name).is_some_and(|it| it.starts_with('='));
        match tag.split_once('=') {
            _ if self.is_computed || known.iter().any(names) => Ok(()),
            _ if known.is_empty() => Err("this cache has no `tags` in the config".into()),
            Some((column, _)) => Err(format!(
                "{column:?} is not among this cache's `tags`; {}",
                nearest(column, known.iter().map(String::as_str))
            )),
            None => Err(format!("write a tag as column=value, such as {}=5", known[0])),
        }
    }
}

type Object<'a> = BTreeMap<String, &'a RawValue>;

/// An array's items, or else the value itself.
fn items(json: &RawValue) -> Vec<&RawValue> {
    serde_json::from_str(json.get()).unwrap_or(vec![json])
}

fn objects(json: &RawValue) -> Vec<Object<'_>> {
    items(json).into_iter().filter_map(|item| serde_json::from_str(item.get()).ok()).collect()
}

/// The field's values in all of the objects. `a.b` is the field of that name, or else `b` within `a`.
fn values_of<'a>(within: &[Object<'a>], field: &str) -> Vec<&'a RawValue> {
    let of_one = |object: &Object<'a>| match (object.get(field), field.split_once('.')) {
        (Some(value), _) => items(value),
        (None, Some((outer, inner))) => {
            object.get(outer).map_or(Vec::new(), |outer| values_of(&objects(outer), inner))
        }
        (None, None) => Vec::new(),
    };
    within.iter().flat_map(of_one).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::CacheConfig;

    fn tagger(config: &CacheConfig, dependencies: Vec<(KeyType, Place)>) -> Tagger {
        let dependency = |(kind, found_in)| Dependency {
            table: "t".into(),
            column: "id".into(),
            kind,
            found_in,
        };
        let dependencies = dependencies.into_iter().map(dependency).collect();
        Tagger { dependencies, ..Tagger::new("c", config, &KeySpec(vec![KeyType::Text; 2])) }
    }

    #[test]
    fn a_value_is_spelled_as_in_the_row_without_quotes() {
        let row = r#"{"a": 12345678901234567890.10, "b": "x=\u00e9", "c": [1, "y"], "d": null}"#;
        let tags = ["a", "b", "c", "d", "e"].map(String::from).into();
        let tags = tagger(&CacheConfig { tags, ..CacheConfig::default() }, Vec::new())
            .of("", &Row::json(row));
        assert_eq!(tags, ["a=12345678901234567890.10", "b=x=é", "c=1", "c=y", "d=null"]);
    }

    #[test]
    fn rows_are_found_in_arrays_in_objects_and_in_the_key() {
        let places = [Place::Field("a".into()), Place::Field("b.c".into()), Place::PartOfKey(1)];
        let tagger = tagger(&CacheConfig::default(), places.map(|it| (KeyType::Int, it)).into());
        let rows = r#"[{"a": [1, "02", null], "b": [{"c": 3}]}, {"a": 1, "b": {"c": "x"}}]"#;
        assert_eq!(tagger.of("x,+4", &Row::json(rows)), ["t.id=1", "t.id=2", "t.id=3", "t.id=4"]);
    }

    #[test]
    fn a_computed_value_that_names_no_row_of_a_presumed_table_depends_on_all() {
        let (tables, presumed) = (vec!["t".into(), "u".into()], vec!["t".into()]);
        let tagger = tagger(&CacheConfig::computed(), vec![(KeyType::TextNocase, Place::Fill)]);
        let tagger = Tagger { tables, presumed, ..tagger };
        let of = |tag: &str| tagger.of("", &Row::opaque(*b"", None).with_tags(vec![tag.into()]));
        assert_eq!(of("T.ID=Ab"), ["t.*=*", "t.id=ab"]);
        assert_eq!(of("t.other=1"), ["t.*", "t.*=*", "t.other=1"]);
        assert_eq!(of("u.*"), ["t.*", "t.*=*", "u.*", "u.*=*"]);
    }
}
