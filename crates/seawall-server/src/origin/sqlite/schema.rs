//! Finds a table's columns, types and primary key.

use anyhow::{Result, anyhow};
use rusqlite::Connection;

use crate::key::KeyType;
use crate::origin::table::{Column, Table, find, quote};

pub(super) fn names(db: &Connection) -> Result<Vec<String>> {
    let sql = r"SELECT name FROM pragma_table_list
                WHERE schema = 'main' AND type != 'shadow' AND name NOT LIKE 'sqlite\_%' ESCAPE '\'
                ORDER BY name";
    Ok(db.prepare(sql)?.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
}

pub(super) fn table(db: &Connection, wanted: &str) -> Result<Table> {
    let names = names(db)?;
    let name =
        find(&names, wanted, String::as_str).map_err(|rest| anyhow!("there is no table {rest}"))?;
    let (mut columns, mut primary_key) = (Vec::new(), Vec::new());
    let mut info =
        db.prepare("SELECT name, type, pk, hidden FROM pragma_table_xinfo(?) WHERE hidden != 1")?;
    let mut rows = info.query([name])?;
    while let Some(row) = rows.next()? {
        let (column, sql_type): (String, String) = (row.get(0)?, row.get(1)?);
        if let place @ 1.. = row.get::<_, u32>(2)? {
            primary_key.push((place, column.clone()));
        }
        let key_type = key_type(&sql_type, text_type(db, name, &column));
        columns.push(Column {
            name: column,
            sql_type,
            key_type,
            generated: row.get::<_, u32>(3)? > 1,
        });
    }
    primary_key.sort();
    let primary_key = primary_key.into_iter().map(|(_, column)| column).collect();
    Ok(Table {
        name: name.clone(),
        quoted: quote(name),
        columns,
        primary_key,
        nocase: KeyType::TextAsciiNocase,
    })
}

/// Tries the column's collation, since a view does not state it. A union compares by the collation
/// of its first arm, and cannot be flattened into one that does not.
fn text_type(db: &Connection, table: &str, column: &str) -> KeyType {
    let count = |other| {
        let (column, table) = (quote(column), quote(table));
        let sql = format!(
            "SELECT count(*) FROM (SELECT {column} FROM {table} WHERE 0 UNION SELECT 'a' UNION SELECT ?)"
        );
        // It fails for a collation of the application's own, and only a key needs one.
        db.query_row(&sql, [other], |row| row.get(0)).unwrap_or(2)
    };
    match (count("A"), count("a ")) {
        (1, _) => KeyType::TextAsciiNocase,
        (_, 1) => KeyType::TextPadded,
        _ => KeyType::Text,
    }
}

fn key_type(declared: &str, as_text: KeyType) -> Option<KeyType> {
    match () {
        _ if declares(declared, &["INT", "SERIAL"]) => Some(KeyType::Int),
        _ if declares(declared, &["UUID", "GUID"]) => Some(KeyType::Uuid),
        _ if declares(declared, &["BLOB"]) => None,
        _ => Some(as_text),
    }
}

/// SQLite reads a declared type by the words within it.
pub(super) fn declares(declared: &str, words: &[&str]) -> bool {
    let declared = declared.to_ascii_uppercase();
    words.iter().any(|word| declared.contains(word))
}

pub(super) fn holds_text(column: &Column) -> bool {
    declares(&column.sql_type, &["CHAR", "CLOB", "TEXT"]) && !declares(&column.sql_type, &["INT"])
}
