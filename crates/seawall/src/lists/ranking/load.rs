//! A list's queries: the best rows of a group, and pages that lie beyond them.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;

use super::fetch::{SliceAnswer, WindowRequest};
use super::{Ranking, read};
use crate::budget::Priority;
use crate::clock::Moment;
use crate::entry::{Entry, Kind};
use crate::key::Named;
use crate::lists::member::Member;
use crate::lists::store::{Checkpoint, Fill, Slice, Span, Start};
use crate::read::failures::{Attempt, Failed};
use crate::read::flight::{FlightGuard, Joined, Progress};
use crate::read::lease::{Asked, Lease};
use crate::store::{Record, StoreKey};
use crate::{Error, ErrorKind, Key, ListQuery, Source, Value};

/// How long a page beyond `keep` stays in the store, for the nodes that wanted it at the same time.
const SHARED_FOR: Duration = Duration::from_secs(1);

/// What a group's flight loaded.
pub(super) struct Filled {
    fill: Fill,
    at: Moment,
    held: bool,
}

enum Turn {
    Ours(Lease),
    /// Another node had the lease, and left this.
    Taken(Record),
}

impl<K: Key, V: Value> Ranking<K, V> {
    /// Has the group loaded, unless it has moved on from `version`. `None` means to look again.
    ///
    /// Rows that were queried after the request began answer it directly. So a reader waits for two
    /// queries at most, however fast changes come, and even if the store will not take the rows.
    pub(super) async fn load_group(
        self: &Arc<Self>,
        request: &WindowRequest,
        checkpoint: Checkpoint,
        version: Option<u64>,
        priority: Priority,
    ) -> Result<Option<SliceAnswer>, Error> {
        let span = &request.span;
        let joined = self.fills.join(&span.group).ok_or_else(|| self.lane.refusal())?;
        let Joined { flight, guard } = joined;
        if let Some(guard) = guard {
            let fill = self.clone().run_fill(guard, span.clone(), checkpoint, version, priority);
            self.cache.tasks.spawn_work(fill);
        }
        let ended = flight.progress.until(|progress| match progress {
            Progress::Pending(_) => None,
            Progress::Done(entry, _) => Some(Ok(entry.value.clone())),
            Progress::Failed(error, _) => Some(Err(error.clone())),
            Progress::Declined(_) | Progress::Discarded(_) | Progress::Withdrawn => Some(Ok(None)),
        });
        let filled = ended.await?.filter(|_| flight.number > request.latest_fill);
        let Some(Filled { fill, at, held }) = filled.as_deref() else { return Ok(None) };
        let (slice, life) = (Slice::of(&fill.rows, fill.whole, span), fill.life.clone());
        let answer = SliceAnswer { slice, life, at: *at, source: Source::Origin, held: *held };
        match answer.slice.covers(span) {
            true => Ok(Some(answer)),
            false if *held => Ok(None),
            false => Err(Error::new(ErrorKind::Store, "the store did not take the list")),
        }
    }

    async fn run_fill(
        self: Arc<Self>,
        guard: FlightGuard<Filled>,
        span: Span,
        checkpoint: Checkpoint,
        version: Option<u64>,
        priority: Priority,
    ) {
        match self.fill(span, checkpoint, version, priority).await {
            Ok(Some(filled)) => {
                let (life, at) = (filled.fill.life.clone(), filled.at);
                guard.complete(
                    Entry::new(Some(Arc::new(filled)), &life, at),
                    Source::Origin,
                    |_| (),
                );
            }
            Ok(None) => drop(guard.withdraw(|| ())),
            Err(error) => guard.fail(error),
        }
    }

    /// `None` if another node did it while this one waited for the lease.
    async fn fill(
        &self,
        span: Span,
        checkpoint: Checkpoint,
        version: Option<u64>,
        priority: Priority,
    ) -> Result<Option<Filled>, Error> {
        let (keep, group) = (self.spec.keep, span.group);
        let Turn::Ours(mut lease) = self.turn(format!("fill:{group}"), checkpoint).await? else {
            return Ok(None);
        };
        let best = Span { group, start: Start::Offset(0), limit: 1 };
        let seen = self.store.look(&best, None).await?;
        if seen.held.is_some_and(|(life, _)| Some(life.version) != version) {
            return Ok(None);
        }
        let best = Span { limit: keep, ..best };
        let SliceAnswer { slice, life, at, .. } =
            self.query_span(&best, priority, Some(&mut lease)).await?;
        if version.is_none() {
            self.last_group_was_empty.store(slice.members.is_empty(), Relaxed);
        }
        let (rows, whole) = (slice.members, slice.ends);
        let fill = Fill { checkpoint: seen.head, group: best.group, rows, whole, life };
        let held = self.store.fill(&fill).await.unwrap_or(false);
        Ok(Some(Filled { fill, at, held }))
    }

    /// A span that reaches past `keep`. Nodes that want it as of the same event share one query.
    pub(super) async fn load_beyond_keep(
        &self,
        span: &Span,
        checkpoint: Checkpoint,
        due: Moment,
        priority: Priority,
    ) -> Result<SliceAnswer, Error> {
        let name = format!("page:{}:{}", checkpoint.position.number, span.name());
        let mut lease = match self.turn(name, checkpoint).await? {
            Turn::Ours(lease) => lease,
            Turn::Taken(record) => {
                let page = record.bytes.and_then(|bytes| rmp_serde::from_slice(&bytes).ok());
                let (members, ends): (Vec<Bytes>, bool) =
                    page.ok_or_else(|| Error::new(ErrorKind::Store, "a page cannot be read"))?;
                let members: Vec<_> = members.into_iter().map(Member).collect();
                let life =
                    self.draw_life(&members, Duration::from_micros(record.load_micros.into()));
                let (slice, at) =
                    (Slice { members, skipped: 0, ends }, self.cache.feed.clock.now());
                return Ok(SliceAnswer { slice, life, at, source: Source::Store, held: false });
            }
        };
        let answer = self.query_span(span, priority, Some(&mut lease)).await?;
        let members: Vec<_> = answer.slice.members.iter().map(|member| &member.0).collect();
        let shared_for = due.since(self.cache.feed.clock.now()).min(SHARED_FOR).as_millis() as i64;
        let shared_for = shared_for.min(answer.life.fresh_ms);
        let record = Record {
            bytes: rmp_serde::to_vec(&(members, answer.slice.ends)).ok().map(Bytes::from),
            fresh_ms: shared_for,
            keep_ms: shared_for,
            ..answer.life.clone()
        };
        // If this fails, the nodes that were waiting take their turns.
        lease.fill(&record).await;
        Ok(answer)
    }

    /// Waits until this node has the lease on `name`, or another node has left a record there.
    async fn turn(&self, name: String, checkpoint: Checkpoint) -> Result<Turn, Error> {
        let key = &StoreKey { name: name.into(), epoch: checkpoint.position.epoch };
        let polled = self.leases.poll((), |(), _| async move {
            ControlFlow::Break(match self.leases.ask(key, None, None).await {
                Ok(Asked::Busy(_) | Asked::Large(_)) => return ControlFlow::Continue(()),
                Ok(Asked::Failed(_, failure)) => {
                    let now = self.cache.feed.clock.now();
                    Err(self.report(&Failed::heard(failure, now), now))
                }
                Ok(Asked::Fresh(record)) => Ok(Turn::Taken(record)),
                Ok(Asked::Granted(lease, _)) => Ok(Turn::Ours(lease)),
                Err(error) => Err(error),
            })
        });
        polled.await.unwrap_or_else(|()| {
            Err(Error::new(ErrorKind::Timeout, "another node's load of this list took too long"))
        })
    }

    /// Queries the span unless that has just failed. A failure goes to the other nodes with the lease.
    pub(super) async fn query_span(
        &self,
        span: &Span,
        priority: Priority,
        lease: Option<&mut Lease>,
    ) -> Result<SliceAnswer, Error> {
        let feed = &self.cache.feed;
        let name = format!("{} {}", feed.health.last_epoch().0, span.name());
        let attempt = || Attempt { in_batch: false, now: feed.clock.now() };
        if let Some(failed) = self.failures.standing(&name, attempt()) {
            return Err(self.report(&failed, feed.clock.now()));
        }
        let renewal = self.leases.renewal(lease.as_deref());
        let error = match renewal.during(self.query(span, priority)).await {
            Ok(answer) => {
                self.failures.forget(&name);
                return Ok(answer);
            }
            Err(error) => error,
        };
        let is_refresh = priority == Priority::Background;
        let failed = self.failures.after(&name, &error, attempt(), is_refresh).ok_or(error)?;
        if let Some(lease) = lease {
            lease.failure = failed.to_share();
        }
        self.failures.remember(&name.into(), failed.clone());
        Err(self.report(&failed, feed.clock.now()))
    }

    fn report(&self, failed: &Failed, now: Moment) -> Error {
        let error = failed.error(now);
        self.lane.health().note_failure(&error);
        error
    }

    /// Asks for one row more than the span, to learn whether the group ends there.
    async fn query(&self, span: &Span, priority: Priority) -> Result<SliceAnswer, Error> {
        let (offset, after) = match &span.start {
            Start::Offset(offset) => (*offset, None),
            Start::After(member) => (0, Some(member)),
        };
        let query = ListQuery {
            group: span.group.to_string(),
            after: after.and_then(read::<K>).map(|(key, score)| (key.key, score)),
            offset,
            limit: span.limit + 1,
        };
        let permit =
            self.lane.permit_for(priority, self.cache.cost.into()).await?.about(&span.group);
        self.queries.fetch_add(1, Relaxed);
        let asked = self.cache.feed.clock.now();
        let rows = permit.load(1, self.origin.load(&query)).await;
        let at = self.cache.feed.clock.now();
        self.query_micros.fetch_add(at.since(asked).as_micros() as u64, Relaxed);
        let (ends, rows) = rows.map(|rows| (rows.len() <= span.limit, rows))?;
        let rows = rows.into_iter().take(query.limit);
        let members = rows.map(|(key, score)| self.member(&Named::new(key)?, &score));
        let mut members = members.collect::<Result<Vec<_>, _>>()?;
        self.check_order(after, &members)?;
        members.truncate(span.limit);
        let life = self.draw_life(&members, at.since(asked));
        let slice = Slice { members, skipped: offset, ends };
        Ok(SliceAnswer { slice, life, at, source: Source::Origin, held: false })
    }

    /// If the origin's order were not ours, its best rows would not be either.
    fn check_order(&self, after: Option<&Member>, members: &[Member]) -> Result<(), Error> {
        let (mut previous, mut keys) = (after, HashSet::new());
        for member in members {
            let key = member.key();
            if previous.replace(member).is_some_and(|it| it >= member) || !keys.insert(key) {
                let message = format!(
                    "the origin of list {:?} gave key {key:?} twice or out of order; the order is \
                     by score, with null last, and then by key",
                    self.spec.name
                );
                return Err(Error::new(ErrorKind::Origin, message));
            }
        }
        Ok(())
    }

    /// A group with rows lives for `ttl`. An empty one lives for `absent_ttl`.
    fn draw_life(&self, members: &[Member], load_time: Duration) -> Record {
        let kind = if members.is_empty() { Kind::Absence } else { Kind::Value };
        self.cache.lifetimes.draw(kind, load_time)
    }

    /// No filter knows which groups exist. While those asked for turn out not to, new ones wait
    /// with the keys that the gate doubts, so that a flood of them cannot starve real reads.
    pub(super) fn new_group_priority(&self) -> Priority {
        if self.last_group_was_empty.load(Relaxed) { Priority::Doubted } else { Priority::Waiting }
    }
}
