//! A list's queries: the best rows of a group, and pages that lie beyond them.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::sleep;

use super::fetch::{Answer, Errand};
use super::{Ranking, read};
use crate::clock::Moment;
use crate::defence::flight::{Pilot, Progress};
use crate::defence::lease::Lease;
use crate::defence::limit::Priority;
use crate::entry::Entry;
use crate::flow::fetch::{FIRST_POLL, LONGEST_POLL};
use crate::key::Named;
use crate::member::Member;
use crate::policy::jitter::{backoff, lengthen};
use crate::store::list::{Fill, Mark, Slice, Span, Start};
use crate::store::{Ask, Fetched, Record, Slot};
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
    /// Has the group loaded, unless it has moved on from `version`. The rows are an answer as they
    /// are, if they were asked for after the errand began: however fast changes come, and even if
    /// the store will not take them, a reader waits for two queries at most.
    pub(super) async fn top_up(
        self: &Arc<Self>,
        errand: &Errand,
        mark: Mark,
        version: Option<u64>,
        priority: Priority,
    ) -> Result<Option<Answer>, Error> {
        let span = &errand.span;
        let seat = self.fills.join(&span.group);
        let (flight, pilot) = seat.ok_or_else(|| self.engine.budget.refusal())?;
        if let Some(pilot) = pilot {
            self.engine.spawn(self.clone().fly_fill(pilot, span.clone(), mark, version, priority));
        }
        let ended = flight.progress.until(|progress| match progress {
            Progress::Aloft(_) => None,
            Progress::Landed(entry, _) => Some(Ok(entry.value.clone())),
            Progress::Failed(error, _) => Some(Err(error.clone())),
            Progress::Withdrawn => Some(Ok(None)),
        });
        let filled = ended.await?.filter(|_| flight.number > errand.latest_fill);
        let Some(Filled { fill, at, held }) = filled.as_deref() else { return Ok(None) };
        let (slice, life) = (Slice::of(&fill.rows, fill.whole, span), fill.life.clone());
        let answer = Answer { slice, life, at: *at, source: Source::Origin, held: *held };
        match answer.slice.covers(span) {
            true => Ok(Some(answer)),
            false if *held => Ok(None),
            false => Err(Error::new(ErrorKind::Store, "the store did not take the list")),
        }
    }

    async fn fly_fill(
        self: Arc<Self>,
        pilot: Pilot<Filled>,
        span: Span,
        mark: Mark,
        version: Option<u64>,
        priority: Priority,
    ) {
        match self.fill(span, mark, version, priority).await {
            Ok(Some(filled)) => {
                let (life, at) = (filled.fill.life.clone(), filled.at);
                pilot.land(Entry::new(Some(Arc::new(filled)), &life, at), Source::Origin, |_| ());
            }
            Ok(None) => drop(pilot.withdraw(|| ())),
            Err(error) => pilot.fail(error),
        }
    }

    /// `None` if another node did it while this one waited for the lease.
    async fn fill(
        &self,
        span: Span,
        mark: Mark,
        version: Option<u64>,
        priority: Priority,
    ) -> Result<Option<Filled>, Error> {
        let (keep, group) = (self.shape.keep, span.group);
        let Turn::Ours(lease) = self.turn(format!("fill:{group}"), mark).await? else {
            return Ok(None);
        };
        let best = Span { group, start: Start::Offset(0), limit: 1 };
        let seen = self.store.look(&best, None).await?;
        if seen.held.is_some_and(|(life, _)| Some(life.version) != version) {
            return Ok(None);
        }
        let best = Span { limit: keep, ..best };
        let Answer { slice, life, at, .. } =
            self.renewing(&lease, self.query_span(&best, priority)).await?;
        if version.is_none() {
            self.doubting.store(slice.members.is_empty(), Relaxed);
        }
        let (rows, whole) = (slice.members, slice.ends);
        let fill = Fill { mark: seen.head, group: best.group, rows, whole, life };
        let held = self.store.fill(&fill).await.unwrap_or(false);
        Ok(Some(Filled { fill, at, held }))
    }

    /// A span that reaches past `keep`. Nodes that want it as of the same event share one query.
    pub(super) async fn beyond(
        &self,
        span: &Span,
        mark: Mark,
        due: Moment,
        priority: Priority,
    ) -> Result<Answer, Error> {
        let lease = match self.turn(format!("page:{}:{}", mark.number, span.name()), mark).await? {
            Turn::Ours(lease) => lease,
            Turn::Taken(record) => {
                let page = record.bytes.and_then(|bytes| rmp_serde::from_slice(&bytes).ok());
                let (members, ends): (Vec<Bytes>, bool) =
                    page.ok_or_else(|| Error::new(ErrorKind::Store, "a page cannot be read"))?;
                let life = self.draw_life(members.is_empty(), record.load_micros);
                let members = members.into_iter().map(Member).collect();
                let (slice, at) = (Slice { members, skipped: 0, ends }, self.engine.clock.now());
                return Ok(Answer { slice, life, at, source: Source::Store, held: false });
            }
        };
        let answer = self.renewing(&lease, self.query_span(span, priority)).await?;
        let members: Vec<_> = answer.slice.members.iter().map(|member| &member.0).collect();
        let shared_for = due.since(self.engine.clock.now()).min(SHARED_FOR).as_millis() as i64;
        let shared_for = shared_for.min(answer.life.fresh_ms);
        let record = Record {
            bytes: rmp_serde::to_vec(&(members, answer.slice.ends)).ok().map(Bytes::from),
            fresh_ms: shared_for,
            keep_ms: shared_for,
            ..answer.life.clone()
        };
        // If this fails, the nodes that were waiting take their turns.
        let _ = lease.fill(&record).await;
        Ok(answer)
    }

    async fn turn(&self, name: String, mark: Mark) -> Result<Turn, Error> {
        let (engine, keys) = (&self.engine, self.store.keys());
        let give_up =
            engine.clock.now() + engine.budget.load_deadline() + 2 * engine.settings.lease;
        let (slot, token) = (Slot { name: name.into(), epoch: mark.epoch }, fastrand::u64(..));
        let mut attempt = 0;
        while engine.clock.now() < give_up {
            let ask = Ask { token, lease: engine.settings.lease, replace: None };
            match keys.fetch(&slot, ask).await? {
                Fetched::Fresh(record) => return Ok(Turn::Taken(record)),
                Fetched::Leased(_) => return Ok(Turn::Ours(Lease::granted(keys, slot, token))),
                Fetched::Busy(_) => attempt += 1,
            }
            sleep(backoff(FIRST_POLL, LONGEST_POLL, attempt - 1, fastrand::f64())).await;
        }
        Err(Error::new(ErrorKind::Timeout, "another node's load of this list took too long"))
    }

    async fn renewing<T>(&self, lease: &Lease, query: impl Future<Output = T>) -> T {
        let span = self.engine.settings.lease;
        let renew = async {
            loop {
                sleep(span / 3).await;
                lease.renew(span).await;
            }
        };
        tokio::select! {
            biased;
            outcome = query => outcome,
            never = renew => never,
        }
    }

    /// Asks for one row more than the span, to learn whether the group ends there.
    pub(super) async fn query_span(
        &self,
        span: &Span,
        priority: Priority,
    ) -> Result<Answer, Error> {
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
        let permit = self.engine.budget.permit_for(priority, self.engine.settings.cost.into());
        let permit = permit.await?.about((&self.engine.name, &self.shape.name));
        self.queries.fetch_add(1, Relaxed);
        let asked = self.engine.clock.now();
        let rows = permit.query(self.origin.load(&query)).await?;
        let (at, ends) = (self.engine.clock.now(), rows.len() <= span.limit);
        let rows = rows.into_iter().take(query.limit);
        let members = rows.map(|(key, score)| self.member(&Named::new(key)?, &score));
        let mut members = members.collect::<Result<Vec<_>, _>>()?;
        self.check_order(after, &members)?;
        members.truncate(span.limit);
        let load_micros = at.since(asked).as_micros().try_into().unwrap_or(u32::MAX);
        let life = self.draw_life(members.is_empty(), load_micros);
        let slice = Slice { members, skipped: offset, ends };
        Ok(Answer { slice, life, at, source: Source::Origin, held: false })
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
                    self.shape.name
                );
                return Err(Error::new(ErrorKind::Origin, message));
            }
        }
        Ok(())
    }

    /// Rows live as long as a value would, and none as long as an absence.
    fn draw_life(&self, empty: bool, load_micros: u32) -> Record {
        let settings = &self.engine.settings;
        let (ttl, stale) = match empty {
            true => (settings.absent_ttl, Duration::ZERO),
            false => (settings.ttl, settings.stale_while_revalidate.max(settings.stale_if_error)),
        };
        let fresh = lengthen(ttl, settings.jitter, fastrand::f64());
        let [fresh_ms, keep_ms] = [fresh, fresh + stale].map(|span| span.as_millis() as i64);
        Record {
            bytes: None,
            version: fastrand::u64(..),
            age_ms: 0,
            fresh_ms,
            keep_ms,
            load_micros,
        }
    }

    /// No filter knows which groups exist. While those asked for turn out not to, new ones wait
    /// with the keys that the gate doubts, so that a flood of them cannot starve real reads.
    pub(super) fn doubt(&self) -> Priority {
        if self.doubting.load(Relaxed) { Priority::Doubted } else { Priority::Waiting }
    }
}
