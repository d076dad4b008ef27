//! What the catalog says about a table's constraints, and about what a query reads and gives.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use rusqlite::Connection;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};

use super::Pool;
use crate::origin::table::{Constraints, ForeignKey, Table};

/// Each index's columns as a JSON array. An expression has no name.
const UNIQUE: &str = "
    SELECT json_group_array(c.name ORDER BY c.seqno) FROM pragma_index_list(?) i, pragma_index_info(i.name) c
    WHERE i.\"unique\" AND NOT i.partial GROUP BY i.name HAVING count(*) = count(c.name)";

/// A foreign key that names no column means its parent's primary key.
const FOREIGN: &str = "
    SELECT k.\"from\", k.\"table\", coalesce(k.\"to\", (SELECT name FROM pragma_table_info(k.\"table\") WHERE pk = 1), '')
    FROM pragma_foreign_key_list(?) k GROUP BY k.id HAVING count(*) = 1 ORDER BY 1";

pub(crate) async fn constraints(pool: &Arc<Pool>, table: &Table) -> Result<Constraints> {
    let name = [table.name.clone()];
    pool.inspect(move |db| {
        let mut found = Constraints::default();
        for columns in db.prepare(UNIQUE)?.query_map(name.clone(), |row| row.get::<_, String>(0))? {
            found.unique.push(serde_json::from_str(&columns?)?);
        }
        for key in db.prepare(FOREIGN)?.query_map(name, |row| row.try_into())? {
            let (column, parent, parents_column) = key?;
            found.foreign.push(ForeignKey { column, parent, parents_column });
        }
        Ok(found)
    })
    .await
}

/// Each table or view, and each column of it, that the query reads.
pub(super) fn columns_read(db: &mut Connection, sql: &str) -> Result<Vec<(String, String)>> {
    let read = Arc::new(Mutex::new(Vec::new()));
    let noted = read.clone();
    db.authorizer(Some(move |context: AuthContext<'_>| {
        if let AuthAction::Read { table_name, column_name } = context.action {
            noted.lock().push((table_name.to_owned(), column_name.to_owned()));
        }
        Authorization::Allow
    }))?;
    let prepared = db.prepare(sql).map(drop);
    db.authorizer(None::<fn(AuthContext<'_>) -> Authorization>)?;
    prepared?;
    Ok(std::mem::take(&mut read.lock()))
}

pub(crate) async fn tables_read(pool: &Arc<Pool>, sql: &str) -> Result<Vec<String>> {
    let sql = sql.to_owned();
    pool.inspect(move |db| {
        let names: BTreeSet<_> = columns_read(db, &sql)?.into_iter().map(|it| it.0).collect();
        let mut is_table =
            db.prepare("SELECT 1 FROM sqlite_schema WHERE type = 'table' AND name = ?")?;
        Ok(names.into_iter().filter(|name| is_table.exists([name]) == Ok(true)).collect())
    })
    .await
}

pub(crate) async fn fields(pool: &Arc<Pool>, sql: &str) -> Result<Vec<String>> {
    let sql = sql.to_owned();
    pool.inspect(move |db| Ok(db.prepare(&sql)?.column_names().map(String::from).collect())).await
}
