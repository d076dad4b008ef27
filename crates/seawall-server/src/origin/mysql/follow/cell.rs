//! Spells a key's column from the binlog, which has its stored bytes and little of its type.

use mysql_async::Value;
use mysql_async::binlog::row::BinlogRow;
use mysql_async::binlog::value::BinlogValue;

use crate::key::KeyType;
use crate::origin::mysql::json;
use crate::origin::mysql::literal::{base_type, collation, holds_bytes};
use crate::origin::table::Column;
use crate::origin::watch::Cell;

/// `index` is the column's place among those that the row has, if it has it.
pub(super) fn read(row: &BinlogRow, index: Option<usize>, column: &Column, kind: KeyType) -> Cell {
    let text = match index.map(|index| row.as_ref(index)) {
        None => return Cell::Omitted,
        Some(Some(BinlogValue::Value(Value::NULL))) => return Cell::Nameless,
        Some(Some(BinlogValue::Value(value))) => spell(value, column, kind),
        Some(_) => None,
    };
    text.map_or(Cell::Unreadable, Cell::Text)
}

fn spell(value: &Value, column: &Column, kind: KeyType) -> Option<String> {
    Some(match (value, base_type(column)) {
        (Value::Int(number), "enum") => member(&column.sql_type, *number)?,
        (Value::Int(number), _) => integer(*number as u64, column)?,
        (Value::UInt(number), _) => integer(*number, column)?,
        (Value::Date(year, month, day, ..), "date") => format!("{year:04}-{month:02}-{day:02}"),
        (Value::Bytes(_), "decimal") if !kind.is_integer() && is_zerofill(column) => return None,
        (Value::Bytes(digits), "decimal") => String::from_utf8(digits.clone()).ok()?,
        // The binlog leaves out the zeros at the end.
        (Value::Bytes(bytes), "uuid" | "binary") if kind == KeyType::Uuid && bytes.len() <= 16 => {
            let mut whole = bytes.clone();
            whole.resize(16, 0);
            json::part(kind, &whole).into()
        }
        (Value::Bytes(bytes), base) if holds_bytes(column) && base != "binary" => {
            json::part(kind, bytes).into()
        }
        (Value::Bytes(bytes), base) if base != "set" => match collation(column)?.0 {
            "utf8" | "utf8mb3" | "utf8mb4" | "ascii" => String::from_utf8(bytes.clone()).ok()?,
            // MySQL's is Windows-1252, which differs from Unicode in this range only.
            "latin1" if !bytes.iter().any(|byte| (0x80..0xA0).contains(byte)) => {
                bytes.iter().copied().map(char::from).collect()
            }
            "ucs2" | "utf16" | "utf16le" | "utf32" | "swe7" => return None,
            _ => String::from_utf8(bytes.clone()).ok().filter(|text| text.is_ascii())?,
        },
        _ => return None,
    })
}

/// The binlog need not say whether a number has a sign.
fn integer(bits: u64, column: &Column) -> Option<String> {
    let widths = [("tinyint", 8), ("smallint", 16), ("mediumint", 24), ("int", 32), ("bigint", 64)];
    let unused = 64 - widths.iter().find(|(name, _)| *name == base_type(column))?.1;
    let shown = column.sql_type.split(['(', ')']).nth(1).filter(|_| is_zerofill(column));
    let width = shown.map_or(Ok(0), str::parse).ok()?;
    Some(match column.sql_type.contains("unsigned") {
        true => format!("{:0width$}", bits << unused >> unused),
        false => ((bits << unused) as i64 >> unused).to_string(),
    })
}

/// As text, such a number has zeros in front.
fn is_zerofill(column: &Column) -> bool {
    column.sql_type.contains("zerofill")
}

/// The member with this number of `enum('a','b')`, unless any member needs escapes.
fn member(sql_type: &str, number: i64) -> Option<String> {
    let (members, _) = sql_type.strip_prefix("enum('")?.rsplit_once("')")?;
    let plain = !members.contains("''") && !members.contains(['\\', '?']);
    let member = members.split("','").nth(usize::try_from(number - 1).ok()?);
    member.filter(|_| plain).map(str::to_owned)
}
