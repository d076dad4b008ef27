//! Why a request was not served, and the caps that a request can run into. Each protocol spells a
//! [`Failure`] in its own way, with the same code.

use seawall::{ErrorKind, MAX_BATCH_KEYS, WriteOutcome};

use crate::row::Row;

/// The most bytes of values in one reply.
const MAX_REPLY: usize = 64 << 20;

pub(crate) const NOT_COMMITTED: &str = "not_committed";

#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) code: Code,
    pub(crate) detail: String,
    /// What became of a write.
    pub(crate) outcome: Option<&'static str>,
    pub(crate) retry_after_ms: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Code {
    BadRequest,
    Forbidden,
    UnknownCache,
    UnknownList,
    BadGroup,
    BadKey,
    BadValue,
    BadToken,
    ReadOnly,
    Conflict,
    TooLarge,
    Throttled,
    Overloaded,
    StoreUnavailable,
    ShuttingDown,
    OriginTimeout,
    OriginError,
}

impl Code {
    /// Clients match on it, so it never changes.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::BadRequest => "bad_request",
            Self::Forbidden => "forbidden",
            Self::UnknownCache => "unknown_cache",
            Self::UnknownList => "unknown_list",
            Self::BadGroup => "bad_group",
            Self::BadKey => "bad_key",
            Self::BadValue => "bad_value",
            Self::BadToken => "bad_token",
            Self::ReadOnly => "read_only",
            Self::Conflict => "conflict",
            Self::TooLarge => "too_large",
            Self::Throttled => "throttled",
            Self::Overloaded => "overloaded",
            Self::StoreUnavailable => "store_unavailable",
            Self::ShuttingDown => "shutting_down",
            Self::OriginTimeout => "origin_timeout",
            Self::OriginError => "origin_error",
        }
    }
}

impl Failure {
    pub(crate) fn new(code: Code, detail: impl ToString) -> Self {
        Self { code, detail: detail.to_string(), outcome: None, retry_after_ms: None }
    }

    /// For a write that was refused before it began.
    pub(crate) fn not_committed(self) -> Self {
        Self { outcome: Some(NOT_COMMITTED), ..self }
    }
}

impl From<seawall::Error> for Failure {
    fn from(error: seawall::Error) -> Self {
        let code = match error.kind() {
            ErrorKind::BadKey => Code::BadKey,
            ErrorKind::BadValue => Code::BadValue,
            ErrorKind::Conflict => Code::Conflict,
            ErrorKind::TooLarge => Code::TooLarge,
            ErrorKind::Throttled => Code::Throttled,
            ErrorKind::Overloaded => Code::Overloaded,
            ErrorKind::Store => Code::StoreUnavailable,
            ErrorKind::Closed => Code::ShuttingDown,
            ErrorKind::Timeout => Code::OriginTimeout,
            _ => Code::OriginError,
        };
        let outcome = error.write_outcome().map(|outcome| match outcome {
            WriteOutcome::Committed => "committed",
            WriteOutcome::NotCommitted => NOT_COMMITTED,
            WriteOutcome::Unknown => "unknown",
        });
        let retry_after_ms =
            error.retry_after().map(|wait| wait.as_micros().div_ceil(1000).max(1) as u64);
        Self { outcome, retry_after_ms, ..Self::new(code, error) }
    }
}

pub(crate) fn ensure_batch_fits(keys: usize) -> Result<(), Failure> {
    let over =
        || Failure::new(Code::TooLarge, format!("a batch has at most {MAX_BATCH_KEYS} keys"));
    (keys <= MAX_BATCH_KEYS).then_some(()).ok_or_else(over)
}

/// `cure` says how to ask for less.
pub(crate) fn ensure_reply_fits<'a>(
    rows: impl Iterator<Item = &'a Row>,
    cure: &str,
) -> Result<(), Failure> {
    let over = || Failure::new(Code::TooLarge, format!("the values come to over 64 MiB; {cure}"));
    (rows.map(|row| row.body().len()).sum::<usize>() <= MAX_REPLY).then_some(()).ok_or_else(over)
}

/// About what a request of so many keys or values takes once it is parsed, from its own `bytes`.
#[inline]
pub(crate) fn memory_for(words: usize, bytes: usize) -> u64 {
    (256 * words + 3 * bytes) as u64
}
