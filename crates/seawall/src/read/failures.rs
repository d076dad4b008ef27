//! Remembers the keys whose loads have failed, so that a failing key is not loaded for every reader.
//!
//! The pause doubles with each failure. The lease carries it to the other nodes, unless the failure
//! may be this node's own or another key's. A change to the key ends it, as it would an entry.

use std::sync::OnceLock;
use std::time::Duration;

use quick_cache::sync::Cache;

use crate::clock::Moment;
use crate::error::Scope;
use crate::key::Name;
use crate::store::Failure;
use crate::{Error, ErrorKind};

const MOST_KEYS: usize = 10_000;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// The first pause when readers have an old value meanwhile, and so lose little by it. It is also
/// the longest after a failure to connect, since every key should be back soon after the origin is.
const SECOND: Duration = Duration::from_secs(1);

/// The most of an origin's `Retry-After` that is honoured.
const LONGEST_ASKED: Duration = Duration::from_secs(300);

/// The most bytes of an error that are shared.
const LONGEST_MESSAGE: usize = 1024;

#[derive(Default)]
pub(crate) struct Failures(OnceLock<Cache<Name, Failed>>);

/// One key's latest failure.
#[derive(Clone)]
pub(crate) struct Failed {
    error: Error,
    pause: Duration,
    until: Moment,
    /// It failed with other keys, any of which may have been the cause.
    in_batch: bool,
}

/// A load that is about to be made, or has just failed.
#[derive(Clone, Copy)]
pub(crate) struct Attempt {
    pub(crate) in_batch: bool,
    pub(crate) now: Moment,
}

impl Failures {
    /// The failure that stands in the way of this load, if any.
    pub(crate) fn standing(&self, name: &str, attempt: Attempt) -> Option<Failed> {
        let stands = |it: &Failed| attempt.now < it.until && (attempt.in_batch || !it.in_batch);
        self.0.get()?.get(name).filter(stands)
    }

    /// What to remember of this error. `None` if it did not come from the origin.
    pub(crate) fn after(
        &self,
        name: &str,
        error: &Error,
        Attempt { in_batch, now }: Attempt,
        has_old_value: bool,
    ) -> Option<Failed> {
        if error.is_refusal() || matches!(error.scope(), Scope::Memory | Scope::Caller) {
            return None;
        }
        let last = self.0.get().and_then(|failures| failures.peek(name));
        let last = last.filter(|it| now < it.until + 4 * LONGEST_PAUSE && it.in_batch == in_batch);
        let first = if has_old_value { SECOND } else { FIRST_PAUSE };
        let longest = if error.scope() == Scope::Server { SECOND } else { LONGEST_PAUSE };
        let asked = error.retry_after().unwrap_or_default().min(LONGEST_ASKED);
        let pause = last.map_or(first, |it| (2 * it.pause).clamp(first, longest)).max(asked);
        Some(Failed { error: error.clone(), pause, until: now + pause, in_batch })
    }

    pub(crate) fn remember(&self, name: &Name, failed: Failed) {
        self.0.get_or_init(|| Cache::new(MOST_KEYS)).insert(name.clone(), failed);
    }

    pub(crate) fn forget(&self, name: &str) {
        self.0.get().map(|failures| failures.remove(name));
    }

    pub(crate) fn forget_all(&self) {
        self.0.get().map(Cache::clear);
    }
}

impl Failed {
    /// A failure that the store has told of, at `now`.
    pub(crate) fn heard(failure: Failure, now: Moment) -> Self {
        let Failure { kind, of_key, message, pause, left } = failure;
        let scope = if of_key { Scope::Key } else { Scope::Cache };
        let error = Error::new(kind, message).with_scope(scope);
        Self { error, pause: pause.min(LONGEST_ASKED), until: now + left, in_batch: false }
    }

    /// The error for a reader, which says how long the pause still lasts.
    pub(crate) fn error(&self, now: Moment) -> Error {
        self.error.clone().retry_in(self.until.since(now))
    }

    /// Whether the store is told of it. If so, a lease that the store grants overrules it.
    pub(crate) fn is_shared(&self) -> bool {
        use ErrorKind::{Origin, Timeout, TooLarge};
        let can_be_told = matches!(self.error.kind(), Origin | Timeout | TooLarge);
        can_be_told && !self.in_batch && self.error.scope() != Scope::Server
    }

    pub(crate) fn to_share(&self) -> Option<Failure> {
        self.is_shared().then(|| {
            let mut message = self.error.to_string();
            message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
            let (kind, of_key) = (self.error.kind(), self.error.scope() == Scope::Key);
            Failure { kind, of_key, message, pause: self.pause, left: self.pause }
        })
    }
}
