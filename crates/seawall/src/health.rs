//! What is going wrong for one cache or list now, in the words of whatever caused it.
//!
//! Rates would say nothing of a cache that is seldom read. So one failure is enough, and it stands
//! until a later call shows that it is over.

use parking_lot::Mutex;
use tokio::time::{Duration, Instant};

use crate::error::Scope;
use crate::key::Name;
use crate::{Error, ErrorKind};

/// A trouble is over when it has not come again for this long. A failure also needs an answer.
const QUIET: Duration = Duration::from_secs(2);

/// A failure is dropped after this long if nothing at all has been asked of the origin.
const UNTESTED: Duration = Duration::from_secs(30);

/// A key that the origin declines is its sender's own trouble, unless so many different ones come
/// in a row, or it had a value before.
const DECLINED_IN_A_ROW: usize = 3;

#[derive(Default)]
pub(crate) struct Health(Mutex<State>);

#[derive(Default)]
struct State {
    failure: Option<(Error, Instant)>,
    answered_since: bool,
    /// The keys that the origin has declined since it last answered.
    declined: Vec<Name>,
    refusal: Option<(Error, Instant)>,
    /// The background task that last panicked.
    panic: Option<(&'static str, Instant)>,
}

pub(crate) struct Troubles {
    pub(crate) failing: Option<String>,
    pub(crate) refusing: Option<String>,
    pub(crate) breaker_open: bool,
}

impl Health {
    pub(crate) fn note_answer(&self) {
        let mut state = self.0.lock();
        state.answered_since = true;
        state.declined.clear();
    }

    pub(crate) fn note_failure(&self, error: &Error) {
        let mut state = self.0.lock();
        (state.failure, state.answered_since) = (Some((error.clone(), Instant::now())), false);
    }

    /// A breaker's refusal is left out, since the failure that opened it says more.
    pub(crate) fn note_refusal(&self, error: &Error) {
        if !matches!(error.scope(), Scope::Cache | Scope::Server) {
            self.0.lock().refusal = Some((error.clone(), Instant::now()));
        }
    }

    /// A load has ended in this error, or has not been made because of it.
    pub(crate) fn note_failed_load(&self, key: &Name, error: &Error, has_old_value: bool) {
        if error.scope() == Scope::Key && error.kind() == ErrorKind::Origin && !has_old_value {
            let declined = &mut self.0.lock().declined;
            if declined.len() < DECLINED_IN_A_ROW && !declined.contains(key) {
                declined.push(key.clone());
            }
            if declined.len() < DECLINED_IN_A_ROW {
                return;
            }
        }
        self.note_failure(error);
    }

    pub(crate) fn note_panic(&self, task: &'static str) {
        self.0.lock().panic = Some((task, Instant::now()));
    }

    pub(crate) fn last_failure(&self) -> Option<Error> {
        self.0.lock().failure.as_ref().map(|(error, _)| error.clone())
    }

    pub(crate) fn troubles(&self) -> Troubles {
        let state = self.0.lock();
        let within = |noted: &Option<(Error, Instant)>, span| {
            noted.as_ref().filter(|(_, at)| at.elapsed() < span).map(|(error, _)| error.to_string())
        };
        let stands_for = if state.answered_since { QUIET } else { UNTESTED };
        let panic = state.panic.filter(|(_, at)| at.elapsed() < UNTESTED);
        let panic = panic.map(|(task, _)| format!("{task} panicked, and was started again"));
        Troubles {
            failing: within(&state.failure, stands_for).or(panic),
            refusing: within(&state.refusal, QUIET),
            breaker_open: false,
        }
    }
}
