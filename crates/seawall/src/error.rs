//! What can go wrong. An error is never an absence.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

type Cause = dyn std::error::Error + Send + Sync + 'static;

/// A failed read, write or build. Readers of one flight share one error, so it can be cloned.
#[derive(Clone)]
pub struct Error {
    details: Box<Details>,
}

/// They are boxed so that a hit's `Result` fits in registers.
#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: Arc<str>,
    cause: Option<Arc<Cause>>,
    retry_after: Option<Duration>,
    outcome: Option<WriteOutcome>,
    scope: Scope,
}

/// How much of the system a failure speaks of, and so how far it may spread.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    /// One key, row or value is at fault, and the origin is well.
    Key,
    /// The cache's query may be failing for every key.
    Cache,
    /// This node cannot reach the origin, or a server of the store, at all.
    Server,
    /// This node had no memory for the request.
    Memory,
    /// The caller who started the flight is past a limit, which its other readers may not be.
    Caller,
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
    /// A limit that clients share is reached, or a breaker is open. See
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
        let scope = match kind {
            ErrorKind::Origin | ErrorKind::Timeout => Scope::Cache,
            ErrorKind::Throttled => Scope::Caller,
            _ => Scope::Key,
        };
        let details =
            Details { kind, message, cause: None, retry_after: None, outcome: None, scope };
        Self { details: Box::new(details) }
    }

    /// The error for [`Key::parse`](crate::Key::parse) to return.
    pub fn bad_key(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::BadKey, message)
    }

    pub(crate) fn config(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Config, message)
    }

    pub(crate) fn retry_in(mut self, wait: Duration) -> Self {
        self.details.retry_after = Some(wait);
        self
    }

    pub(crate) fn with_outcome(mut self, outcome: WriteOutcome) -> Self {
        self.details.outcome = Some(outcome);
        self
    }

    pub(crate) fn scope(&self) -> Scope {
        self.details.scope
    }

    pub(crate) fn with_scope(mut self, scope: Scope) -> Self {
        self.details.scope = scope;
        self
    }

    /// Names the row, if it alone is at fault, for a caller who did not ask for it by its key.
    pub(crate) fn of_row(mut self, key: &str) -> Self {
        if self.details.scope != Scope::Key || self.is_refusal() {
            return self;
        }
        self.details.message = format!("row {key:?}: {}", self.details.message).into();
        self
    }

    /// A read has no outcome, whatever the origin said.
    pub(crate) fn without_outcome(mut self) -> Self {
        self.details.outcome = None;
        self
    }

    pub(crate) fn is_refusal(&self) -> bool {
        matches!(self.details.kind, ErrorKind::Throttled | ErrorKind::Overloaded)
    }

    /// Who failed, and how.
    pub fn kind(&self) -> ErrorKind {
        self.details.kind
    }

    /// How long to wait before trying again, for a refusal that will pass or a load that failed.
    pub fn retry_after(&self) -> Option<Duration> {
        self.details.retry_after
    }

    /// For an error from a write: whether the origin has the change.
    pub fn write_outcome(&self) -> Option<WriteOutcome> {
        self.details.outcome
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { kind, message, cause, retry_after, outcome, scope } = &*self.details;
        let mut error = f.debug_struct("Error");
        error.field("kind", kind).field("message", message).field("cause", cause);
        error
            .field("retry_after", retry_after)
            .field("outcome", outcome)
            .field("scope", scope)
            .finish()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.details.message)
    }
}

impl std::error::Error for Error {
    /// The origin's own error, to downcast.
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.details.cause.as_deref().map(|cause| cause as _)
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
    scope: Scope,
    retry_after: Option<Duration>,
}

impl OriginError {
    fn new(kind: ErrorKind, outcome: WriteOutcome, cause: impl Into<Box<Cause>>) -> Self {
        let unwell = matches!(kind, ErrorKind::Origin | ErrorKind::Timeout);
        let scope = if unwell { Scope::Cache } else { Scope::Key };
        Self { kind, outcome, cause: cause.into(), scope, retry_after: None }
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
    /// Nothing was written, and no breaker counts it. A batch is split until the key is found.
    pub fn declined(cause: impl Into<Box<Cause>>) -> Self {
        let error = Self::new(ErrorKind::Origin, WriteOutcome::NotCommitted, cause);
        Self { scope: Scope::Key, ..error }
    }

    /// No connection to the origin could be made, so nothing was written. It counts towards the
    /// breaker that all the origin's caches share, where any other failure counts for one cache.
    pub fn unreachable(cause: impl Into<Box<Cause>>) -> Self {
        let error = Self::new(ErrorKind::Origin, WriteOutcome::NotCommitted, cause);
        Self { scope: Scope::Server, ..error }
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

    /// What is known to have become of the write that failed.
    pub fn write_outcome(&self) -> WriteOutcome {
        self.outcome
    }

    /// States how long the origin asked to be left alone, as by `Retry-After`. The key is not loaded
    /// again for that long, up to five minutes, unless it is written or invalidated.
    #[must_use]
    pub fn with_retry_after(self, wait: Duration) -> Self {
        Self { retry_after: Some(wait), ..self }
    }

    pub(crate) fn into_error(self) -> Error {
        // A refusal of memory that the origin has only passed on is no failure of its own.
        if let Some(own) =
            self.cause.downcast_ref::<Error>().filter(|it| it.scope() == Scope::Memory)
        {
            return own.clone().with_outcome(self.outcome);
        }
        let mut error =
            Error::new(self.kind, &self).with_outcome(self.outcome).with_scope(self.scope);
        (error.details.cause, error.details.retry_after) =
            (Some(self.cause.into()), self.retry_after);
        error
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
