//! Which of a table's columns and rows a cache holds, as SQL that every database reads alike.
//!
//! The user's `where` stands in a subquery, where the table goes by its own name. No statement names a
//! column that the cache does not need, so a role with grants on just those columns will do.

use anyhow::{Context, Result, ensure};

use super::custom::mentions;
use super::table::{Column, Quote, Table, list};
use crate::config::CacheConfig;

pub(super) struct Shape {
    /// The columns of a value. `None` is all of them, even those to come.
    columns: Option<Vec<String>>,
    /// Those, and the ones that rows are found and ordered by.
    needed: Option<Vec<String>>,
    condition: Option<String>,
    /// `None` if a key has one row.
    order: Option<Order>,
}

struct Order {
    stated: Option<String>,
    /// The primary key, so that a value is the same whenever its rows are.
    ties: Vec<String>,
}

impl Shape {
    pub(super) fn new(table: &Table, key: &[Column], config: &CacheConfig) -> Result<Self> {
        let stated = |sql: &Option<String>| {
            sql.as_deref().map(str::trim).filter(|sql| !sql.is_empty()).map(str::to_owned)
        };
        let (condition, order_by) = (stated(&config.condition), stated(&config.order_by));
        let columns = config.columns.as_deref().map(|names| chosen(table, names));
        let columns = columns.transpose().context("columns")?;
        let needed = columns.as_ref().map(|columns| {
            let is_needed = |name: &&str| {
                columns.iter().chain(key.iter().map(|it| &it.name)).any(|it| it == name)
                    || order_by.as_ref().is_some_and(|sql| mentions(sql, name))
            };
            Vec::from_iter(table.column_names().filter(is_needed).map(str::to_owned))
        });
        let is_readable = |name: &&String| needed.as_ref().is_none_or(|it| it.contains(name));
        let ties = table.primary_key.iter().filter(is_readable).cloned().collect();
        let order = config.many.then_some(Order { stated: order_by, ties });
        Ok(Self { columns, needed, condition, order })
    }

    pub(super) fn shows(&self, column: &str) -> bool {
        self.columns.as_ref().is_none_or(|columns| columns.iter().any(|name| name == column))
    }

    pub(super) fn has_all_columns(&self) -> bool {
        self.columns.is_none()
    }

    pub(super) fn hides_rows(&self) -> bool {
        self.condition.is_some()
    }

    pub(super) fn is_many(&self) -> bool {
        self.order.is_some()
    }

    /// The columns of a value, from the table `t`.
    pub(super) fn select_list(&self, quote: Quote) -> String {
        let named = |names: &Vec<String>| list(names, ", ", |_, it| format!("t.{}", quote(it)));
        self.columns.as_ref().map_or("t.*".into(), named)
    }

    pub(super) fn shown_rows(&self, table: &str, quote: Quote) -> String {
        let Some(condition) = &self.condition else { return table.into() };
        let needed = self.needed.as_ref().map(|names| list(names, ", ", |_, it| quote(it)));
        format!("(SELECT {} FROM {table} WHERE ({condition}\n))", needed.as_deref().unwrap_or("*"))
    }

    /// The clause that orders a key's rows of the table `t`, or nothing.
    pub(super) fn order_by(&self, quote: Quote) -> String {
        let Some(Order { stated, ties }) = &self.order else { return String::new() };
        let stated = stated.iter().map(|sql| format!("{sql}\n"));
        match Vec::from_iter(stated.chain(ties.iter().map(|it| format!("t.{}", quote(it))))) {
            terms if terms.is_empty() => String::new(),
            terms => format!("ORDER BY {}", terms.join(", ")),
        }
    }

    /// For people. It is also part of the cache's identity, and so is empty for a whole row.
    pub(super) fn describe(&self) -> String {
        let columns = self.columns.iter().map(|names| format!(", only {}", names.join(", ")));
        let condition = self.condition.iter().map(|sql| format!(", where {sql}"));
        let many = self.order.iter().map(|order| describe_many(order.stated.as_deref()));
        columns.chain(condition).chain(many).collect()
    }
}

pub(super) fn describe_many(order_by: Option<&str>) -> String {
    format!(", many rows{}", order_by.map(|sql| format!(" by {sql}")).unwrap_or_default())
}

/// The columns as the table spells them.
fn chosen(table: &Table, names: &[String]) -> Result<Vec<String>> {
    ensure!(!names.is_empty(), "name at least one, or leave `columns` out for all");
    let mut chosen = Vec::new();
    for name in names {
        let name = &table.column(name).map_err(anyhow::Error::msg)?.name;
        ensure!(!chosen.contains(name), "{name:?} is named twice");
        chosen.push(name.clone());
    }
    Ok(chosen)
}
