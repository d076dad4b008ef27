//! One list's calls to Redis. Its keys share the feed's slot, so its scripts read the feed directly.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use redis::{FromRedisValue, ToRedisArgs};
use xxhash_rust::xxh3::xxh3_64;

use super::{
    Changes, Checkpoint, Fill, ListSpec, ListStore, ListStores, MAX_BEHIND, MAX_EMPTY_GROUPS,
    Placement, Seen, Slice, Span, Start,
};
use crate::Error;
use crate::feed::{Epoch, FeedPosition};
use crate::key::Name;
use crate::lists::member::Member;
use crate::redis::millis;
use crate::redis::router::Router;
use crate::redis::script::{Script, scripts};
use crate::repair::Shards;
use crate::store::redis::revision::Revision;
use crate::store::redis::{Names, RedisKeys};
use crate::store::{KeyStore, Record};

scripts! {
    LIST_LOOK: "state" "look", needs_room = false;
    LIST_CHANGES: "state" "changes", needs_room = false;
    LIST_ADVANCE: "state" "groups" "advance", needs_room = false;
    LIST_FILL: "state" "groups" "fill", needs_room = true;
    LIST_RESTART: "state" "restart", needs_room = false;
}

/// The version of a list's stored format. It is part of the keys' names.
const FORMAT: u32 = 1;

/// The keys that every script takes. A restart also takes the two after them.
const USUAL_KEYS: usize = 6;

type Triple = (u64, u64, u64);

pub(crate) struct RedisLists {
    pub(crate) router: Arc<Router>,
    pub(crate) names: Arc<Names>,
    pub(crate) shards: Arc<Shards>,
}

impl ListStores for RedisLists {
    fn open(&self, spec: &ListSpec) -> Arc<dyn ListStore> {
        Arc::new(RedisList::new(self, spec))
    }
}

struct RedisList {
    router: Arc<Router>,
    spec: ListSpec,
    /// Without the mark of this node's revision, and with it.
    names: [[String; 8]; 2],
    revision: Arc<Revision>,
    keys: Arc<RedisKeys>,
}

impl RedisList {
    fn new(cache: &RedisLists, spec: &ListSpec) -> Self {
        let described = format!("{FORMAT}\n{}", spec.describe());
        let id = format!("{}:{:016x}", spec.name, xxh3_64(described.as_bytes()));
        let Names { meta, feed, open, deleting, revision, .. } = &*cache.names;
        let names_with = |mark: &str| {
            let [state, rows, groups, deadlines] = ["state", "rows", "groups", "deadlines"]
                .map(|part| cache.names.list(&format!("{id}{mark}"), part));
            let [meta, feed, open, deleting] = [meta, feed, open, deleting].map(String::clone);
            [state, rows, groups, deadlines, meta, feed, open, deleting]
        };
        let (router, names) = (cache.router.clone(), Arc::new(cache.names.of_list(&id)));
        Self {
            keys: Arc::new(RedisKeys::new(router.clone(), names, cache.shards.clone())),
            router,
            spec: spec.clone(),
            names: ["", revision.mark()].map(names_with),
            revision: revision.clone(),
        }
    }

    async fn run<T: FromRedisValue>(
        &self,
        script: &Script,
        keys: usize,
        rest: impl ToRedisArgs,
    ) -> Result<T, Error> {
        let ListSpec { keep, max_rows, longest_fill, .. } = self.spec;
        let is_marked = !self.revision.latest().1.is_empty();
        let names = self.names[usize::from(is_marked)].each_ref().map(String::as_str);
        let arguments = (keep, max_rows, millis(longest_fill), rest);
        Ok(self.router.script(script, &names[..keys], arguments).await?)
    }
}

#[async_trait]
impl ListStore for RedisList {
    fn keys(&self) -> Arc<dyn KeyStore> {
        self.keys.clone()
    }

    async fn look(&self, span: &Span, as_of: Option<Checkpoint>) -> Result<Seen, Error> {
        type Held = (u64, i64, i64, i64, u32, Vec<Vec<u8>>, usize, bool);
        let (offset, after) = match &span.start {
            Start::Offset(offset) => (*offset, &[][..]),
            Start::After(member) => (0, &member.0[..]),
        };
        let arguments =
            (as_of.map(triple).unwrap_or_default(), &*span.group, span.limit, offset, after);
        let (head, behind, due_ms, held): (Triple, bool, Option<i64>, Option<Held>) =
            self.run(&LIST_LOOK, USUAL_KEYS, arguments).await?;
        let held = held.map(|(version, age_ms, fresh_ms, keep_ms, load, rows, skipped, ends)| {
            let member = |row| Member(Bytes::from(row).slice(span.group.len() + 1..));
            let members = rows.into_iter().map(member).collect();
            let life =
                Record { bytes: None, version, age_ms, fresh_ms, keep_ms, load_micros: load };
            (life, Slice { members, skipped, ends })
        });
        Ok(Seen { head: checkpoint(head), behind, due_ms, held })
    }

    async fn changes(&self) -> Result<Changes, Error> {
        let reply: Option<(Triple, Triple, Option<Vec<String>>)> =
            self.run(&LIST_CHANGES, USUAL_KEYS, MAX_BEHIND).await?;
        Ok(match reply {
            Some((from, to, Some(keys))) => {
                let keys = keys.into_iter().map(Name::from).collect();
                Changes::Keys { from: checkpoint(from), to: checkpoint(to), keys }
            }
            Some((from, _, None)) => Changes::TooMany(checkpoint(from)),
            None => Changes::Lost,
        })
    }

    async fn advance(
        &self,
        from: Checkpoint,
        to: Checkpoint,
        placed: &[Placement],
    ) -> Result<(), Error> {
        let placed = placed.iter().map(|(key, place)| match place {
            Some((group, member)) => (&**key, &**group, &member.0[..]),
            None => (&**key, "", &[][..]),
        });
        let arguments = (triple(from), triple(to), placed.collect::<Vec<_>>());
        self.run(&LIST_ADVANCE, USUAL_KEYS, arguments).await
    }

    async fn fill(&self, fill: &Fill) -> Result<bool, Error> {
        let Fill { checkpoint, group, rows, whole, life } = fill;
        let life = (life.version, life.fresh_ms, life.keep_ms, life.load_micros);
        let rows: Vec<&[u8]> = rows.iter().map(|member| &member.0[..]).collect();
        let arguments = (triple(*checkpoint), MAX_EMPTY_GROUPS, &**group, whole, life, rows);
        self.run(&LIST_FILL, USUAL_KEYS, arguments).await
    }

    async fn restart(&self, at: Option<Checkpoint>) -> Result<(), Error> {
        self.run(&LIST_RESTART, USUAL_KEYS + 2, at.map(triple).unwrap_or_default()).await
    }
}

fn triple(checkpoint: Checkpoint) -> Triple {
    (checkpoint.position.epoch.0, checkpoint.position.number, checkpoint.time)
}

fn checkpoint((epoch, number, time): Triple) -> Checkpoint {
    Checkpoint { position: FeedPosition { epoch: Epoch(epoch), number }, time }
}
