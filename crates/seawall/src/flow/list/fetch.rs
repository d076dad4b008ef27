//! A span's flight: find it in the sorted set, or get it there.

use std::sync::Arc;

use tokio::time::timeout;

use super::window::{Kept, Window};
use super::{Ranking, read};
use crate::clock::Moment;
use crate::defence::flight::Pilot;
use crate::defence::limit::Priority;
use crate::defence::revision::Stamp;
use crate::entry::Entry;
use crate::store::Record;
use crate::store::list::{Slice, Span};
use crate::{Error, ErrorKind, Key, Source, Value};

/// What a key weighs in a window, beyond its member.
const ITEM_OVERHEAD: usize = 96;

pub(super) struct Errand {
    pub(super) span: Span,
    pub(super) stamp: Stamp,
    pub(super) started: Moment,
    /// A fill with a higher number shows every change that the readers must see.
    pub(super) latest_fill: u64,
    /// The version of the group that will not do as an answer, fresh or not.
    pub(super) replace: Option<u64>,
}

/// A slice on its way to becoming a window.
pub(super) struct Answer {
    pub(super) slice: Slice,
    pub(super) life: Record,
    /// When the times in `life` were right.
    pub(super) at: Moment,
    pub(super) source: Source,
    /// The sorted set has it.
    pub(super) held: bool,
}

type Landing<K, V> = Result<(Kept<K, V>, Source), Error>;

impl<K: Key, V: Value> Ranking<K, V> {
    pub(super) async fn fetch(self: Arc<Self>, errand: Errand, mut pilot: Pilot<Window<K, V>>) {
        let name = errand.span.name();
        if let Some(kept) = self.kept(&name, errand.stamp) {
            pilot.offer(kept, Source::Local);
        }
        let fetched = async {
            match self.through_store(&errand, &mut pilot).await {
                Err(error) if error.kind() == ErrorKind::Store => self.around_store(&errand).await,
                landing => landing,
            }
        };
        // Long enough to settle, to wait out a node that died with the lease, and to load.
        let patience = 3 * self.engine.budget.load_deadline() + 2 * self.engine.settings.lease;
        match timeout(patience, fetched).await {
            Ok(Ok((kept, source))) => {
                pilot.land(kept, source, |kept| self.local.keep(&name, kept.clone()));
            }
            Ok(Err(error)) => pilot.fail(error),
            Err(_) => pilot.fail(Error::new(ErrorKind::Timeout, "the list took too long to load")),
        }
    }

    async fn through_store(
        self: &Arc<Self>,
        errand: &Errand,
        pilot: &mut Pilot<Window<K, V>>,
    ) -> Landing<K, V> {
        let (span, mut as_of) = (&errand.span, None);
        let source = if self.engine.alone { Source::Local } else { Source::Store };
        loop {
            self.check_store()?;
            self.engine.layers.call_store(0)?;
            let at = self.engine.clock.now();
            let seen = self.store.look(span, as_of).await?;
            as_of.take_if(|mark| mark.epoch != seen.head.epoch);
            let mark = *as_of.get_or_insert(seen.head);
            if seen.behind {
                self.settle().await?;
                continue;
            }
            let due = seen.due_ms.map_or(Moment::NEVER, |due| at.plus_millis(due));
            let version = seen.held.as_ref().map(|(life, _)| life.version);
            let mut priority = self.urgency(errand);
            match seen.held {
                Some((life, slice)) if slice.covers(span) => {
                    let usable = life.fresh_ms > 0 && version != errand.replace;
                    let answer = Answer { slice, life, at, source, held: true };
                    let kept = self.to_keep(errand, answer, due)?;
                    if usable {
                        return Ok((kept, source));
                    }
                    pilot.offer(kept, source);
                }
                Some((_, slice)) if slice.skipped + span.limit > self.shape.keep => {
                    let answer = self.beyond(span, mark, due, priority).await?;
                    return self.landing(errand, answer, due);
                }
                Some(_) => {}
                None => priority = priority.max(self.doubt()),
            }
            if let Some(answer) = self.top_up(errand, mark, version, priority).await? {
                return self.landing(errand, answer, due);
            }
        }
    }

    /// One query a node, whose answer no feed vouches for, so it is fresh only for `max_lag`.
    async fn around_store(&self, errand: &Errand) -> Landing<K, V> {
        let answer = self.query_span(&errand.span, self.urgency(errand)).await?;
        let (mut kept, source) = self.landing(errand, answer, Moment::NEVER)?;
        kept.stored = false;
        kept.life = kept.life.fresh_at_most_until(errand.started + self.engine.settings.max_lag);
        Ok((kept, source))
    }

    /// The sorted set knows nothing of an invalidation that this node has yet to share.
    pub(super) fn check_store(&self) -> Result<(), Error> {
        let in_touch = self.engine.contact.epoch(self.engine.clock.now()).is_some();
        let owes = self.engine.backlog.size() != (0, false) || self.engine.tags.owed_count() > 0;
        if in_touch && !owes {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Store, "the store cannot be used for lists"))
    }

    fn urgency(&self, errand: &Errand) -> Priority {
        if errand.replace.is_some() { Priority::Background } else { Priority::Waiting }
    }

    fn landing(&self, errand: &Errand, answer: Answer, due: Moment) -> Landing<K, V> {
        let source = answer.source;
        Ok((self.to_keep(errand, answer, due)?, source))
    }

    fn to_keep(&self, errand: &Errand, answer: Answer, due: Moment) -> Result<Kept<K, V>, Error> {
        let Answer { slice: Slice { members, ends, .. }, life, at, held, .. } = answer;
        let items = members.iter().map(read).collect::<Option<Vec<_>>>();
        let items = items.ok_or_else(|| Error::new(ErrorKind::Store, "a list cannot be read"))?;
        let (keys, scores) = items.into_iter().unzip();
        let window = Window {
            keys,
            scores,
            next: members.last().filter(|_| !ends).map(|last| last.cursor()),
            stamp: errand.stamp,
            started: errand.started,
            due,
            mendable: held.into(),
            agreed: Default::default(),
        };
        let size: usize = members.iter().map(|member| member.0.len() + ITEM_OVERHEAD).sum();
        Ok(Entry { size: size as u32, ..Entry::new(Some(Arc::new(window)), &life, at) })
    }
}
