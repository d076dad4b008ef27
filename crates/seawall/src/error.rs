//! What can go wrong. An error is never an absence.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

type Cause = dyn std::error::Error + Send + Sync + 'static;

/// A failed read, write or build. Readers of one flight share one error, so it can be cloned.
#[derive(Debug, Clone)]
pub struct Error {
    kind: ErrorKind,
    message: Arc<str>,
    cause: Option<Arc<Cause>>,
    retry_after: Option<Duration>,
    outcome: Option<WriteOutcome>,
}

/// Who failed, and how.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting is out of range. The message names it.
    Config,
    /// The key is not of the cache's key type, or is too long.
    BadKey,
    /// The origin refused the value of a write as malformed.
    BadValue,
    /// A value or a batch is past its size limit.
    TooLarge,
    /// The client is past a limit of its own. See [`Error::retry_after`].
    Throttled,
    /// A limit that clients share is reached, or the origin's breaker is open. See
    /// [`Error::retry_after`].
    Overloaded,
    /// The origin failed.
    Origin,
    /// The origin did not answer in time.
    Timeout,
    /// A write broke one of the origin's constraints.
    Conflict,
    /// The origin does not offer this operation.
    Unsupported,
    /// The store that nodes share could not be reached.
    Store,
    /// The cache has been shut down.
    Closed,
}

/// What became of a write that returned an error.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WriteOutcome {
    /// The origin has the change. What failed came after it.
    Committed,
    /// The origin is unchanged.
    NotCommitted,
    /// The origin may have the change. The key is invalidated at the write's deadline.
    Unknown,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        let message = message.to_string().into();
        Self { kind, message, cause: None, retry_after: None, outcome: None }
    }

    /// The error for [`Key::parse`](crate::Key::parse) to return.
    pub fn bad_key(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::BadKey, message)
    }

    pub(crate) fn config(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Config, message)
    }

    pub(crate) fn retry_in(self, wait: Duration) -> Self {
        Self { retry_after: Some(wait), ..self }
    }

    pub(crate) fn with_outcome(self, outcome: WriteOutcome) -> Self {
        Self { outcome: Some(outcome), ..self }
    }

    /// A read has no outcome, whatever the origin said.
    pub(crate) fn without_outcome(self) -> Self {
        Self { outcome: None, ..self }
    }

    pub(crate) fn is_refusal(&self) -> bool {
        matches!(self.kind, ErrorKind::Throttled | ErrorKind::Overloaded)
    }

    /// Who failed, and how.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// How long to wait before trying again, for a refusal that will pass.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }

    /// For an error from a write: whether the origin has the change.
    pub fn write_outcome(&self) -> Option<WriteOutcome> {
        self.outcome
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {
    /// The origin's own error, to downcast.
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.cause.as_deref().map(|cause| cause as _)
    }
}

/// A failure that an origin reports. Any error or string converts to one, so `?` works.
///
/// A converted error leaves a write's outcome unknown, which is always safe. The constructors say
/// more, and spare the key the wait until the write's deadline.
#[derive(Debug)]
pub struct OriginError {
    kind: ErrorKind,
    outcome: WriteOutcome,
    cause: Box<Cause>,
    /// The origin is unwell, as far as this shows.
    failure: bool,
}

impl OriginError {
    fn new(kind: ErrorKind, outcome: WriteOutcome, cause: impl Into<Box<Cause>>) -> Self {
        let failure = matches!(kind, ErrorKind::Origin | ErrorKind::Timeout);
        Self { kind, outcome, cause: cause.into(), failure }
    }

    /// A write broke a constraint and was rolled back.
    pub fn conflict(cause: impl Into<Box<Cause>>) -> Self {
        Self::new(ErrorKind::Conflict, WriteOutcome::NotCommitted, cause)
    }

    /// A write's value is malformed, and nothing was written.
    pub fn bad_value(cause: impl Into<Box<Cause>>) -> Self {
        Self::new(ErrorKind::BadValue, WriteOutcome::NotCommitted, cause)
    }

    /// The origin is well, but would not take this call: a key that it finds malformed, say.
    /// Nothing was written, and the origin's breaker does not count it.
    pub fn declined(cause: impl Into<Box<Cause>>) -> Self {
        Self { failure: false, ..Self::new(ErrorKind::Origin, WriteOutcome::NotCommitted, cause) }
    }

    /// The origin gave up on the call because it took too long.
    pub fn timeout(cause: impl Into<Box<Cause>>) -> Self {
        Self::new(ErrorKind::Timeout, WriteOutcome::Unknown, cause)
    }

    /// The origin's answer is larger than the cache would hold.
    pub fn too_large(cause: impl Into<Box<Cause>>) -> Self {
        Self::new(ErrorKind::TooLarge, WriteOutcome::Unknown, cause)
    }

    pub(crate) fn unsupported(method: &str) -> Self {
        let cause = format!("this origin does not implement `Origin::{method}`");
        Self::new(ErrorKind::Unsupported, WriteOutcome::NotCommitted, cause)
    }

    /// States what became of the write that failed.
    #[must_use]
    pub fn with_outcome(self, outcome: WriteOutcome) -> Self {
        Self { outcome, ..self }
    }

    pub(crate) fn is_failure(&self) -> bool {
        self.failure
    }

    pub(crate) fn into_error(self) -> Error {
        let error = Error::new(self.kind, &self).with_outcome(self.outcome);
        Error { cause: Some(self.cause.into()), ..error }
    }
}

impl<E: Into<Box<Cause>>> From<E> for OriginError {
    fn from(cause: E) -> Self {
        Self::new(ErrorKind::Origin, WriteOutcome::Unknown, cause)
    }
}

impl fmt::Display for OriginError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cause.fmt(f)
    }
}
