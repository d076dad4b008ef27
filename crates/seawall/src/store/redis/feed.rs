//! One cache's feed: a stream whose ids are `epoch-number`, and the hash that says whose it is.
//!
//! Each epoch starts with a marker, so every position is an entry. A read starts at that entry,
//! and if it is not there, something was lost.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{FromRedisValue, ToRedisArgs};
use tokio::time::timeout;
use xxhash_rust::xxh3::xxh3_128;

use super::backend::{NOTHING, millis};
use super::fault::{Cause, Fault, field};
use super::names::Names;
use super::router::Router;
use super::script::{APPEND, CLEAR, JOIN, OPEN_WRITES, Script};
use super::url::Address;
use crate::Error;
use crate::key::Name;
use crate::store::tally::Tally;
use crate::store::{Change, Epoch, Event, FEED_LENGTH, PAGE_LENGTH, Page, Position};

/// The version of everything that is stored, as `docs/formats.md` describes it.
const FORMAT: u32 = 1;

/// A blocked connection that has gone dead is found out only when its wait should have ended.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

pub(super) struct Feed {
    router: Arc<Router>,
    names: Arc<Names>,
    fingerprint: String,
    /// This node has changed something, which a primary that was being replaced may have taken.
    changed: AtomicBool,
    /// The feed's server and the router's count of replacements, at the last `join`.
    joined: Mutex<Option<(String, u64)>>,
    waiter: Mutex<Option<(Address, MultiplexedConnection)>>,
}

impl Feed {
    pub(super) fn new(router: Arc<Router>, names: Arc<Names>, kind: &str, identity: &str) -> Self {
        let described = format!("{FORMAT}\n{}\n{kind}\n{identity}", kind.len());
        Self {
            router,
            names,
            fingerprint: format!("{:032x}", xxh3_128(described.as_bytes())),
            changed: AtomicBool::new(false),
            joined: Mutex::default(),
            waiter: Mutex::default(),
        }
    }

    pub(super) fn note_change(&self) {
        self.changed.store(true, SeqCst);
    }

    pub(super) async fn append(
        &self,
        node: u64,
        changes: &[Change],
        open_for: Option<Duration>,
    ) -> Result<(), Error> {
        self.note_change();
        let events: Vec<_> = changes.iter().map(encode).collect();
        let arguments = (FEED_LENGTH, node, open_for.map_or(0, millis), events);
        let deletes = matches!(changes.first(), Some(Change::Deleted(_)));
        let open = if deletes { &self.names.deleting } else { &self.names.open };
        Ok(self.run(&APPEND, open_for.map(|_| open.as_str()), arguments).await?)
    }

    pub(super) async fn clear(&self) -> Result<(), Error> {
        self.note_change();
        Ok(self.run(&CLEAR, None, NOTHING).await?)
    }

    pub(super) async fn open_writes(&self) -> Result<Vec<Name>, Error> {
        let names: Vec<String> =
            self.router.script(&OPEN_WRITES, &[&self.names.open], NOTHING).await?;
        Ok(names.into_iter().map(Name::from).collect())
    }

    /// An old primary can acknowledge this node's write after other nodes have moved on and loaded
    /// the old row. Only this node can know, so it starts another epoch when it follows them.
    pub(super) async fn join(&self) -> Result<Position, Error> {
        let replacements = self.router.layout().replacements;
        let written_to = match self.joined.lock().clone().filter(|_| self.changed.load(SeqCst)) {
            Some((server, seen)) if seen == replacements => server,
            Some(_) => "replaced".into(),
            None => String::new(),
        };
        let (last, server): (String, String) = match self.run(&JOIN, None, written_to).await {
            Err(fault) if fault.cause == Cause::Misfit => return Err(Error::config(fault.message)),
            outcome => outcome?,
        };
        let (epoch, number) = last
            .split_once('-')
            .and_then(|(epoch, number)| Some((Epoch(epoch.parse().ok()?), number.parse().ok()?)))
            .ok_or_else(|| Fault::unavailable("the feed has an id of an unexpected shape"))?;
        let position = Position { epoch, number, server: identity(&server, replacements) };
        *self.joined.lock() = Some((server, replacements));
        Ok(position)
    }

    pub(super) async fn read(&self, after: &Position) -> Result<Page, Error> {
        type Entries = Vec<(String, Vec<Vec<u8>>)>;
        let feed = &self.names.feed;
        let mut read = redis::pipe();
        read.cmd("INFO").arg("replication");
        read.cmd("XRANGE").arg(feed).arg(id(after, 0)).arg(after.epoch.0);
        read.arg("COUNT").arg(PAGE_LENGTH + 1);
        let (info, entries): (String, Entries) = self.router.pipeline(feed, &read).await?;
        let server = field(&info, "master_replid").unwrap_or_default();
        // What this node read from any primary that has since been replaced may have been old.
        let unbroken = identity(server, self.router.layout().replacements) == after.server
            && field(&info, "role") == Some("master")
            && !entries.is_empty()
            && entries.iter().zip(0..).all(|((found, _), step)| *found == id(after, step));
        let events: Option<_> = entries.iter().skip(1).map(|(_, fields)| decode(fields)).collect();
        Ok(events.filter(|_| unbroken).map_or(Page::Gap, Page::Events))
    }

    /// A failure here opens no breaker: reads of the feed go on at each heartbeat.
    pub(super) async fn wait(&self, after: &Position, longest: Duration) -> Result<(), Error> {
        let (feed, longest) = (&self.names.feed, longest.min(LONGEST_WAIT));
        let server = self.router.primary(feed)?;
        let kept = self.waiter.lock().take().filter(|(address, _)| *address == server.address);
        server.check_up()?;
        let block = async {
            let mut connection = match kept {
                Some((_, connection)) => connection,
                None => server.dial().await?,
            };
            let mut read = redis::cmd("XREAD");
            read.arg("COUNT").arg(1).arg("BLOCK").arg(millis(longest).max(1));
            read.arg("STREAMS").arg(feed).arg(id(after, 0));
            read.exec_async(&mut connection).await.map_err(Fault::unavailable)?;
            Ok::<_, Fault>(connection)
        };
        let limit = longest + server.patience();
        let connection = timeout(limit, block).await.map_err(|_| server.late(limit))??;
        *self.waiter.lock() = Some((server.address.clone(), connection));
        Ok(())
    }

    /// The set of open writes is named only when needed: while a slot moves, a call that names a
    /// missing key has to wait for the move to end.
    async fn run<T: FromRedisValue>(
        &self,
        script: &Script,
        open: Option<&str>,
        rest: impl ToRedisArgs,
    ) -> Result<T, Fault> {
        let Names { meta, feed, .. } = &*self.names;
        let keys = [meta.as_str(), feed, open.unwrap_or_default()];
        let keys = if open.is_some() { &keys[..] } else { &keys[..2] };
        match self.router.script(script, keys, (FORMAT, &self.fingerprint, rest)).await {
            Err(Fault { cause: Cause::Taken, message }) => Err(Fault::misfit(format!(
                "the store already has a cache of this name {message}: give this one another \
                 `prefix`, or stop the first one's nodes and replace it with the Redis command \
                 DEL '{meta}' '{feed}'"
            ))),
            outcome => outcome,
        }
    }
}

fn identity(server: &str, replacements: u64) -> String {
    format!("{server}/{replacements}")
}

fn id(position: &Position, ahead: u64) -> String {
    format!("{}-{}", position.epoch.0, position.number + ahead)
}

fn encode(change: &Change) -> (&str, String) {
    match change {
        Change::Written(name) => ("written", name.to_string()),
        Change::Deleted(name) => ("deleted", name.to_string()),
        Change::Unannounced => ("unannounced", String::new()),
        Change::Rebuild => ("rebuild", String::new()),
        Change::Tally(tally) => ("tally", tally.encode()),
        Change::Tag(tag) => ("tag", tag.to_string()),
    }
}

/// `None` for an event that this release does not know, which could mean any change at all.
fn decode(fields: &[Vec<u8>]) -> Option<Event> {
    let field = |name: &str| {
        let pair = fields.chunks_exact(2).find(|pair| pair[0] == name.as_bytes())?;
        str::from_utf8(&pair[1]).ok()
    };
    let change = match field("kind")? {
        "written" => Change::Written(field("key")?.into()),
        "deleted" => Change::Deleted(field("key")?.into()),
        "unannounced" => Change::Unannounced,
        "rebuild" => Change::Rebuild,
        "tally" => Change::Tally(Tally::decode(field("key")?)?),
        "tag" => Change::Tag(field("key")?.into()),
        _ => return None,
    };
    Some(Event { node: field("node")?.parse().ok()?, change })
}
