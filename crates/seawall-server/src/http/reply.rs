//! JSON replies that may be large, which are paid for until they have been sent.

use std::io;

use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use seawall::Reservation;
use serde::Serialize;

use super::App;
use super::problem::Problem;
use crate::row::JSON;

/// A reply of up to this many bytes is written without being measured first.
const SMALL: usize = 64 << 10;

struct Paid {
    bytes: Vec<u8>,
    _memory: Reservation,
}

impl AsRef<[u8]> for Paid {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Keeps what is written while that is small, and counts all of it.
#[derive(Default)]
struct Draft {
    bytes: Vec<u8>,
    length: usize,
}

impl io::Write for Draft {
    fn write(&mut self, part: &[u8]) -> io::Result<usize> {
        self.length += part.len();
        if self.length <= SMALL {
            self.bytes.extend_from_slice(part);
        }
        Ok(part.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl App {
    /// It does not wait for memory, since the rows that it would hold meanwhile are not paid for.
    pub(super) fn json(&self, body: &impl Serialize) -> Result<Response, Problem> {
        let (mut draft, memory) = (Draft::default(), self.memory.reserve());
        serde_json::to_writer(&mut draft, body).map_err(Problem::bad_request)?;
        memory.try_grow(draft.length as u64)?;
        let Draft { mut bytes, length } = draft;
        if length > SMALL {
            bytes = Vec::with_capacity(length);
            serde_json::to_writer(&mut bytes, body).map_err(Problem::bad_request)?;
        }
        let bytes = Bytes::from_owner(Paid { bytes, _memory: memory });
        Ok(([(CONTENT_TYPE, JSON)], bytes).into_response())
    }
}
