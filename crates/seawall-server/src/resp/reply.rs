//! Replies, and their spelling in each version of the protocol.

use std::fmt::{Display, Write};

use crate::node::{Code, Failure, Lent};

/// A large row is copied out this much at a time.
const PART: usize = 16 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Protocol {
    Resp2 = 2,
    Resp3 = 3,
}

pub(super) enum Reply {
    Status(&'static str),
    /// Starts with its code.
    Error(String),
    Integer(i64),
    Boolean(bool),
    /// Never NaN.
    Double(f64),
    Nil,
    Text(Vec<u8>),
    /// Shared with the cache until it is written out.
    Row(Lent),
    /// What is left of a large row, from this byte on.
    RestOfRow(Lent, usize),
    Array(Vec<Reply>),
    /// Names and values, by turns.
    Map(Vec<Reply>),
    /// Opens an array whose items are the replies to the next commands.
    Heading(usize),
}

/// The bytes of some replies: in all, and without the large rows, which are paid for already.
#[derive(Clone, Copy, Default)]
pub(super) struct Size {
    pub(super) all: usize,
    pub(super) unpaid: usize,
}

impl Size {
    pub(super) fn plus(self, other: Self) -> Self {
        Self { all: self.all + other.all, unpaid: self.unpaid + other.unpaid }
    }

    pub(super) fn minus(self, other: Self) -> Self {
        Self { all: self.all - other.all, unpaid: self.unpaid - other.unpaid }
    }
}

pub(super) const OK: Reply = Reply::Status("OK");

impl Reply {
    pub(super) fn error(code: &str, detail: impl Display) -> Self {
        Self::Error(format!("{code} {detail}").replace(['\r', '\n'], " "))
    }

    pub(super) fn text(text: impl Into<Vec<u8>>) -> Self {
        Self::Text(text.into())
    }

    pub(super) fn map(pairs: impl IntoIterator<Item = (&'static str, Self)>) -> Self {
        Self::Map(pairs.into_iter().flat_map(|(name, value)| [Self::text(name), value]).collect())
    }

    /// About how much memory it keeps from being freed.
    pub(super) fn size(&self) -> Size {
        let own =
            |bytes| Size { all: size_of::<Self>() + bytes, unpaid: size_of::<Self>() + bytes };
        match self {
            Self::Error(text) => own(text.len()),
            Self::Text(text) => own(text.len()),
            Self::Row(Lent::Small(row)) => own(row.body().len()),
            Self::Row(row) => own(0).plus(Size { all: row.as_ref().len(), unpaid: 0 }),
            Self::Array(items) | Self::Map(items) => {
                items.iter().map(Self::size).fold(own(0), Size::plus)
            }
            _ => own(0),
        }
    }

    /// Appends the reply to `out`. Of an array or a large row that is only the heading. The remainder
    /// goes on the stack `rest`, so that it can be sent a part at a time.
    #[inline]
    pub(super) fn encode(self, protocol: Protocol, out: &mut Vec<u8>, rest: &mut Vec<Self>) {
        let resp3 = protocol == Protocol::Resp3;
        match self {
            Self::Row(row) if row.as_ref().len() <= PART => bulk(out, row.as_ref()),
            Self::Row(row) => {
                heading(out, b'$', row.as_ref().len());
                rest.push(Self::RestOfRow(row, 0));
            }
            Self::RestOfRow(row, from) => {
                let left = &row.as_ref()[from..];
                out.extend_from_slice(&left[..left.len().min(PART)]);
                match left.len() > PART {
                    true => rest.push(Self::RestOfRow(row, from + PART)),
                    false => out.extend_from_slice(b"\r\n"),
                }
            }
            Self::Text(text) => bulk(out, &text),
            Self::Status(text) => line(out, b'+', text),
            Self::Error(text) => line(out, b'-', &text),
            Self::Integer(number) => line(out, b':', &number.to_string()),
            Self::Boolean(yes) if resp3 => line(out, b'#', if yes { "t" } else { "f" }),
            Self::Boolean(yes) => heading(out, b':', yes.into()),
            Self::Double(number) if resp3 => line(out, b',', &number.to_string()),
            Self::Double(number) => bulk(out, number.to_string().as_bytes()),
            Self::Nil => encode_value(protocol, None, out),
            Self::Heading(count) => heading(out, b'*', count),
            Self::Map(items) if resp3 => {
                heading(out, b'%', items.len() / 2);
                rest.extend(items.into_iter().rev());
            }
            Self::Array(items) | Self::Map(items) => {
                heading(out, b'*', items.len());
                rest.extend(items.into_iter().rev());
            }
        }
    }
}

/// The code is written in capitals, as Redis writes its own.
impl From<Failure> for Reply {
    fn from(Failure { code, mut detail, outcome, retry_after_ms }: Failure) -> Self {
        if let Some(outcome) = outcome {
            let _ = write!(detail, "; outcome={outcome}");
        }
        if let Some(wait) = retry_after_ms {
            let _ = write!(detail, "; retry_after_ms={wait}");
        }
        match code {
            Code::Forbidden => Self::error("NOPERM", detail),
            _ => Self::error(&code.name().to_ascii_uppercase(), detail),
        }
    }
}

impl From<seawall::Error> for Reply {
    fn from(error: seawall::Error) -> Self {
        Failure::from(error).into()
    }
}

/// A client's word, cut to a length that suits an error message.
pub(super) fn shown(word: &[u8]) -> String {
    String::from_utf8_lossy(&word[..word.len().min(128)]).into()
}

fn line(out: &mut Vec<u8>, kind: u8, text: &str) {
    out.push(kind);
    out.extend_from_slice(text.as_bytes());
    out.extend_from_slice(b"\r\n");
}

/// Appends a value, or the reply for none.
#[inline(always)]
pub(super) fn encode_value(protocol: Protocol, value: Option<&[u8]>, out: &mut Vec<u8>) {
    match (value, protocol) {
        (Some(bytes), _) => bulk(out, bytes),
        (None, Protocol::Resp2) => line(out, b'$', "-1"),
        (None, Protocol::Resp3) => line(out, b'_', ""),
    }
}

pub(super) fn encode_array_heading(items: usize, out: &mut Vec<u8>) {
    heading(out, b'*', items);
}

#[inline(always)]
fn heading(out: &mut Vec<u8>, kind: u8, number: usize) {
    out.push(kind);
    itoa::Buffer::new().format(number).bytes().for_each(|digit| out.push(digit));
    out.extend_from_slice(b"\r\n");
}

#[inline(always)]
fn bulk(out: &mut Vec<u8>, bytes: &[u8]) {
    heading(out, b'$', bytes.len());
    out.extend_from_slice(bytes);
    out.extend_from_slice(b"\r\n");
}
