//! Compares a cache's watches with what its query really reads, and gives the lines that it lacks.

use anyhow::Result;

use super::tags::Place;
use super::{Effect, Plan, Watch};
use crate::config::toml_key;
use crate::key::KeyType;
use crate::origin::custom::{compared_in, mentions};
use crate::origin::table::{Column, Table, list};
use crate::origin::{Connection, Findings};
use crate::suggest::nearest;

/// What the database says of a cache's query.
struct Query {
    tables: Vec<Table>,
    /// `None` if they could not be learnt.
    fields: Option<Vec<String>>,
}

impl Plan<'_> {
    /// `connection` is that of the cache's own origin. Gaps are reported only if it `is_followed`, or
    /// the config has begun to name tables.
    pub(crate) async fn review(
        &mut self,
        connection: &Connection,
        is_followed: bool,
    ) -> Result<Findings> {
        let (config, origin, mut findings) =
            (self.config, self.origin.clone(), Findings::default());
        let names_tables = !config.tables.is_empty() || !config.depends.is_empty();
        if matches!(connection, Connection::Http(_)) {
            return Ok(findings);
        }
        let query = self.query(connection).await?;
        if self.key.is_all() {
            let unwatched =
                Vec::from_iter(query.tables.iter().filter(|it| !self.watches(it)).cloned());
            unwatched.into_iter().for_each(|it| _ = self.add(&origin, it, Effect::Key, Vec::new()));
        }
        let unwatched = Vec::from_iter(query.tables.iter().filter(|table| !self.watches(table)));
        // SQLite's follower needs no names, since it clears every cache.
        let needs_names = is_followed && !matches!(connection, Connection::Sqlite(_));
        if names_tables || needs_names {
            for table in &unwatched {
                let lines = self.lines_for(table, &query, connection).await?;
                findings.notes.push(format!(
                    "it reads {}, whose changes will not reach it; add{lines}",
                    table.name
                ));
            }
            self.review_watches(&query, connection, &mut findings).await?;
        }
        self.review_fields(&query, &mut findings);
        self.announces_keys = self.hears_of_new_keys(connection).await?;
        let writes_a_view =
            self.reader.relation.as_ref().is_some_and(|own| config.writable && !query.reads(own));
        let has_filter = !config.many && (config.table.is_some() || config.keys.is_some());
        self.is_complete =
            unwatched.is_empty() && !writes_a_view && (self.announces_keys || !has_filter);
        Ok(findings)
    }

    fn watches(&self, table: &Table) -> bool {
        self.on(&self.origin).iter().any(|watch| watch.table.quoted == table.quoted)
    }

    async fn query(&self, connection: &Connection) -> Result<Query> {
        let (sql, fields) = match (&self.reader.relation, self.config.load()) {
            (Some(own), _) => {
                let condition = self.config.condition.as_deref().filter(|it| !it.trim().is_empty());
                let fields =
                    self.config.columns.iter().flatten().filter_map(|it| own.column(it).ok());
                let fields = match self.config.columns {
                    Some(_) => fields.map(|column| column.name.clone()).collect(),
                    None => own.column_names().map(String::from).collect(),
                };
                let rows = format!(
                    "SELECT 1 FROM {} WHERE ({}\n)",
                    own.quoted,
                    condition.unwrap_or("TRUE")
                );
                (rows, Some(fields))
            }
            (None, Some(load)) => {
                let parameters = if self.key.is_all() { 0 } else { self.key.0.len() };
                (load.into(), connection.fields(load, parameters).await.ok())
            }
            (None, None) => return Ok(Query { tables: Vec::new(), fields: None }),
        };
        Ok(Query { tables: connection.tables_read(&sql).await?, fields })
    }

    /// A tag tells the filter nothing, so each table that keys are listed from needs another kind of
    /// watch.
    async fn hears_of_new_keys(&self, connection: &Connection) -> Result<bool> {
        let by_keys = Vec::from_iter(self.on(&self.origin).iter().filter(|it| !it.names_tags()));
        let own = self.reader.relation.as_ref().map(|own| format!("SELECT 1 FROM {}", own.quoted));
        let listed_from = match own.as_deref().or(self.config.keys()).filter(|_| !self.config.many)
        {
            Some(sql) => connection.tables_read(sql).await?,
            None => Vec::new(),
        };
        let is_heard = |table: &Table| by_keys.iter().any(|it| it.table.quoted == table.quoted);
        Ok(!by_keys.is_empty() && listed_from.iter().all(is_heard))
    }

    async fn review_watches(
        &self,
        query: &Query,
        connection: &Connection,
        findings: &mut Findings,
    ) -> Result<()> {
        let own = self.reader.relation.as_ref().map(|own| &own.quoted);
        for watch in self.on(&self.origin).iter().filter(|it| Some(&it.table.quoted) != own) {
            let (table, name) = (&watch.table, &watch.table.name);
            let is_read = query.reads(table);
            match watch.effect {
                Effect::Key => self.review_key(watch, findings),
                Effect::Clear if is_read => {
                    if let Some(lines) = self.dependency_for(table, query, connection).await? {
                        findings.notes.push(format!(
                            "each change to {name} clears it; to drop only what shows the changed \
                             row, take {name} out of `tables` and add{lines}"
                        ));
                    }
                }
                _ => {}
            }
            findings.notes.extend(self.review_relevant(watch));
            if !is_read && !query.tables.is_empty() && watch.effect != Effect::Clear {
                findings
                    .notes
                    .push(format!("it watches {name}, which its query is not seen to read"));
            }
        }
        Ok(())
    }

    /// A change to a column that `columns` leaves out is ignored, although the values may show it.
    fn review_relevant(&self, Watch { table, key, relevant, .. }: &Watch) -> Option<String> {
        let load = self.config.load().filter(|_| !relevant.is_empty())?;
        let is_heard = |name: &str| {
            relevant.iter().chain(key).any(|it| it.name == name)
                || table.primary_key.iter().any(|it| it == name)
        };
        let left_out =
            Vec::from_iter(table.column_names().filter(|it| !is_heard(it) && mentions(load, it)));
        (!left_out.is_empty()).then(|| {
            format!(
                "its query names {}, and `depends` ignores changes to those of {}; if it reads them there, \
                 add them to `columns`",
                left_out.join(", "),
                table.name
            )
        })
    }

    /// A wrong column would invalidate other keys than the ones that changed.
    fn review_key(&self, Watch { table, key, .. }: &Watch, findings: &mut Findings) {
        let named = format!("{}({})", table.name, list(key, ", ", |_, column| column.name.clone()));
        let compared = self.compared_columns(table).filter(|it| !same_names(it, key));
        let cure = compared.as_ref().map(|it| format!("write {}", entry(table, it)));
        let mut parts = key.iter().zip(&self.key.0);
        match parts.find(|(column, kind)| column.key_type.is_some_and(|own| !is_alike(own, **kind))) {
            Some((column, kind)) => {
                let found = format!(
                    "`tables` names {named}, but {} is {} and the key is {kind}, so changes may name the \
                     wrong keys; {}",
                    column.name,
                    column.sql_type,
                    cure.as_deref().unwrap_or("name the column that holds the key, or set `key_type`")
                );
                if self.config.computed { &mut findings.notes } else { &mut findings.faults }.push(found);
            }
            None => findings.notes.extend(cure.map(|cure| {
                format!("`tables` names {named}, and the query compares its key with another column; {cure}")
            })),
        }
    }

    /// A field that no value has would never make a tag.
    fn review_fields(&self, Query { tables, fields }: &Query, findings: &mut Findings) {
        for dependency in &self.tagger.dependencies {
            let (name, kind) =
                (format!("{}.{}", dependency.table, dependency.column), dependency.kind);
            let (field, kinds) = match &dependency.found_in {
                Place::Field(field) => {
                    let columns = tables.iter().filter_map(|table| table.column(field).ok());
                    (field.clone(), columns.filter_map(|column| column.key_type).collect())
                }
                Place::PartOfKey(at) if !self.config.computed => {
                    (format!("${}", at + 1), vec![self.key.0[*at]])
                }
                _ => continue,
            };
            let is_in = |it: &String| {
                *it == field || field.strip_prefix(it).is_some_and(|it| it.starts_with('.'))
            };
            match fields.as_ref().filter(|_| matches!(dependency.found_in, Place::Field(_))) {
                Some(fields) if !fields.iter().any(is_in) => findings.faults.push(format!(
                    "`depends` looks for {name} in the field {field:?}, which its values lack, so they \
                     will stay old; select that column, or mend `field`: {}",
                    nearest(&field, fields.iter().map(String::as_str))
                )),
                _ if !kinds.is_empty() && !kinds.iter().any(|it| is_alike(*it, kind)) => {
                    findings.notes.push(format!(
                        "`depends` looks for {name}, which is {kind}, in {field}, which is {}",
                        kinds[0]
                    ));
                }
                _ => {}
            }
        }
    }

    /// The table's columns that hold the cache's key, if the query shows them.
    fn compared_columns(&self, table: &Table) -> Option<Vec<Column>> {
        let name = |part: usize| match self.config.load() {
            Some(load) => compared_in(load, part, &table.name),
            None => self.config.key.get(part).map(String::as_str),
        };
        (0..self.key.0.len()).map(|part| table.column(name(part)?).ok().cloned()).collect()
    }

    /// The config that would make the table's changes reach the cache, each line after a line break.
    async fn lines_for(
        &self,
        table: &Table,
        query: &Query,
        connection: &Connection,
    ) -> Result<String> {
        let with = |entry: String| {
            let known =
                self.config.tables.iter().map(|it| toml::Value::from(it.as_str()).to_string());
            let own = self
                .reader
                .relation
                .iter()
                .filter(|own| self.config.tables.is_empty() && query.reads(own));
            let own = own
                .flat_map(|own| self.on(&self.origin).first().map(|it| self::entry(own, &it.key)));
            format!(
                "\n    tables = [{}]",
                Vec::from_iter(known.chain(own).chain([entry])).join(", ")
            )
        };
        // A view's key may be a column of each of its tables, and mean another thing in all but one.
        let holds_key = |columns: &Vec<Column>| {
            self.config.load.is_some()
                || query.tables.iter().filter(|it| self.compared_columns(it).is_some()).count() == 1
                    && !columns.is_empty()
        };
        Ok(match self.compared_columns(table).filter(holds_key) {
            Some(columns) => with(entry(table, &columns)),
            None => match self.dependency_for(table, query, connection).await? {
                Some(lines) => lines,
                None => with(entry(table, &[])),
            },
        })
    }

    /// A `depends` section, by a foreign key between the table and another that the query reads.
    async fn dependency_for(
        &self,
        table: &Table,
        query: &Query,
        connection: &Connection,
    ) -> Result<Option<String>> {
        let is = |it: &Table, name: &str| it.name.eq_ignore_ascii_case(name);
        let mut links = Vec::new();
        for part in (0..self.key.0.len()).filter(|_| !self.key.is_all()) {
            let name = self.config.load().and_then(|load| compared_in(load, part, &table.name));
            let column = name.and_then(|name| table.column(name).ok());
            links.extend(column.map(|column| (column.name.clone(), format!("${}", part + 1))));
        }
        let own = connection.constraints(table).await?.foreign;
        for other in query.tables.iter().filter(|other| other.quoted != table.quoted) {
            let theirs = connection.constraints(other).await?.foreign.into_iter();
            let to_it = theirs.filter(|key| is(table, &key.parent));
            links.extend(to_it.map(|key| (key.parents_column, key.column)));
            let from_it = own.iter().filter(|key| is(other, &key.parent));
            links.extend(from_it.map(|key| (key.column.clone(), key.parents_column.clone())));
        }
        let Some((column, field)) = links.into_iter().next() else { return Ok(None) };
        let is_selected =
            field.starts_with('$') || query.fields.as_ref().is_none_or(|it| it.contains(&field));
        let reminder = if is_selected { "" } else { "    # and select this column" };
        let [table, column, field] =
            [&table.name, &column, &field].map(|it| toml::Value::from(it.as_str()));
        let cache = toml_key(&self.reader.name);
        Ok(Some(format!(
            "\n    [[caches.{cache}.depends]]\n    table = {table}\n    column = {column}\n    field = {field}{reminder}"
        )))
    }
}

impl Query {
    fn reads(&self, table: &Table) -> bool {
        self.tables.iter().any(|it| it.quoted == table.quoted)
    }
}

/// An item of `tables`, in quotes.
fn entry(table: &Table, key: &[Column]) -> String {
    let key = list(key, ", ", |_, column| column.name.clone());
    let entry = if key.is_empty() { table.name.clone() } else { format!("{}({key})", table.name) };
    toml::Value::from(entry).to_string()
}

fn same_names(a: &[Column], b: &[Column]) -> bool {
    a.iter().map(|column| &column.name).eq(b.iter().map(|column| &column.name))
}

/// Whether values of the two types can be spelled alike. A UUID is often kept as text.
fn is_alike(a: KeyType, b: KeyType) -> bool {
    let is_date = |kind| matches!(kind, KeyType::Date | KeyType::MysqlDate);
    a.is_integer() == b.is_integer() && (is_date(a) == is_date(b) || a.is_text() || b.is_text())
}
