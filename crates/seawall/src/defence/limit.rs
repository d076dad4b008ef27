//! The origin's budget: against overload when the cache is cold or the keys are all different.
//!
//! Every origin call holds a permit and has a timeout. When permits are short they go to the most
//! urgent waiter, and keys that the gate doubts never hold more than a quarter of them.

use std::collections::VecDeque;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::settings::{DAY, MILLISECOND, check_name, within};
use crate::{Error, ErrorKind, OriginError, WriteOutcome};

/// The most calls of one priority that wait for a permit. Later ones are refused at once.
const MAX_WAITING: usize = 10_000;

/// What an origin can bear. Give clones of one budget to all the caches that share the origin.
#[derive(Clone)]
pub struct Budget(Arc<Shared>);

/// Sets up a [`Budget`].
#[derive(Debug, Clone)]
#[must_use]
pub struct BudgetBuilder {
    name: String,
    concurrency: u32,
    timeout: Duration,
    wait: Duration,
}

impl BudgetBuilder {
    /// The most origin calls at a time. Default: 32.
    pub fn concurrency(self, concurrency: u32) -> Self {
        Self { concurrency, ..self }
    }

    /// How long a query, or one chunk of a key scan, may take. A write has twice as long, to read
    /// back what it stored. Default: 5 seconds.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// The longest wait for a permit. Default: 1 second.
    pub fn wait(self, wait: Duration) -> Self {
        Self { wait, ..self }
    }

    /// Checks the settings and makes the budget.
    pub fn build(self) -> Result<Budget, Error> {
        check_name("an origin", &self.name)?;
        within("concurrency", self.concurrency, 1..=100_000)?;
        within("timeout", self.timeout, MILLISECOND..=DAY)?;
        within("wait", self.wait, Duration::ZERO..=DAY)?;
        Ok(Budget(Arc::new(Shared { settings: self, state: Mutex::default() })))
    }
}

/// Most urgent first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Priority {
    /// A reader or a writer is waiting.
    Waiting,
    Background,
    /// The gate doubts the key.
    Doubted,
    /// A check of the gate's rejection: doubted, and never worth a wait.
    Spare,
}

struct Shared {
    settings: BudgetBuilder,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    held: u32,
    held_by_doubted: u32,
    queues: [VecDeque<oneshot::Sender<Permit>>; 3],
}

/// The right to make one origin call.
pub(crate) struct Permit {
    budget: Budget,
    priority: Priority,
}

impl Budget {
    /// Starts a budget for the origin called `name`.
    pub fn builder(name: impl Into<String>) -> BudgetBuilder {
        BudgetBuilder {
            name: name.into(),
            concurrency: 32,
            timeout: Duration::from_secs(5),
            wait: Duration::from_secs(1),
        }
    }

    /// The most origin calls at a time, to size a connection pool by.
    pub fn concurrency(&self) -> u32 {
        self.0.settings.concurrency
    }

    /// How long a query may take, to set the origin's own timeout by.
    pub fn timeout(&self) -> Duration {
        self.0.settings.timeout
    }

    /// The longest that a load takes, with its wait for a permit.
    pub(crate) fn load_deadline(&self) -> Duration {
        self.0.settings.wait + self.timeout()
    }

    pub(crate) fn write_deadline(&self) -> Duration {
        self.load_deadline() + self.timeout()
    }

    pub(crate) async fn permit(&self, priority: Priority) -> Result<Permit, Error> {
        let turn = {
            let mut state = self.0.state.lock();
            if let Some(permit) = self.grant(&mut state, priority) {
                return Ok(permit);
            }
            let queue = state.queues.get_mut(priority as usize).ok_or_else(|| self.refusal())?;
            while queue.pop_front_if(|waiter| waiter.is_closed()).is_some() {}
            if queue.len() >= MAX_WAITING {
                return Err(self.refusal());
            }
            let (waiter, turn) = oneshot::channel();
            queue.push_back(waiter);
            turn
        };
        match timeout(self.0.settings.wait, turn).await {
            Ok(Ok(permit)) => Ok(permit),
            _ => Err(self.refusal()),
        }
    }

    pub(crate) fn refusal(&self) -> Error {
        let message = format!("the budget of origin {:?} is spent", self.0.settings.name);
        Error::new(ErrorKind::Overloaded, message).retry_in(self.0.settings.wait.max(MILLISECOND))
    }

    fn grant(&self, state: &mut State, priority: Priority) -> Option<Permit> {
        let doubted = priority >= Priority::Doubted;
        let quarter = (self.concurrency() / 4).max(1);
        if state.held >= self.concurrency() || (doubted && state.held_by_doubted >= quarter) {
            return None;
        }
        state.held += 1;
        state.held_by_doubted += u32::from(doubted);
        Some(Permit { budget: self.clone(), priority })
    }

    /// The most urgent waiter that can have a permit now.
    fn next_turn(&self, state: &mut State) -> Option<(oneshot::Sender<Permit>, Permit)> {
        [Priority::Waiting, Priority::Background, Priority::Doubted].into_iter().find_map(|class| {
            let queue = &mut state.queues[class as usize];
            while queue.pop_front_if(|waiter| waiter.is_closed()).is_some() {}
            queue.front()?;
            let permit = self.grant(state, class)?;
            Some((state.queues[class as usize].pop_front()?, permit))
        })
    }
}

impl Permit {
    /// Makes one query.
    pub(crate) async fn query<T>(
        self,
        call: impl Future<Output = Result<T, OriginError>>,
    ) -> Result<T, Error> {
        let limit = self.budget.timeout();
        self.spend(limit, call).await.map_err(Error::without_outcome)
    }

    /// Makes one write and its read-back.
    pub(crate) async fn write<T>(
        self,
        call: impl Future<Output = Result<T, OriginError>>,
    ) -> Result<T, Error> {
        let limit = 2 * self.budget.timeout();
        self.spend(limit, call).await
    }

    async fn spend<T>(
        self,
        limit: Duration,
        call: impl Future<Output = Result<T, OriginError>>,
    ) -> Result<T, Error> {
        let (kind, what) = match timeout(limit, AssertUnwindSafe(call).catch_unwind()).await {
            Ok(Ok(result)) => return result.map_err(OriginError::into_error),
            Ok(Err(_)) => (ErrorKind::Origin, "panicked".into()),
            Err(_) => (ErrorKind::Timeout, format!("took longer than {limit:?}")),
        };
        let message = format!("the call to origin {:?} {what}", self.budget.0.settings.name);
        Err(Error::new(kind, message).with_outcome(WriteOutcome::Unknown))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let turn = {
            let mut state = self.budget.0.state.lock();
            state.held -= 1;
            state.held_by_doubted -= u32::from(self.priority >= Priority::Doubted);
            self.budget.next_turn(&mut state)
        };
        // Outside the lock: if the waiter has just left, dropping its permit passes the turn on.
        if let Some((waiter, permit)) = turn {
            let _ = waiter.send(permit);
        }
    }
}

impl std::fmt::Debug for Budget {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Budget").field(&self.0.settings).finish()
    }
}
