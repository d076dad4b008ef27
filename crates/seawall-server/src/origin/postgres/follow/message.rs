//! The messages of a replication stream from `pgoutput`, in its protocol version 1.

use anyhow::{Context, Result, bail, ensure};
use bytes::{Buf, Bytes};

pub(super) enum Message {
    /// Everything that committed before this place has been sent.
    Keepalive(u64),
    Begin {
        transaction: u32,
    },
    Commit {
        end: u64,
    },
    /// Comes before a table's first row, and again when its columns change.
    Relation {
        table: u32,
        columns: Vec<Attribute>,
    },
    Row {
        table: u32,
        before: Option<Vec<Field>>,
        after: Option<Vec<Field>>,
    },
    Truncate(Vec<u32>),
    Other,
}

pub(super) struct Attribute {
    pub(super) name: String,
    /// Its old value is sent. Any other column's comes as NULL.
    pub(super) identifies: bool,
    pub(super) is_boolean: bool,
}

#[derive(PartialEq)]
pub(super) enum Field {
    Null,
    /// A large value that the update did not change.
    Unchanged,
    Text(Bytes),
}

pub(super) fn parse(mut bytes: Bytes) -> Result<Message> {
    let bytes = &mut bytes;
    if bytes.try_get_u8()? == b'k' {
        return Ok(Message::Keepalive(bytes.try_get_u64()?));
    }
    // Two places and a time.
    take(bytes, 24)?;
    Ok(match bytes.try_get_u8()? {
        b'B' => Message::Begin { transaction: take(bytes, 20)?.split_off(16).get_u32() },
        b'C' => Message::Commit { end: take(bytes, 17)?.split_off(9).get_u64() },
        b'R' => {
            let table = bytes.try_get_u32()?;
            let _schema_name_and_identity = (take_text(bytes)?, take_text(bytes)?, take(bytes, 1)?);
            let columns = (0..bytes.try_get_u16()?).map(|_| {
                let (identifies, name) = (bytes.try_get_u8()? & 1 == 1, take_text(bytes)?);
                Ok(Attribute { name, identifies, is_boolean: take(bytes, 8)?.get_u32() == 16 })
            });
            Message::Relation { table, columns: columns.collect::<Result<_>>()? }
        }
        b'I' | b'U' | b'D' => {
            let (table, mut before, mut after) = (bytes.try_get_u32()?, None, None);
            while let Ok(kind) = bytes.try_get_u8() {
                *(if kind == b'N' { &mut after } else { &mut before }) = Some(fields(bytes)?);
            }
            Message::Row { table, before, after }
        }
        b'T' => {
            let count = take(bytes, 5)?.get_u32();
            Message::Truncate((0..count).map(|_| bytes.try_get_u32()).collect::<Result<_, _>>()?)
        }
        _ => Message::Other,
    })
}

fn fields(bytes: &mut Bytes) -> Result<Vec<Field>> {
    let count = bytes.try_get_u16()?;
    let field = |_| {
        Ok(match bytes.try_get_u8()? {
            b'n' => Field::Null,
            b'u' => Field::Unchanged,
            b't' => {
                let length = bytes.try_get_u32()?;
                Field::Text(take(bytes, length as usize)?)
            }
            other => bail!("a row has a field of the unknown kind {other}"),
        })
    };
    (0..count).map(field).collect()
}

pub(super) fn take(bytes: &mut Bytes, length: usize) -> Result<Bytes> {
    ensure!(length <= bytes.len(), "a message is cut short");
    Ok(bytes.split_to(length))
}

pub(super) fn take_text(bytes: &mut Bytes) -> Result<String> {
    let length = bytes.iter().position(|byte| *byte == 0).context("a message is cut short")?;
    Ok(String::from_utf8_lossy(&bytes.split_to(length + 1)[..length]).into())
}
