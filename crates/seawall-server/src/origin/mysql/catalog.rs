//! What the catalog says about a table's constraints, and about what a query reads and gives.

use std::collections::BTreeSet;

use anyhow::Result;
use regex::Regex;

use super::custom::Template;
use super::json::text;
use super::literal::{self, quote};
use super::{Pool, schema};
use crate::origin::custom::names_table;
use crate::origin::table::{Constraints, ForeignKey, Table};

const FOREIGN_KEY: &str = r"FOREIGN KEY \(`([^`]+)`\) REFERENCES `([^`]+)` \(`([^`]+)`\)";

pub(crate) async fn constraints(pool: &Pool, table: &Table) -> Result<Constraints> {
    let definition = schema::definition(pool, &table.quoted).await;
    let key = |found: regex::Captures<'_>| {
        let [column, parent, parents_column] = found.extract().1.map(String::from);
        ForeignKey { column, parent, parents_column }
    };
    Ok(Constraints {
        unique: schema::unique_indexes(pool, &table.quoted).await.unwrap_or_default(),
        foreign: Regex::new(FOREIGN_KEY)?.captures_iter(&definition).map(key).collect(),
    })
}

/// MySQL does not say, so this goes by the names in the query, and in the views that the user may show.
pub(crate) async fn tables_read(pool: &Pool, sql: &str) -> Result<Vec<String>> {
    let database = &pool.database;
    let all = format!(
        "SELECT table_name, table_type LIKE '%VIEW' FROM information_schema.tables \
         WHERE table_schema = {}",
        literal::text(database)
    );
    let (mut unnamed, mut queries) = (pool.inspect(&all).await?, vec![sql.to_owned()]);
    let mut tables = BTreeSet::new();
    while let Some(sql) = queries.pop() {
        for row in Vec::from_iter(unnamed.extract_if(.., |row| names_table(&sql, &text(row, 0)))) {
            let name = text(&row, 0);
            if text(&row, 1) == "1" {
                let view = format!("{}.{}", quote(database), quote(&name));
                queries.push(schema::definition(pool, &view).await);
            } else {
                tables.insert(name.into_owned());
            }
        }
    }
    Ok(tables.into_iter().collect())
}

pub(crate) async fn fields(pool: &Pool, sql: &str) -> Result<Vec<String>> {
    // The outer join gives one row of NULLs.
    let sql = format!(
        "SELECT q.* FROM (SELECT 1) one LEFT JOIN (SELECT * FROM ({}\n) l LIMIT 0) q ON TRUE",
        Template::parse(sql).with_nulls()
    );
    let rows = pool.inspect(&sql).await?;
    Ok(rows.iter().flat_map(|row| row.columns_ref()).map(|it| it.name_str().into()).collect())
}
