//! The right to make one origin call, and what the budget learns from how the call ends.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::timeout;

use super::lane::Lane;
use super::lane_state::LaneState;
use super::queue::Start;
use super::tuner::{Room, Sample};
use crate::error::Scope;
use crate::{Error, ErrorKind, OriginError, WriteOutcome};

/// The right to make one origin call.
pub(crate) struct Permit {
    lane: Lane,
    start: Start,
    subject: u64,
    is_lengthy: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    /// A load of one key or one page. Only these are alike enough for their times to be compared.
    Single,
    Other,
    /// The filter reports its own failures.
    Scan,
    /// A computation in another process, which shows nothing of this node's connections.
    Token,
}

impl Permit {
    pub(super) fn new(lane: Lane, start: Start) -> Self {
        Self { lane, start, subject: 0, is_lengthy: false }
    }

    /// Says what the call is about. To a breaker, all failures about one thing are one failure,
    /// and so are all those of calls that do not say.
    pub(crate) fn about(mut self, subject: impl Hash) -> Self {
        let subject = (self.lane.id(), subject);
        self.subject = BuildHasherDefault::<DefaultHasher>::new().hash_one(subject);
        self
    }

    /// Makes one query for this many keys. A page of a list counts as one.
    pub(crate) async fn load<T>(
        self,
        keys: usize,
        call: impl Future<Output = Result<T, OriginError>>,
    ) -> Result<T, Error> {
        self.query(if keys == 1 { Purpose::Single } else { Purpose::Other }, call).await
    }

    /// Reads one chunk of a key scan.
    pub(crate) async fn scan<T>(
        self,
        call: impl Future<Output = Result<T, OriginError>>,
    ) -> Result<T, Error> {
        self.lengthy().query(Purpose::Scan, call).await
    }

    /// Says that the call may well be slow, so that it is not taken for a silence of the origin.
    pub(crate) fn lengthy(mut self) -> Self {
        self.lane.budget().0.queue.lock().lane_mut(self.lane.id()).lengthy += 1;
        self.is_lengthy = true;
        self
    }

    /// Ends a call that the permit's holder has made and timed by itself.
    pub(crate) fn end_computation(self, outcome: Result<(), &Error>, took: Duration, here: bool) {
        self.note(if here { Purpose::Single } else { Purpose::Token }, outcome, took);
    }

    /// Makes one write and its read-back.
    pub(crate) async fn write<T>(
        self,
        call: impl Future<Output = Result<T, OriginError>>,
    ) -> Result<T, Error> {
        let limit = 2 * self.lane.budget().timeout();
        self.spend(Purpose::Other, limit, call).await
    }

    async fn query<T>(
        self,
        purpose: Purpose,
        call: impl Future<Output = Result<T, OriginError>>,
    ) -> Result<T, Error> {
        let limit = self.lane.budget().timeout();
        self.spend(purpose, limit, call).await.map_err(Error::without_outcome)
    }

    async fn spend<T>(
        self,
        purpose: Purpose,
        limit: Duration,
        call: impl Future<Output = Result<T, OriginError>>,
    ) -> Result<T, Error> {
        let shared = &self.lane.budget().0;
        let unknown = |kind, what: &str| {
            let message = format!("the call to origin {:?} {what}", shared.settings.name);
            Err(Error::new(kind, message).with_outcome(WriteOutcome::Unknown))
        };
        // The fleet counts on every permit being back within twice the timeout of its grant.
        let began = shared.clock.now();
        let left = (self.start.at + 2 * shared.settings.timeout).since(began);
        if left.is_zero() {
            return Err(self.lane.refusal().with_outcome(WriteOutcome::NotCommitted));
        }
        let outcome = match timeout(limit.min(left), AssertUnwindSafe(call).catch_unwind()).await {
            Ok(Ok(result)) => result.map_err(OriginError::into_error),
            Ok(Err(_)) => unknown(ErrorKind::Origin, "panicked"),
            Err(_) => unknown(ErrorKind::Timeout, &format!("took longer than {limit:?}")),
        };
        self.note(purpose, outcome.as_ref().map(drop), shared.clock.now().since(began));
        outcome
    }

    fn note(&self, purpose: Purpose, outcome: Result<(), &Error>, took: Duration) {
        match outcome {
            Err(error) if matches!(error.scope(), Scope::Cache | Scope::Server) => {
                if purpose != Purpose::Scan {
                    self.lane.health().note_failure(error);
                }
                self.note_failure(purpose, error);
            }
            _ => {
                if outcome.is_ok() && purpose != Purpose::Scan {
                    self.lane.health().note_answer();
                }
                self.note_answer(purpose, outcome.is_ok(), took);
            }
        }
    }

    fn note_failure(&self, purpose: Purpose, error: &Error) {
        let (shared, id) = (&self.lane.budget().0, self.lane.id());
        let (mut queue, now) = (shared.queue.lock(), shared.clock.now());
        if error.kind() == ErrorKind::Timeout && queue.tuner.is_some() {
            queue.lane_mut(id).note_timeout(self.start.number);
        }
        // The origin took the connection. If this lane kept winning the probes, it would otherwise
        // hold the breaker open for the lanes that are sound.
        if error.scope() == Scope::Cache && purpose != Purpose::Token && queue.breaker.is_open(now)
        {
            queue.breaker.answered();
        }
        let (breaker, calls_of) = match error.scope() {
            Scope::Server => (&mut queue.breaker, "every cache"),
            _ => (&mut queue.lane_mut(id).breaker, self.lane.title()),
        };
        if breaker.failed(self.subject, now) {
            drop(queue);
            let origin = &shared.settings.name;
            tracing::warn!(%origin, "too many queries have failed for {calls_of}; only a trial is sent now and then");
        }
    }

    fn note_answer(&self, purpose: Purpose, is_ok: bool, took: Duration) {
        let (shared, id) = (&self.lane.budget().0, self.lane.id());
        let (mut guard, now) = (shared.queue.lock(), shared.clock.now());
        let queue = &mut *guard;
        // A token must not keep the origin's breaker from opening. Nor must it win every probe in vain.
        let speaks_for_origin = purpose != Purpose::Token || (is_ok && queue.breaker.is_open(now));
        let origin_is_back = speaks_for_origin && queue.breaker.answered();
        let lane_is_back = queue.lane_mut(id).breaker.answered();
        if !self.is_lengthy {
            queue.lane_mut(id).last_answer_took = took;
        }
        if let Some(tuner) = &mut queue.tuner {
            let (slots, nodes) = (queue.allowance.slots, queue.allowance.nodes());
            if is_ok && purpose == Purpose::Single {
                let room = Room { slots, nodes, running: queue.running };
                tuner.note(Sample { lane: id, start: self.start, took }, room, now);
            }
            // What has just come back may be weak, and every reader is waiting for it.
            if origin_is_back {
                queue.lanes.values_mut().for_each(LaneState::start_low);
            } else if lane_is_back {
                queue.lane_mut(id).start_low();
            }
            let was_close = 2 * took > shared.settings.timeout;
            queue.lane_mut(id).note_answer(self.start.number, was_close, slots);
        }
        drop(guard);
        if origin_is_back || lane_is_back {
            let calls_of = if origin_is_back { "every cache" } else { self.lane.title() };
            tracing::info!(origin = %shared.settings.name, "queries are answered again for {calls_of}");
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let budget = self.lane.budget();
        let mut queue = budget.0.queue.lock();
        queue.lane_mut(self.lane.id()).lengthy -= u32::from(self.is_lengthy);
        queue.finish(self.lane.id(), self.start, budget.0.clock.now());
        drop(queue);
        budget.pass_on();
    }
}
