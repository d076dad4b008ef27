//! Finds the primaries, and keeps asking: one that was replaced may go on answering as before.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};

use futures_util::future::join_all;
use redis::Value;
use tokio::sync::Notify;
use tokio::time::{Duration, sleep, timeout};

use super::dial::Role;
use super::fault::{Cause, Fault, field, parse};
use super::layout::Shard;
use super::router::Router;
use super::server::Server;
use super::url::{Address, Topology};

const ASK_SENTINELS_EVERY: Duration = Duration::from_millis(200);
const ASK_CLUSTER_EVERY: Duration = Duration::from_millis(500);
const LEAST_PAUSE: Duration = Duration::from_millis(50);

/// How long a primary that the sentinels have just named is left alone. By then every node that
/// can reach them has left the old one, so no two nodes trust different feeds at once.
const HANDOVER: Duration = Duration::from_millis(750);

/// Answers older than one already taken are ignored this many times in a row. After that, the
/// servers have been set up anew and count from the start.
const MOST_DOUBTS: u32 = 25;

#[derive(Default)]
pub(super) struct Discovery {
    /// Those to ask: the URL's servers and, in a Cluster, every other member.
    informants: Vec<Arc<Server>>,
    turn: usize,
    /// The servers' own count of their reconfigurations.
    version: u64,
    doubts: u32,
}

impl Discovery {
    /// Fails only for what waiting would not mend.
    pub(super) async fn start(router: &Arc<Router>) -> Result<(), Fault> {
        let (role, every) = match router.url.topology {
            Topology::Single => {
                let server = router.server(&router.url.seeds[0], Role::Single);
                router.install(vec![Shard::whole(server.clone(), Vec::new())]);
                return greet(&[server]).await;
            }
            Topology::Sentinel(_) => (Role::Sentinel, ASK_SENTINELS_EVERY),
            Topology::Cluster => (Role::ClusterMember, ASK_CLUSTER_EVERY),
        };
        let seeds: Vec<_> = router.url.seeds.iter().map(|seed| router.server(seed, role)).collect();
        greet(&seeds).await?;
        let mut discovery = Self { informants: seeds, ..Self::default() };
        only_misfit(discovery.refresh(router).await)?;
        let layout = router.layout();
        let primaries: Vec<_> = layout.shards.iter().map(|shard| shard.primary.clone()).collect();
        greet(&primaries).await?;
        tokio::spawn(discovery.run(Arc::downgrade(router), router.doubted.clone(), every));
        Ok(())
    }

    async fn run(mut self, router: Weak<Router>, doubted: Arc<Notify>, every: Duration) {
        loop {
            sleep(LEAST_PAUSE).await;
            let _ = timeout(every - LEAST_PAUSE, doubted.notified()).await;
            let Some(router) = router.upgrade() else { return };
            let _ = self.refresh(&router).await;
        }
    }

    async fn refresh(&mut self, router: &Router) -> Result<(), Fault> {
        let outcome = match &router.url.topology {
            Topology::Sentinel(name) => self.ask_sentinels(router, name).await,
            _ => self.ask_cluster(router).await,
        };
        *router.lost.lock() = outcome.as_ref().err().map(|fault| fault.message.clone());
        outcome
    }

    fn believes(&mut self, version: u64) -> bool {
        self.doubts += 1;
        if version >= self.version || self.doubts > MOST_DOUBTS {
            (self.version, self.doubts) = (version, 0);
        }
        self.doubts == 0
    }

    /// All are asked, since one that is cut off from the others names the old primary for good.
    async fn ask_sentinels(&mut self, router: &Router, name: &str) -> Result<(), Fault> {
        let asked = self.informants.iter().map(|sentinel| ask_sentinel(router, sentinel, name));
        let answers = join_all(asked).await;
        let layout = router.layout();
        let current = layout.shards.first().map(|shard| &shard.primary.address);
        let best = answers.iter().flatten();
        let best = best.max_by_key(|(version, primary, _)| (*version, Some(primary) == current));
        let Some((version, primary, replicas)) = best else {
            return answers.into_iter().try_for_each(|answer| answer.map(drop));
        };
        if self.believes(*version) {
            let server = router.server(primary, Role::Elected);
            if current.is_some_and(|current| current != primary) {
                let why = format!("Redis at {primary} is taking over as the primary");
                server.rest(&Fault::unavailable(why), HANDOVER);
            }
            router.install(vec![Shard::whole(server, replicas.clone())]);
        }
        Ok(())
    }

    /// The members are asked in turn, which also shows when an idle one is down.
    async fn ask_cluster(&mut self, router: &Router) -> Result<(), Fault> {
        let mut outcome = Ok(());
        for _ in 0..self.informants.len() {
            self.turn = (self.turn + 1) % self.informants.len();
            match ask_member(router, &self.informants[self.turn]).await {
                Ok((version, shards)) if self.believes(version) => {
                    let mut members = router.url.seeds.clone();
                    for shard in &shards {
                        members.push(shard.primary.address.clone());
                        members.extend(shard.replicas.iter().cloned());
                    }
                    members.sort();
                    members.dedup();
                    let member = |address| router.server(address, Role::ClusterMember);
                    self.informants = members.iter().map(member).collect();
                    router.install(shards);
                    return Ok(());
                }
                other => outcome = other.map(drop),
            }
        }
        outcome
    }
}

async fn greet(servers: &[Arc<Server>]) -> Result<(), Fault> {
    join_all(servers.iter().map(Server::greet)).await.into_iter().try_for_each(only_misfit)
}

fn only_misfit(outcome: Result<(), Fault>) -> Result<(), Fault> {
    outcome.or_else(|fault| if fault.cause == Cause::Misfit { Err(fault) } else { Ok(()) })
}

/// The version of its configuration, the primary and the healthy replicas.
async fn ask_sentinel(
    router: &Router,
    sentinel: &Arc<Server>,
    name: &str,
) -> Result<(u64, Address, Vec<Address>), Fault> {
    type Fields = HashMap<String, String>;
    let mut ask = redis::pipe();
    for question in ["GET-MASTER-ADDR-BY-NAME", "MASTER", "GET-MASTER-ADDR-BY-NAME", "REPLICAS"] {
        ask.cmd("SENTINEL").arg(question).arg(name);
    }
    let replies = sentinel.send(&ask, router.deadline()).await?;
    let at = &sentinel.address;
    if replies.first() == Some(&Value::Nil) {
        return Err(Fault::misfit(format!(
            "the sentinel at {at} knows no primary named {name:?}: end the store's URL with the \
             name from its `sentinel monitor` line"
        )));
    }
    // The address that is read after the version is at least as new as it.
    let (_, primary, (host, port), replicas): (Value, Fields, (String, u16), Vec<Fields>) =
        parse(router.accept(sentinel, replies)?)?;
    let version = primary.get("config-epoch").and_then(|text| text.parse().ok()).unwrap_or(0);
    let replicas = replicas.iter().filter(|it| it.get("flags").is_some_and(|is| is == "slave"));
    let replicas =
        replicas.filter_map(|it| Some(at.neighbour(it.get("ip")?, it.get("port")?.parse().ok()?)));
    Ok((version, at.neighbour(&host, port), replicas.collect()))
}

async fn ask_member(router: &Router, member: &Arc<Server>) -> Result<(u64, Vec<Shard>), Fault> {
    let mut ask = redis::pipe();
    ask.cmd("CLUSTER").arg("INFO").cmd("CLUSTER").arg("SLOTS");
    let replies = member.send(&ask, router.deadline()).await?;
    let (info, ranges): (String, Vec<Value>) = parse(router.accept(member, replies)?)?;
    let at = &member.address;
    // A member that is cut off from the majority says so, and its map may be out of date.
    let doubtful = field(&info, "cluster_state") != Some("ok");
    if ranges.is_empty() || (doubtful && !router.layout().shards.is_empty()) {
        return Err(Fault::unavailable(format!("Redis at {at} says that the Cluster is down")));
    }
    let address = |server: Value| {
        let mut parts = parse::<Vec<Value>>(server)?.into_iter();
        let host: Option<String> = parse(parts.next().unwrap_or_default())?;
        Ok(at.neighbour(&host.unwrap_or_default(), parse(parts.next().unwrap_or_default())?))
    };
    let mut shards = BTreeMap::new();
    for range in ranges {
        let mut parts = parse::<Vec<Value>>(range)?.into_iter();
        let mut next = || parts.next().unwrap_or_default();
        let (slots, primary) = (parse(next())?..=parse(next())?, address(next())?);
        let replicas = parts.map(address).collect::<Result<_, Fault>>()?;
        let shard = shards.entry(primary).or_insert_with_key(|primary| Shard {
            primary: router.server(primary, Role::ClusterMember),
            slots: Vec::new(),
            replicas,
        });
        shard.slots.push(slots);
    }
    let version = field(&info, "cluster_current_epoch").and_then(|text| text.parse().ok());
    Ok((version.unwrap_or(0), shards.into_values().collect()))
}
