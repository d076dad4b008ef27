//! A span's flight: find it in the sorted set, or get it there.

use std::sync::Arc;

use tokio::time::timeout;

use super::window::{Kept, Window};
use super::{Ranking, read};
use crate::budget::Priority;
use crate::clock::Moment;
use crate::entry::{Entry, Kind};
use crate::lists::revision::Revision;
use crate::lists::store::{Slice, Span};
use crate::read::flight::FlightGuard;
use crate::store::Record;
use crate::{Error, ErrorKind, Key, Source, Value};

/// What a key weighs in a window, beyond its member.
const ITEM_OVERHEAD: usize = 96;

pub(super) struct WindowRequest {
    pub(super) span: Span,
    pub(super) revision: Revision,
    pub(super) started: Moment,
    /// A fill with a higher number shows every change that the readers must see.
    pub(super) latest_fill: u64,
    /// The version of the group that will not do as an answer, fresh or not.
    pub(super) replace: Option<u64>,
}

/// A slice on its way to becoming a window.
pub(super) struct SliceAnswer {
    pub(super) slice: Slice,
    pub(super) life: Record,
    /// When the times in `life` were right.
    pub(super) at: Moment,
    pub(super) source: Source,
    /// The sorted set has it.
    pub(super) held: bool,
}

type WindowResult<K, V> = Result<(Kept<K, V>, Source), Error>;

impl<K: Key, V: Value> Ranking<K, V> {
    pub(super) async fn fetch(
        self: Arc<Self>,
        request: WindowRequest,
        mut guard: FlightGuard<Window<K, V>>,
    ) {
        let name = request.span.name();
        if let Some(kept) = self.kept(&name, request.revision) {
            guard.offer(kept, Source::Local);
        }
        let fetched = async {
            // The sorted set may lack a commit that a strict reader must see.
            if self.cache.policy.needs_catch_up(Kind::Value) && !self.cache.feed.barriers_work() {
                return self.without_store(&request).await;
            }
            match self.through_store(&request, &mut guard).await {
                Err(error) if error.kind() == ErrorKind::Store => {
                    self.without_store(&request).await
                }
                result => result,
            }
        };
        // Long enough to sync, to wait out a node that died with the lease, and to load.
        let patience = 3 * self.cache.budget.load_deadline() + 2 * self.leases.span;
        match timeout(patience, fetched).await {
            Ok(Ok((kept, source))) => {
                guard.complete(kept, source, |kept| self.local.keep(&name, kept.clone()));
            }
            Ok(Err(error)) => guard.fail(error),
            Err(_) => guard.fail(Error::new(ErrorKind::Timeout, "the list took too long to load")),
        }
    }

    async fn through_store(
        self: &Arc<Self>,
        request: &WindowRequest,
        guard: &mut FlightGuard<Window<K, V>>,
    ) -> WindowResult<K, V> {
        let (span, mut as_of) = (&request.span, None);
        let source = if self.cache.feed.alone { Source::Local } else { Source::Store };
        loop {
            self.check_store()?;
            self.cache.meter.admit_store_call(0)?;
            let at = self.cache.feed.clock.now();
            let seen = self.store.look(span, as_of).await?;
            as_of.take_if(|checkpoint| checkpoint.position.epoch != seen.head.position.epoch);
            let checkpoint = *as_of.get_or_insert(seen.head);
            if seen.behind {
                self.sync().await?;
                continue;
            }
            let due = seen.due_ms.map_or(Moment::NEVER, |due| at.plus_millis(due));
            let version = seen.held.as_ref().map(|(life, _)| life.version);
            let mut priority = self.priority(request);
            match seen.held {
                Some((mut life, slice)) if slice.covers(span) => {
                    // It may have been loaded under a longer TTL than this node's.
                    let is_empty = slice.members.is_empty() && slice.skipped == 0;
                    let kind = if is_empty { Kind::Absence } else { Kind::Value };
                    let longest = self.cache.lifetimes.longest(kind).as_millis() as i64;
                    life.fresh_ms = life.fresh_ms.min((longest - life.age_ms).max(0));
                    let usable = life.fresh_ms > 0 && version != request.replace;
                    let answer = SliceAnswer { slice, life, at, source, held: true };
                    let kept = self.to_keep(request, answer, due)?;
                    if usable {
                        return Ok((kept, source));
                    }
                    guard.offer(kept, source);
                }
                Some((_, slice)) if slice.skipped + span.limit > self.spec.keep => {
                    let answer = self.load_beyond_keep(span, checkpoint, due, priority).await?;
                    return self.to_result(request, answer, due);
                }
                Some(_) => {}
                None => priority = priority.max(self.new_group_priority()),
            }
            if let Some(answer) = self.load_group(request, checkpoint, version, priority).await? {
                return self.to_result(request, answer, due);
            }
        }
    }

    /// Without the store, each node makes its own query. The feed will not say when that answer is
    /// outdated, so it is fresh only for `max_lag`.
    async fn without_store(&self, request: &WindowRequest) -> WindowResult<K, V> {
        let answer = self.query_span(&request.span, self.priority(request), None).await?;
        let (kept, source) = self.to_result(request, answer, Moment::NEVER)?;
        Ok((kept.unstored(request.started + self.cache.feed.max_lag), source))
    }

    /// The sorted set knows nothing of an invalidation that this node has yet to share.
    pub(super) fn check_store(&self) -> Result<(), Error> {
        if self.cache.feed.epoch().is_some() && self.cache.outbox.is_all_shared() {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Store, "the store cannot be used for lists"))
    }

    fn priority(&self, request: &WindowRequest) -> Priority {
        if request.replace.is_some() { Priority::Background } else { Priority::Waiting }
    }

    fn to_result(
        &self,
        request: &WindowRequest,
        answer: SliceAnswer,
        due: Moment,
    ) -> WindowResult<K, V> {
        let source = answer.source;
        Ok((self.to_keep(request, answer, due)?, source))
    }

    fn to_keep(
        &self,
        request: &WindowRequest,
        answer: SliceAnswer,
        due: Moment,
    ) -> Result<Kept<K, V>, Error> {
        let SliceAnswer { slice: Slice { members, ends, .. }, life, at, held, .. } = answer;
        let items = members.iter().map(read).collect::<Option<Vec<_>>>();
        let items = items.ok_or_else(|| Error::new(ErrorKind::Store, "a list cannot be read"))?;
        let (keys, scores) = items.into_iter().unzip();
        let window = Window {
            keys,
            scores,
            next: members.last().filter(|_| !ends).map(|last| last.cursor()),
            revision: request.revision,
            started: request.started,
            due,
            repairable: held.into(),
            agreed: Default::default(),
        };
        let size: usize = members.iter().map(|member| member.0.len() + ITEM_OVERHEAD).sum();
        Ok(Entry { size: size as u32, ..Entry::new(Some(Arc::new(window)), &life, at) })
    }
}
