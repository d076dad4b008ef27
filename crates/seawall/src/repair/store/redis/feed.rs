//! One cache's feed: a stream whose ids are `epoch-number`, and the hash that says whose it is and
//! holds the roll.
//!
//! Each epoch starts with a marker, so every position is an entry. A read starts at that entry,
//! and if it is not there, something was lost.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use redis::{FromRedisValue, ToRedisArgs, Value};

use super::events::{Entries, decode, encode, id, position};
use super::lookout::{Lookout, Reading};
use super::waiter::Waiter;
use crate::Error;
use crate::feed::{Change, Epoch, FeedPosition};
use crate::key::Name;
use crate::losses::Loss;
use crate::redis::fault::{Cause, Fault, field, parse};
use crate::redis::link::is_replica;
use crate::redis::router::Router;
use crate::redis::script::{Script, scripts};
use crate::redis::{NOTHING, millis};
use crate::repair::store::{
    Appended, MAX_LOST, Membership, Report, RollStore, SPARE_PADDING, Standing, Ticket,
};
use crate::soft_clears::LatestSoftClears;
use crate::store::redis::Names;
use crate::store::redis::revision::{FORMAT, Revision};
use crate::store::{FEED_LENGTH, FeedPage, PAGE_LENGTH, epoch_ended};

scripts! {
    ATTEND: "feed" "roll_call" "attend", needs_room = false;
    LEAVE: "feed" "leave", needs_room = false;
    CLEAR: "feed" "clear", needs_room = false;
    APPEND: "feed" "append", needs_room = false;
    OPEN_WRITES: "open_writes", needs_room = false;
}

pub(crate) struct RedisFeed {
    router: Arc<Router>,
    names: Arc<Names>,
    fingerprint: String,
    waiter: Waiter,
}

impl RedisFeed {
    pub(crate) fn new(router: Arc<Router>, names: Arc<Names>) -> Self {
        let Revision { fingerprint, lineage, .. } = &*names.revision;
        let fingerprint = format!("{fingerprint} {lineage}");
        Self { waiter: Waiter::new(router.clone(), &names.feed), router, names, fingerprint }
    }

    /// Whether the scripts would turn this cache away, by the rules of `feed.lua`. It only reads. A
    /// store that is down refuses nothing.
    pub(crate) async fn check_name_is_free(&self) -> Result<(), Error> {
        let (meta, mut ask) = (&self.names.meta, redis::pipe());
        ask.cmd("HMGET").arg(meta).arg(&["format", "fingerprint", "lineage"]);
        let [format, fingerprint, lineage]: [Option<String>; 3] =
            match self.router.pipeline(meta, &ask).await {
                Ok((fields,)) => fields,
                Err(it) if it.cause == Cause::Misconfigured => {
                    return Err(Error::config(it.message));
                }
                Err(_) => return Ok(()),
            };
        let ours = &self.names.revision;
        let is_related = !ours.lineage.is_empty() && lineage.is_none_or(|it| it == ours.lineage);
        let how = if format.is_some_and(|it| it != FORMAT.to_string()) {
            "in another stored format"
        } else if fingerprint.is_some_and(|it| it != ours.fingerprint) && !is_related {
            "with another identity or key type"
        } else {
            return Ok(());
        };
        Err(Error::config(self.explain(Fault::new(Cause::Taken, how)).message))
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
        let outcome = self.router.script(script, keys, (FORMAT, &self.fingerprint, rest)).await;
        outcome.map_err(|fault| self.explain(fault))
    }

    async fn entries_from(&self, from: FeedPosition) -> Result<Reading, Fault> {
        let feed = &self.names.feed;
        if self.waiter.is_seated_at(from)
            && let Some(shared) = Lookout::read(&self.router, feed, from).await
        {
            return shared;
        }
        let mut read = redis::pipe();
        read.cmd("INFO").arg("replication");
        read.cmd("XRANGE").arg(feed).arg(id(from, 0)).arg(from.epoch.0);
        read.arg("COUNT").arg(PAGE_LENGTH + 1);
        let (info, entries): (String, Entries) = self.router.pipeline(feed, &read).await?;
        Ok((info.into(), entries))
    }

    fn explain(&self, fault: Fault) -> Fault {
        let (Names { meta, feed, .. }, message) = (&*self.names, &fault.message);
        match fault.cause {
            Cause::Taken => Fault::misconfigured(format!(
                "the store already has a cache of this name {message}: give this one another \
                 `prefix`, or stop the first one's nodes and replace it with the Redis command \
                 DEL '{meta}' '{feed}'"
            )),
            _ => fault,
        }
    }
}

fn numbers(Ticket { member, epoch, term, seen, appended }: Ticket) -> [u64; 5] {
    [member, epoch.0, term, seen, appended]
}

/// In the order of `REPORT` in `roll_call.lua`, up to the sentinels' choice.
fn arguments(report: &Report) -> impl ToRedisArgs {
    let text = |number: Option<u64>| number.map(|it| it.to_string()).unwrap_or_default();
    let changed = report.changed.as_ref().map_or(("", 0), |(run, ago)| (&**run, millis(*ago)));
    let joined = report.joined.iter().map(|(member, number)| format!("{member}:{number}"));
    let answer =
        [text(report.answer.map(|it| it.unsure)), text(report.answer.map(|it| it.forgotten))];
    let times = [report.patience, report.silence, report.introduction].map(millis);
    (
        numbers(report.ticket).to_vec(),
        (report.latest.0, changed, Vec::from_iter(joined).join(" ")),
        (answer.to_vec(), u8::from(report.restores), times.to_vec(), MAX_LOST, SPARE_PADDING),
        FEED_LENGTH,
    )
}

fn known_position(id: &str) -> Result<FeedPosition, Fault> {
    position(id).ok_or_else(|| Fault::unavailable("the feed has an id of an unexpected shape"))
}

fn appended((last, fence, run): (String, u64, String)) -> Result<Appended, Fault> {
    Ok(Appended { position: known_position(&last)?, fence, run: run.into() })
}

#[async_trait]
impl RollStore for RedisFeed {
    async fn attend(&self, report: &Report) -> Result<Standing, Error> {
        let (Names { meta, feed, .. }, term) = (&*self.names, &self.router.layout().term);
        let named = term.appointment().map(|it| (millis(it.age), it.version));
        let arguments = (FORMAT, &self.fingerprint, arguments(report), named);
        let (_, (step, reply)): (_, (String, Value)) = match self
            .router
            .script_anew(&ATTEND, &[meta, feed], arguments)
            .await
            .map_err(|it| self.explain(it))
        {
            Err(fault) if fault.cause == Cause::Misconfigured => {
                return Err(Error::config(fault.message));
            }
            outcome => outcome?,
        };
        Ok(match step.as_str() {
            "member" => {
                type Member = (String, String, String, u64, u64, u64, String, bool, bool);
                let (last, run, server, id, padded, fence, cause, is_founder, is_named): Member =
                    parse(reply)?;
                let (end, cause) = (known_position(&last)?, Loss::named(&cause));
                self.names.revision.attend(end.epoch, is_named);
                let (server, run) = (term.identity(&server), run.into());
                Standing::Member(Membership {
                    end,
                    term: id,
                    padded,
                    fence,
                    cause,
                    is_founder,
                    server,
                    run,
                })
            }
            "restore" => {
                parse(reply).map(|(term, survived)| Standing::Restore { term, survived })?
            }
            _ => Standing::Called,
        })
    }

    fn check_reachable(&self) -> Result<(), Error> {
        Ok(self.router.primary(&self.names.feed)?.check_up()?)
    }

    async fn leave(&self, member: u64) -> Result<(), Error> {
        Ok(self.run(&LEAVE, None, member).await?)
    }

    async fn append(
        &self,
        ticket: Ticket,
        node: u64,
        changes: &[Change],
        open_for: Option<Duration>,
    ) -> Result<Option<Appended>, Error> {
        let mark = self.names.revision.mark_in(ticket.epoch);
        let events: Vec<_> = changes.iter().map(|change| encode(change, mark)).collect();
        let arguments =
            (numbers(ticket).to_vec(), FEED_LENGTH, node, open_for.map_or(0, millis), events);
        let deletes = matches!(changes.first(), Some(Change::Deleted(_)));
        let open = if deletes { &self.names.deleting } else { &self.names.open };
        let reply: Option<_> =
            self.run(&APPEND, open_for.map(|_| open.as_str()), arguments).await?;
        Ok(reply.map(appended).transpose()?)
    }

    async fn clear(&self) -> Result<Appended, Error> {
        Ok(appended(self.run(&CLEAR, None, NOTHING).await?)?)
    }

    async fn open_writes(&self) -> Result<Vec<Name>, Error> {
        let names: Vec<String> =
            self.router.script(&OPEN_WRITES, &[&self.names.open], NOTHING).await?;
        Ok(names.into_iter().map(Name::from).collect())
    }

    async fn soft_clears(&self, epoch: Epoch) -> Result<LatestSoftClears, Error> {
        let (meta, mut ask) = (&self.names.meta, redis::pipe());
        ask.cmd("HMGET").arg(meta).arg(&["epoch", "outdated", "suspect"]);
        let ([current, outdated, suspect],): ([Option<String>; 3],) =
            self.router.pipeline(meta, &ask).await?;
        if current != Some(epoch.0.to_string()) {
            return Err(epoch_ended());
        }
        let number = |id: Option<String>| {
            id.and_then(|id| position(&id)).filter(|at| at.epoch == epoch).map_or(0, |at| at.number)
        };
        Ok(LatestSoftClears { outdated: number(outdated), suspect: number(suspect) })
    }

    async fn read(&self, after: FeedPosition) -> Result<(FeedPage, String), Error> {
        let (info, entries) = self.entries_from(after).await?;
        let server =
            if is_replica(&info) { Some("replica") } else { field(&info, "master_replid") };
        let unbroken = !entries.is_empty()
            && entries.iter().zip(0..).all(|((found, _), step)| *found == id(after, step));
        let marks = [self.names.revision.mark(), self.names.revision.mark_in(after.epoch)];
        let events: Option<_> =
            entries.iter().skip(1).map(|(_, fields)| decode(fields, marks)).collect();
        let page = events.filter(|_| unbroken).map_or(FeedPage::Gap, FeedPage::Events);
        Ok((page, self.router.layout().term.identity(server.unwrap_or_default())))
    }

    async fn wait(&self, after: FeedPosition, longest: Duration) -> Result<(), Error> {
        Ok(self.waiter.wait(after, longest).await?)
    }
}
