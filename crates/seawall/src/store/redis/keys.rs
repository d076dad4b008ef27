//! A cache's keys in Redis: one hash for each. The rules are in the scripts.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use redis::{FromRedisValue, ToRedisArgs, Value};

use super::Names;
use crate::redis::fault::{Cause, Fault, parse};
use crate::redis::router::Router;
use crate::redis::script::{Script, scripts};
use crate::redis::traffic::Traffic;
use crate::redis::{NOTHING, millis};
use crate::repair::Shards;
use crate::repair::store::Identity;
use crate::store::{
    Expected, Failure, FetchRequest, Fetched, KeyStore, MAX_MARKS, Peeked, Record, StoreKey, Swap,
    Swapped, together,
};
use crate::{Error, ErrorKind};

scripts! {
    FETCH: "key" "fetch", needs_room = false, shortcut = "fetch_shortcut";
    PEEK: "key" "peek", needs_room = false;
    RENEW: "key" "renew", needs_room = false;
    RELEASE: "key" "release", needs_room = false;
    FILL: "key" "fill", needs_room = true, shortcut = "fill_shortcut";
    BEGIN: "key" "begin", needs_room = false;
    ABORT: "key" "abort", needs_room = false;
    END: "key" "end", needs_room = false;
    END_WITH_RECORD: "key" "end", needs_room = true;
    SWAP: "key" "swap", needs_room = true, runs_once = true;
    SWAP_OUT: "key" "swap", needs_room = false, runs_once = true;
}

/// From this many keys, finding those that Redis does not hold saves more than its round trip.
const MANY: usize = 16;

/// It makes a stamp that no entry has.
const NO_EPOCH: u64 = 0;

/// A peek brings back a value of any size, so it is taken for one of the default `max_value`.
const PEEKED: Traffic = Traffic::Bulk(4 << 20);

pub(crate) struct RedisKeys {
    router: Arc<Router>,
    names: Arc<Names>,
    shards: Arc<Shards>,
}

impl RedisKeys {
    pub(crate) fn new(router: Arc<Router>, names: Arc<Names>, shards: Arc<Shards>) -> Self {
        Self { router, names, shards }
    }

    /// A step that gives or stores an entry, and so needs the shard's generation.
    async fn step<T: FromRedisValue>(
        &self,
        traffic: Traffic,
        script: &Script,
        key: &StoreKey,
        token: u64,
        rest: impl ToRedisArgs,
    ) -> Result<T, Fault> {
        let (name, revision) = (self.names.key(&key.name), self.names.revision.mark_in(key.epoch));
        let arguments = (key.epoch.0, token, rest, revision).to_redis_args();
        let stamp = |server: &Identity| {
            let unchecked = || Fault::new(Cause::Unchecked, "the key's shard is being repaired");
            let run = self.shards.generation(server).ok_or_else(unchecked)?;
            Ok(Identity { run, ..server.clone() })
        };
        match self.router.script_as(traffic, script, &[&name], &arguments, stamp).await {
            Err(fault) if fault.cause == Cause::Unchecked => {
                self.shards.check(&self.router.primary(&name)?.address.to_string()).await;
                self.router.script_as(traffic, script, &[&name], &arguments, stamp).await
            }
            outcome => outcome,
        }
    }

    /// A step that waits for no repair. Under any other stamp it drops the entry and the lease, and
    /// no open write then stores its value.
    async fn step_regardless<T: FromRedisValue>(
        &self,
        script: &Script,
        key: &StoreKey,
        mark: u64,
        rest: Option<(u64, usize)>,
    ) -> Result<T, Fault> {
        match self.step(Traffic::Control, script, key, mark, rest).await {
            Err(fault) if fault.cause == Cause::Unchecked => {
                self.router
                    .script(script, &[&self.names.key(&key.name)], (NO_EPOCH, mark, rest, ""))
                    .await
            }
            outcome => outcome,
        }
    }
}

/// Drops each key's entry and lease whatever their stamp, so it too waits for no repair.
///
/// A key with no entry, lease or mark has no hash, and an `end` would change nothing there.
pub(crate) async fn invalidate(router: &Router, names: Vec<String>) -> Vec<Result<(), Error>> {
    let missing = match names.len() {
        ..MANY => vec![false; names.len()],
        _ => router.surely_missing(&names).await,
    };
    let end = |(name, missing): (String, bool)| async move {
        if missing { Ok(()) } else { Ok(router.script(&END, &[&name], (NO_EPOCH, 0, "")).await?) }
    };
    together(names.into_iter().zip(missing).map(end)).await
}

#[async_trait]
impl KeyStore for RedisKeys {
    async fn fetch(&self, key: &StoreKey, ask: FetchRequest) -> Result<Fetched, Error> {
        let replace = ask.replace.map(|version| version.to_string()).unwrap_or_default();
        let room = ask.room.map(|bytes| bytes.to_string()).unwrap_or_default();
        let traffic = Traffic::Keys.or_bulk(ask.room.unwrap_or(0));
        let reply = self.step(traffic, &FETCH, key, ask.token, (millis(ask.lease), replace, room));
        let (outcome, held, number, text): (String, Option<Held>, u64, String) = match reply.await?
        {
            Value::BulkString(word) if word == b"leased" => return Ok(Fetched::Leased(None)),
            Value::Array(parts) if parts.len() == 3 => {
                let (now, entry, value): (i64, String, Option<Vec<u8>>) =
                    parse(Value::Array(parts))?;
                let fresh = Record::of_stored(&entry, value.map(Into::into), now);
                let unreadable =
                    || Fault::unavailable("Redis holds an entry of an unexpected shape");
                return Ok(Fetched::Fresh(fresh.ok_or_else(unreadable)?));
            }
            reply => parse(reply)?,
        };
        Ok(match (outcome.as_str(), held.map(record), failure(&text, number)) {
            ("fresh", Some(record), _) => Fetched::Fresh(record),
            ("leased", record, _) => Fetched::Leased(record),
            ("large", ..) => Fetched::Large(number),
            ("failed", record, Some(failure)) => Fetched::Failed(record, failure),
            (_, record, _) => Fetched::Busy(record),
        })
    }

    async fn peek(&self, key: &StoreKey) -> Result<Peeked, Error> {
        let (held, lease_ms, open_writes): (Option<Held>, _, _) =
            self.step(PEEKED, &PEEK, key, 0, NOTHING).await?;
        Ok(Peeked { record: held.map(record), lease_ms, open_writes })
    }

    async fn renew(&self, key: &StoreKey, token: u64, lease: Duration) -> Result<bool, Error> {
        Ok(self.step(Traffic::Keys, &RENEW, key, token, millis(lease)).await?)
    }

    async fn release(
        &self,
        key: &StoreKey,
        token: u64,
        failure: Option<&Failure>,
    ) -> Result<bool, Error> {
        let failure = failure.map(|failure| (millis(failure.pause), text_of(failure)));
        Ok(self.step(Traffic::Keys, &RELEASE, key, token, failure).await?)
    }

    async fn fill(
        &self,
        key: &StoreKey,
        token: u64,
        record: &Record,
    ) -> Result<Option<i64>, Error> {
        Ok(self
            .step(Traffic::Keys.or_bulk(size(record)), &FILL, key, token, arguments(record))
            .await?)
    }

    async fn begin(&self, key: &StoreKey, mark: u64, deadline: Duration) -> Result<(), Error> {
        Ok(self.step_regardless(&BEGIN, key, mark, Some((millis(deadline), MAX_MARKS))).await?)
    }

    async fn end(&self, key: &StoreKey, mark: u64, record: Option<&Record>) -> Result<bool, Error> {
        if let Some(record) = record {
            let traffic = Traffic::Control.or_bulk(size(record));
            match self.step(traffic, &END_WITH_RECORD, key, mark, arguments(record)).await {
                // The new value cannot be stored, but the old one must still go.
                Err(fault)
                    if matches!(fault.cause, Cause::Full | Cause::Unchecked | Cause::Crowded) => {}
                outcome => return Ok(outcome?),
            }
        }
        Ok(self.step_regardless(&END, key, mark, None).await?)
    }

    async fn abort(&self, key: &StoreKey, mark: u64) -> Result<(), Error> {
        Ok(self.step(Traffic::Control, &ABORT, key, mark, NOTHING).await?)
    }

    async fn swap(&self, key: &StoreKey, swap: &Swap) -> Result<Swapped, Error> {
        let (expects, version) = match swap.expected {
            Expected::Anything => ("any", 0),
            Expected::Version(None) => ("none", 0),
            Expected::Version(Some(version)) => ("version", version),
        };
        let record =
            Record { bytes: Some(swap.record.bytes.clone().unwrap_or_default()), ..swap.record };
        let script = if record.keep_ms > 0 { &SWAP } else { &SWAP_OUT };
        let deadlines = if swap.keeps_deadlines { "kept" } else { "new" };
        let over = swap.over.map(|version| version.to_string()).unwrap_or_default();
        let (rest, traffic) =
            ((arguments(&record), expects, deadlines, over), Traffic::Keys.or_bulk(size(&record)));
        let (outcome, number): (String, u64) =
            self.step(traffic, script, key, version, rest).await?;
        Ok(match outcome.as_str() {
            "done" => Swapped::Done { had_value: number == 1 },
            "foreign" => Swapped::Foreign(number),
            _ => Swapped::Differs,
        })
    }

    async fn invalidate(&self, keys: &[StoreKey]) -> Vec<Result<(), Error>> {
        invalidate(&self.router, keys.iter().map(|key| self.names.key(&key.name)).collect()).await
    }
}

/// A record, as the scripts give it.
type Held = (u64, i64, i64, i64, u32, Option<Vec<u8>>);

fn record((version, age_ms, fresh_ms, keep_ms, load_micros, bytes): Held) -> Record {
    Record { bytes: bytes.map(Into::into), version, age_ms, fresh_ms, keep_ms, load_micros }
}

/// An absence has no last argument, which tells it from a value of no bytes.
fn arguments(record: &Record) -> impl ToRedisArgs {
    (record.version, record.fresh_ms, record.keep_ms, record.load_micros, record.bytes.as_deref())
}

fn size(record: &Record) -> u64 {
    record.bytes.as_ref().map_or(0, |bytes| bytes.len() as u64)
}

/// The words for a failure's kind, and for whether only its key is at fault.
const KINDS: [(&str, ErrorKind, bool); 4] = [
    ("error", ErrorKind::Origin, false),
    ("declined", ErrorKind::Origin, true),
    ("timeout", ErrorKind::Timeout, false),
    ("large", ErrorKind::TooLarge, true),
];

/// A failure as `docs/formats.md` describes it, from its version on.
fn text_of(Failure { kind, of_key, message, pause, .. }: &Failure) -> String {
    let (word, ..) = KINDS.iter().find(|it| (it.1, it.2) == (*kind, *of_key)).unwrap_or(&KINDS[0]);
    format!("1 {} {word} {message}", millis(*pause))
}

fn failure(text: &str, left_ms: u64) -> Option<Failure> {
    let (pause, rest) = text.strip_prefix("1 ")?.split_once(' ')?;
    let (word, message) = rest.split_once(' ')?;
    let &(_, kind, of_key) = KINDS.iter().find(|it| it.0 == word)?;
    let [pause, left] = [pause.parse().ok()?, left_ms].map(Duration::from_millis);
    Some(Failure { kind, of_key, message: message.into(), pause, left })
}
