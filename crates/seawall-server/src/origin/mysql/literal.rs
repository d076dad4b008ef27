//! Names and values as SQL. Hexadecimal means the same under every `sql_mode`, and cannot escape.

use crate::key::KeyType;
use crate::origin::table::Column;

pub(super) fn quote(identifier: &str) -> String {
    format!("`{}`", identifier.replace('`', "``"))
}

pub(super) fn hex(bytes: &[u8]) -> String {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    digits.map(|digit| char::from(b"0123456789abcdef"[usize::from(digit)])).collect()
}

pub(super) fn binary(bytes: &[u8]) -> String {
    format!("_binary X'{}'", hex(bytes))
}

pub(super) fn text(text: &str) -> String {
    format!("_utf8mb4 X'{}'", hex(text.as_bytes()))
}

/// The character set and the collation of a column of text.
pub(super) fn collation(column: &Column) -> Option<(&str, &str)> {
    let (_, name) = column.sql_type.rsplit_once(" COLLATE ")?;
    Some((name.split('_').next()?, name))
}

/// The type's first word.
pub(super) fn base_type(column: &Column) -> &str {
    column.sql_type.split(['(', ' ']).next().unwrap_or_default()
}

pub(super) fn holds_bytes(column: &Column) -> bool {
    let base = base_type(column);
    let ends = ["binary", "blob", "geometry", "point", "linestring", "polygon", "collection"];
    ends.iter().any(|end| base.ends_with(end))
}

/// What to compare `column` with to find a key's `part` by its index. It is of the column's own
/// character set, since MySQL refuses to compare text that the column could not hold.
pub(super) fn key(column: &Column, kind: KeyType, part: &str) -> String {
    match (kind, collation(column)) {
        (_, Some((set, name))) => {
            let converted = format!("CONVERT({} USING {set})", text(part));
            match kind {
                KeyType::Text => format!("CAST({converted} AS BINARY)"),
                _ => format!("{converted} COLLATE {name}"),
            }
        }
        // The door has checked the digits.
        (KeyType::Int | KeyType::Unsigned, _) if !holds_bytes(column) => format!("({part})"),
        (KeyType::Uuid, _) if column.sql_type.ends_with("binary(16)") => {
            format!("_binary X'{}'", part.replace('-', ""))
        }
        _ if holds_bytes(column) => binary(part.as_bytes()),
        _ => text(part),
    }
}
