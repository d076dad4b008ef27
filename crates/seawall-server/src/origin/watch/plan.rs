//! The watches that one cache's config asks for.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};

use super::tags::{Dependency, Place, Tagger};
use super::{Effect, Followed, Reader, Watch, Watched, Watcher};
use crate::config::{CacheConfig, DependsConfig};
use crate::key::{KeySpec, KeyType};
use crate::origin::Connection;
use crate::origin::table::{Column, Table};

pub(crate) struct Plan<'a> {
    pub(super) config: &'a CacheConfig,
    pub(super) key: KeySpec,
    pub(in crate::origin) reader: Reader,
    /// The name of the cache's own origin.
    pub(super) origin: String,
    /// By the names of their origins.
    pub(super) watches: BTreeMap<String, Vec<Watch>>,
    pub(crate) tagger: Tagger,
    /// Every new key comes with a change that names it, or that clears the cache.
    pub(crate) announces_keys: bool,
    /// The watches cover every table that the cache reads or writes, and tell its filter of each new key.
    pub(in crate::origin) is_complete: bool,
}

impl<'a> Plan<'a> {
    pub(crate) fn new(name: &str, config: &'a CacheConfig, origin: &str, key: &KeySpec) -> Self {
        let reader = Reader {
            name: name.into(),
            relation: None,
            sql: config.load.clone().or(config.condition.clone()),
            has_fixed_columns: config.columns.is_some(),
            is_computed: config.computed,
        };
        Self {
            config,
            key: key.clone(),
            reader,
            origin: origin.into(),
            watches: BTreeMap::new(),
            tagger: Tagger::new(name, config, key),
            announces_keys: false,
            is_complete: false,
        }
    }

    /// The watches on one origin's tables.
    pub(in crate::origin) fn on(&self, origin: &str) -> &[Watch] {
        self.watches.get(origin).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn is_own(&self, origin: &str) -> bool {
        self.origin == origin
    }

    pub(crate) fn watches_any_of(&self, origin: &str) -> bool {
        !self.on(origin).is_empty()
    }

    /// Whether a change that is known only by its tag may bring a key about. A computed cache that names
    /// the table of its keys hears of each new one by that.
    pub(crate) fn tags_void_absences(&self) -> bool {
        let has_tags = self.watches.values().flatten().any(Watch::names_tags);
        has_tags && (!self.config.depends.is_empty() || self.hears_only_tags())
    }

    /// Whether a clear of the cache would in fact invalidate only tags.
    pub(in crate::origin) fn hears_only_tags(&self) -> bool {
        self.config.computed && self.on(&self.origin).iter().all(Watch::names_tags)
    }

    /// What it comes to, with the origins that follow it.
    pub(crate) fn finish(self, followed: BTreeMap<String, Followed>) -> (Watcher, Tagger) {
        let Self { reader, origin, watches, tagger, .. } = self;
        (Watcher { reader, origin, watches, followed }, tagger)
    }

    /// Watches the tables that `tables` names, or else the cache's own.
    pub(crate) async fn add_tables(&mut self, connection: &Connection) -> Result<()> {
        let (config, origin) = (self.config, self.origin.clone());
        if let Some(own) = &config.table {
            let keyed = connection.table(own).await?.keyed(config)?;
            self.reader.relation = Some(keyed.table.clone());
            if config.tables.is_empty() {
                self.add(&origin, keyed.table, Effect::Key, keyed.columns);
            }
        }
        for named in &config.tables {
            let (name, columns) = match named.strip_suffix(')').and_then(|it| it.rsplit_once('(')) {
                Some((name, columns)) => (name.trim(), columns.split(',').map(str::trim).collect()),
                None => (named.trim(), Vec::new()),
            };
            let table = connection.table(name).await.context("`tables` is wrong")?;
            let (given, parts) =
                (columns.len(), if self.key.is_all() { 0 } else { self.key.0.len() });
            ensure!(
                given == 0 || given == parts,
                "`tables` names {given} columns of {name}, and the key has {parts}"
            );
            let key = columns_of(&table, &columns)?;
            match given == parts {
                true => _ = self.add(&origin, table, Effect::Key, key),
                false if config.computed => self.presume(&table),
                false => _ = self.add(&origin, table, Effect::Clear, key),
            }
        }
        Ok(())
    }

    /// A computed value depends on the whole of this table, unless it names some of its rows.
    fn presume(&mut self, table: &Table) {
        self.tagger.presumed.push(table.name.clone());
        self.offer_rows(table, &[]);
    }

    /// Lets a computed cache's values name the rows of each table that is followed, for it or another.
    pub(crate) fn add_followed(&mut self, followed: &Watched) {
        let own =
            Vec::from_iter(self.on(&self.origin).iter().filter(|it| !it.names_tags()).cloned());
        let others = followed.watches.iter().filter(|it| it.effect != Effect::TableTag);
        for watch in own.iter().chain(others).filter(|_| self.config.computed) {
            self.offer_rows(&watch.table, &watch.key);
        }
    }

    /// Lets values name the table's rows by each of these columns, or with none by its primary key.
    fn offer_rows(&mut self, table: &Table, columns: &[Column]) {
        let origin = self.origin.clone();
        let primary_key = columns_of(table, &table.primary_key).unwrap_or_default();
        for column in if columns.is_empty() { &primary_key } else { columns } {
            let is_it = |it: &Dependency| it.table == table.name && it.column == column.name;
            if let Ok(kind) = tag_type(column)
                && !self.tagger.dependencies.iter().any(is_it)
            {
                self.add_row_tag(&origin, table.clone(), (column.clone(), kind), Place::Fill);
            }
        }
        self.offer_table(&origin, table);
    }

    /// Lets values name the table as a whole.
    fn offer_table(&mut self, origin: &str, table: &Table) {
        if !self.tagger.tables.contains(&table.name) {
            self.tagger.tables.push(table.name.clone());
            self.add(origin, table.clone(), Effect::TableTag, Vec::new());
        }
    }

    /// `connection` is that of the dependency's `origin`.
    pub(crate) async fn add_dependency(
        &mut self,
        depends: &DependsConfig,
        origin: &str,
        connection: &Connection,
    ) -> Result<()> {
        let table = connection.table(&depends.table).await?;
        let column = table.column(&depends.column).map_err(anyhow::Error::msg)?.clone();
        let (kind, relevant) = (tag_type(&column)?, columns_of(&table, &depends.columns)?);
        let place = self.place(depends.field.as_deref())?;
        if self.config.computed {
            self.offer_table(origin, &table);
        }
        let watch = match (&place, &self.key.0[..]) {
            // The row names the whole key, which also reaches an absence and the filter.
            (Place::PartOfKey(_), [only]) if only.declared() == kind.declared() => {
                self.add(origin, table, Effect::Key, vec![column])
            }
            _ => self.add_row_tag(origin, table, (column, kind), place),
        };
        watch.relevant = relevant;
        Ok(())
    }

    fn place(&self, field: Option<&str>) -> Result<Place> {
        let parts = if self.key.is_all() { 0 } else { self.key.0.len() };
        Ok(match field.map(|field| (field, field.strip_prefix('$').map(str::parse::<usize>))) {
            None if self.config.computed => Place::Fill,
            None => bail!("set `field` to the value's field that holds the column, or to \"$1\""),
            Some((_, Some(Ok(part)))) if (1..=parts).contains(&part) => Place::PartOfKey(part - 1),
            Some((field, Some(Ok(_)))) => {
                bail!("`field` is {field}, and the key has {parts} parts")
            }
            Some((field, _)) => Place::Field(field.into()),
        })
    }

    fn add_row_tag(
        &mut self,
        origin: &str,
        table: Table,
        (column, kind): (Column, KeyType),
        found_in: Place,
    ) -> &mut Watch {
        let (table_name, name) = (table.name.clone(), column.name.clone());
        self.tagger.dependencies.push(Dependency {
            table: table_name,
            column: name,
            kind,
            found_in,
        });
        let watch = self.add(origin, table, Effect::RowTag, vec![column]);
        watch.spec = KeySpec(vec![kind]);
        watch
    }

    pub(super) fn add(
        &mut self,
        origin: &str,
        table: Table,
        effect: Effect,
        key: Vec<Column>,
    ) -> &mut Watch {
        let (spec, is_computed) = (self.key.clone(), self.config.computed);
        let watch = Watch { cache: 0, table, effect, key, spec, relevant: Vec::new(), is_computed };
        self.watches.entry(origin.into()).or_default().push_mut(watch)
    }
}

fn columns_of(table: &Table, names: &[impl AsRef<str>]) -> Result<Vec<Column>> {
    let column = |name: &str| table.column(name).cloned().map_err(anyhow::Error::msg);
    names.iter().map(|name| column(name.as_ref())).collect()
}

/// Bytes are Base64 in a value and something else in the log, unless they are a UUID.
fn tag_type(column: &Column) -> Result<KeyType> {
    let sql_type = column.sql_type.to_ascii_lowercase();
    let holds_bytes = sql_type.starts_with("varbinary") || sql_type.contains("blob");
    column.value_type().filter(|_| !holds_bytes).with_context(|| {
        format!(
            "column {} is of type {:?}; use a column of integers, text, UUIDs or dates",
            column.name, column.sql_type
        )
    })
}
