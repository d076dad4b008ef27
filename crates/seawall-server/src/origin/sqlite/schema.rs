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
        // A view has no metadata of its own.
        let collation =
            db.column_metadata(None, name.as_str(), &column).ok().and_then(|meta| meta.1);
        let key_type = key_type(&sql_type, collation.as_ref().and_then(|name| name.to_str().ok()));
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

fn key_type(declared: &str, collation: Option<&str>) -> Option<KeyType> {
    Some(match collation.unwrap_or_default().to_ascii_uppercase().as_str() {
        _ if declares(declared, &["INT", "SERIAL"]) => KeyType::Int,
        _ if declares(declared, &["UUID", "GUID"]) => KeyType::Uuid,
        _ if declares(declared, &["BLOB"]) => return None,
        "NOCASE" => KeyType::TextAsciiNocase,
        "RTRIM" => KeyType::TextPadded,
        _ => KeyType::Text,
    })
}

/// SQLite reads a declared type by the words within it.
pub(super) fn declares(declared: &str, words: &[&str]) -> bool {
    let declared = declared.to_ascii_uppercase();
    words.iter().any(|word| declared.contains(word))
}

pub(super) fn holds_text(column: &Column) -> bool {
    declares(&column.sql_type, &["CHAR", "CLOB", "TEXT"]) && !declares(&column.sql_type, &["INT"])
}
