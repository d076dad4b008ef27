//! A PUT's body, read against a table and against the row that is there.
//!
//! JSON cannot spell every value: SQL's NULL and JSON's null look alike, a `FLOAT` prints six
//! digits, and an array loses its bounds. So a field that says what the row already reads as is not
//! written, and a row that is read and put back is unchanged whatever its types.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use seawall::{OriginError, Score, Written};
use serde_json::value::{RawValue, to_raw_value};

use super::table::{Column, Keyed};
use crate::key::KeyType;
use crate::row::Row;

/// Deeper values are the same only if their text is.
const MAX_COMPARED_DEPTH: usize = 16;

/// A column, and the JSON to store in it.
pub(super) type Assignment<'a> = (&'a Column, Box<RawValue>);

pub(super) struct Put<'a> {
    key: Vec<Assignment<'a>>,
    others: Vec<Assignment<'a>>,
    unwritable: Vec<Unwritable>,
}

/// A field that is allowed only if the row already has it: another spelling of the key, or a column
/// that was added after start-up.
struct Unwritable {
    name: String,
    value: Box<RawValue>,
    fault: String,
}

/// The fields of a PUT to a row that exists.
pub(super) struct Update<'p, 'a> {
    pub(super) changed: Vec<&'p Assignment<'a>>,
    pub(super) unchanged: Vec<&'p Assignment<'a>>,
}

impl<'a> Put<'a> {
    /// The body may repeat the key. Generated columns in it are ignored.
    pub(super) fn read(keyed: &'a Keyed, key: &str, body: &Row) -> Result<Self, OriginError> {
        let fields: BTreeMap<String, Box<RawValue>> =
            serde_json::from_slice(body.body()).map_err(|error| {
                OriginError::bad_value(format!("the body is not a JSON object: {error}"))
            })?;
        let mut put = Self { key: Vec::new(), others: Vec::new(), unwritable: Vec::new() };
        for (name, value) in fields {
            match keyed.table.column(&name) {
                Ok(column) if put.others.iter().any(|(seen, _)| seen.name == column.name) => {
                    return Err(OriginError::bad_value(format!("the body sets {name:?} twice")));
                }
                Ok(column) if !keyed.is_writable(column) => {
                    let fault = format!("{name:?} is not among this cache's `columns`");
                    return Err(OriginError::bad_value(fault));
                }
                Ok(column) => put.others.push((column, value)),
                Err(fault) if put.unwritable.len() > keyed.table.columns.len() + 100 => {
                    return Err(OriginError::bad_value(fault));
                }
                Err(fault) => {
                    let fault = format!("{fault} (a new column can be written after a restart)");
                    put.unwritable.push(Unwritable { name, value, fault });
                }
            }
        }
        let spellings = keyed.spec.parts(body.spelling().unwrap_or(key))?;
        for ((column, kind), spelled) in keyed.parts().zip(spellings) {
            put.take_key_part(column, kind, spelled)?;
        }
        put.others.retain(|(column, _)| !column.generated);
        Ok(put)
    }

    /// A new row keeps the spelling that its writer gave the key, in the body or else in the URL.
    fn take_key_part(
        &mut self,
        column: &'a Column,
        kind: KeyType,
        mut spelled: String,
    ) -> Result<(), OriginError> {
        let part = kind.canonical(&spelled)?.into_owned();
        if let Some(at) = self.others.iter().position(|(other, _)| other.name == column.name) {
            let value = self.others.swap_remove(at).1;
            let text: String = serde_json::from_str(value.get()).unwrap_or(value.to_string());
            if kind.canonical(&text).is_ok_and(|canonical| canonical == part) {
                spelled = text;
            } else if !is_base64_of(&text, kind, &part) {
                let fault = format!("{:?} in the body is not the key in the URL", column.name);
                self.unwritable.push(Unwritable { name: column.name.clone(), value, fault });
            }
        }
        let value = match kind.declared().canonical(&part) {
            Ok(_) if kind.is_integer() => RawValue::from_string(part)?,
            _ => to_raw_value(if kind.is_text() { &spelled } else { &part })?,
        };
        self.key.push((column, value));
        Ok(())
    }

    /// What to insert: the key's columns, and then the others.
    pub(super) fn insert(&self) -> Result<Vec<&Assignment<'a>>, OriginError> {
        match self.unwritable.first() {
            Some(field) => Err(OriginError::bad_value(&*field.fault)),
            None => Ok(self.key.iter().chain(&self.others).collect()),
        }
    }

    pub(super) fn update(&self, current: &Row) -> Result<Update<'_, 'a>, OriginError> {
        let stored: BTreeMap<String, &RawValue> = serde_json::from_slice(current.body())?;
        let holds = |name: &str, value: &RawValue| {
            stored.get(name).is_some_and(|stored| same(stored, value, MAX_COMPARED_DEPTH))
        };
        if let Some(field) = self.unwritable.iter().find(|it| !holds(&it.name, &it.value)) {
            return Err(OriginError::bad_value(&*field.fault));
        }
        let (unchanged, changed) =
            self.others.iter().partition(|(column, value)| holds(&column.name, value));
        Ok(Update { changed, unchanged })
    }
}

/// Whether two texts are one JSON value, as they are after a client has parsed and printed one.
/// Numbers are compared with every digit.
fn same(a: &RawValue, b: &RawValue, depth: usize) -> bool {
    fn both<'t, T: serde::Deserialize<'t>>(a: &'t str, b: &'t str) -> Option<(T, T)> {
        serde_json::from_str(a).ok().zip(serde_json::from_str(b).ok())
    }
    let (a, b) = (a.get(), b.get());
    match a.as_bytes()[0] {
        _ if a == b => true,
        b'{' | b'[' if depth == 0 => false,
        b'{' => both::<BTreeMap<String, &RawValue>>(a, b).is_some_and(|(a, b)| {
            a.keys().eq(b.keys()) && a.values().zip(b.values()).all(|(a, b)| same(a, b, depth - 1))
        }),
        b'[' => both::<Vec<&RawValue>>(a, b).is_some_and(|(a, b)| {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b, depth - 1))
        }),
        b'"' => both::<String>(a, b).is_some_and(|(a, b)| a == b),
        _ => Score::number(a).is_ok_and(|a| Score::number(b).is_ok_and(|b| a == b)),
    }
}

/// A key that is stored as bytes is read as Base64, and may be put back so.
fn is_base64_of(text: &str, kind: KeyType, part: &str) -> bool {
    BASE64_STANDARD.decode(text).is_ok_and(|bytes| match kind.declared() {
        KeyType::Uuid => uuid::Uuid::from_slice(&bytes).is_ok_and(|id| id.to_string() == part),
        _ => {
            let digits = part.strip_prefix("\\x").unwrap_or(part);
            bytes == part.as_bytes() || super::hex(&bytes).eq_ignore_ascii_case(digits)
        }
    })
}

/// For a write that was rolled back because the key would have had no row after it. The row would
/// have been some other key's, which nobody had been told of.
pub(super) fn misplaced() -> OriginError {
    OriginError::conflict("the database would not store the row under this key")
}

/// For a write that a trigger or a row policy passed over.
pub(super) fn ignored() -> OriginError {
    OriginError::conflict("the database kept the row as it was")
}

/// What a write did, given whether the key had a row before it and what it has now. A counting
/// filter relies on this to forget rows.
pub(super) fn written(existed: bool, stored: Option<Row>) -> Written<Row> {
    match (existed, stored) {
        (true, Some(row)) => Written::Updated(row),
        (false, Some(row)) => Written::Value(row),
        (true, None) => Written::Deleted,
        (false, None) => Written::Absent,
    }
}

/// What a put means to a cache whose `where` showed the key's row before it or not, and shows it now or
/// not. It may hide a row and bring one back, but not write one that it could neither before nor after
/// read. After an error, roll back.
pub(super) fn as_shown(
    written: Written<Row>,
    [was_shown, is_shown]: [bool; 2],
) -> Result<Written<Row>, OriginError> {
    match (was_shown, is_shown, written) {
        (false, false, Written::Value(_) | Written::Updated(_)) => {
            Err(OriginError::conflict("the row would not meet this cache's `where`"))
        }
        (true, false, Written::Value(_) | Written::Updated(_)) => Ok(Written::Absent),
        (.., written) => Ok(written),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_compared_as_json_with_every_digit() {
        let same = |a: &str, b: &str| {
            let [a, b] = [a, b].map(|text| serde_json::from_str(text).unwrap());
            same(a, b, MAX_COMPARED_DEPTH)
        };
        assert!(same(r#"{"a": [1.50, "\u00e9"], "b": null}"#, r#"{"b":null,"a":[15e-1,"é"]}"#));
        for (a, b) in [
            ("123456789012345678901234567890.1", "123456789012345678901234567890.2"),
            ("1", "\"1\""),
            ("null", "false"),
            ("[1]", "[1, 1]"),
            (r#"{"a": 1}"#, r#"{"b": 1}"#),
        ] {
            assert!(!same(a, b) && !same(b, a), "{a} {b}");
        }
    }
}
