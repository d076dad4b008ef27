//! Takes a call to the primary that holds its key, within one deadline for all that this needs:
//! connecting, redirections and retries.
//!
//! Cluster commands are routed here, and not by the `redis` crate's Cluster client, because that
//! client keeps its slot map and its connections to itself. Seawall's guarantees depend on both:
//!
//! - A node must notice every replacement of a primary, since the old one may have acknowledged
//!   writes that the new one lacks. A repair then follows.
//! - Each server has its own breaker, so that a shard that hangs fails at once and delays no other.
//! - A hot key's copies are named so that one falls on each shard, which takes the slot map.
//!
//! A single server and Sentinel are a layout with one shard, so all three share this code.

use std::collections::BTreeMap;
use std::pin::{Pin, pin};
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock};
use redis::{FromRedisValue, Pipeline, ServerError, ToRedisArgs, Value};
use tokio::sync::Notify;
use tokio::time::{Duration, Instant, sleep};

use super::dial::{ServerRole, demoted};
use super::discovery::Discovery;
use super::fault::{Cause, Fault, parse};
use super::layout::{Layout, Shard};
use super::replicas::Replicas;
use super::script::Script;
use super::server::{Request, Server};
use super::traffic::Traffic;
use super::url::{Address, Topology, Url};
use crate::repair::store::Identity;
use crate::repair::store::redis::Lookout;
use crate::store::succession::Term;

/// The pause before asking again for keys that are on their way to another shard.
const MOVING: Duration = Duration::from_millis(5);

pub(crate) struct Router {
    pub(crate) url: Arc<Url>,
    /// Notified when a call suggests that the layout is out of date.
    pub(crate) layout_suspect: Arc<Notify>,
    /// Why the layout could not be checked, the last time that was tried.
    pub(crate) lost: Mutex<Option<String>>,
    /// The name that each Cluster member is reached by, if not by the address in its redirections.
    pub(crate) hostnames: Mutex<BTreeMap<Address, Address>>,
    pub(crate) by_hostname: std::sync::OnceLock<bool>,
    pub(crate) replicas: Replicas,
    pub(crate) lookout: Lookout,
    pub(crate) timeout: Duration,
    /// A piece of Lua, and what a test has the scripts say in its place.
    #[cfg(test)]
    pub(crate) rewrite: std::sync::OnceLock<(&'static str, &'static str)>,
    layout: RwLock<Arc<Layout>>,
    servers: Mutex<BTreeMap<Address, Weak<Server>>>,
}

impl Router {
    pub(crate) async fn connect(url: Url, timeout: Duration) -> Result<Arc<Self>, Fault> {
        let router = Arc::new(Self {
            url: Arc::new(url),
            layout_suspect: Arc::default(),
            lost: Mutex::default(),
            hostnames: Mutex::default(),
            by_hostname: Default::default(),
            replicas: Replicas::default(),
            lookout: Lookout::new(),
            timeout,
            #[cfg(test)]
            rewrite: Default::default(),
            layout: RwLock::default(),
            servers: Mutex::default(),
        });
        Discovery::start(&router).await.map(|()| router)
    }

    /// Runs a script on the shard of its keys, which must share a hash tag.
    pub(crate) async fn script<T: FromRedisValue>(
        &self,
        script: &Script,
        keys: &[&str],
        arguments: impl ToRedisArgs,
    ) -> Result<T, Fault> {
        self.script_as(Traffic::Control, script, keys, arguments, |server| Ok(server.clone())).await
    }

    /// The same, but the script is told what `stamp` makes of the server's identity.
    pub(crate) async fn script_as<T: FromRedisValue>(
        &self,
        traffic: Traffic,
        script: &Script,
        keys: &[&str],
        arguments: impl ToRedisArgs,
        stamp: impl Fn(&Identity) -> Result<Identity, Fault> + Sync,
    ) -> Result<T, Fault> {
        let run = async {
            self.run(traffic, script, keys, &arguments.to_redis_args(), &stamp, false).await
        };
        Ok(self.in_turn(traffic, keys[0], pin!(run)).await?.1)
    }

    /// As [`script`](Self::script), after asking the server again who it is. Gives its address too.
    pub(crate) async fn script_anew<T: FromRedisValue>(
        &self,
        script: &Script,
        keys: &[&str],
        arguments: impl ToRedisArgs,
    ) -> Result<(Address, T), Fault> {
        let as_it_is = |server: &Identity| Ok(server.clone());
        let (server, reply) = self
            .run(Traffic::Control, script, keys, &arguments.to_redis_args(), &as_it_is, true)
            .await?;
        Ok((server.address.clone(), reply))
    }

    /// Makes the call once there is room for it on the way to the key's shard.
    async fn in_turn<T>(
        &self,
        traffic: Traffic,
        key: &str,
        call: Pin<&mut impl Future<Output = Result<T, Fault>>>,
    ) -> Result<T, Fault> {
        let server = self.primary(key)?;
        server.check_up().inspect_err(|_| self.layout_suspect.notify_one())?;
        let _turn = server.windows.enter(traffic, &server.address).await?;
        call.await
    }

    async fn run<T: FromRedisValue>(
        &self,
        traffic: Traffic,
        script: &Script,
        keys: &[&str],
        arguments: &[Vec<u8>],
        stamp: &(dyn Fn(&Identity) -> Result<Identity, Fault> + Sync),
        anew: bool,
    ) -> Result<(Arc<Server>, T), Fault> {
        #[cfg(test)]
        let rewritten = self.rewrite.get().map(|(from, to)| script.rewritten(from, to));
        #[cfg(test)]
        let script = rewritten.as_ref().unwrap_or(script);
        let deadline = self.deadline() + traffic.extra_time();
        let call = async |verb: &str, text: &str| {
            let commands = |server: &Identity| {
                let (Identity { run, replication_id }, mut call) = (stamp(server)?, redis::pipe());
                call.cmd(verb).arg(text).arg(keys.len()).arg(keys).arg(arguments);
                call.arg(&*run).arg(&*replication_id);
                Ok(call)
            };
            let request = Request::For { commands: &commands, anew, once: script.runs_once };
            self.route(keys[0], request, traffic, deadline).await
        };
        let mut outcome = call("EVALSHA", &script.hash).await;
        if outcome.as_ref().is_err_and(|fault| fault.cause == Cause::NoScript) {
            outcome = call("EVAL", &script.source).await;
        }
        let (server, replies) = outcome?;
        if script.needs_room {
            server.set_full(false);
        }
        parse(replies).map(|(reply,)| (server, reply))
    }

    /// Runs commands in order on the shard of `key`, and gives a tuple of their replies. They must
    /// be safe to run twice.
    pub(crate) async fn pipeline<T: FromRedisValue>(
        &self,
        key: &str,
        commands: &Pipeline,
    ) -> Result<T, Fault> {
        self.pipeline_as(Traffic::Control, key, commands).await
    }

    pub(crate) async fn pipeline_as<T: FromRedisValue>(
        &self,
        traffic: Traffic,
        key: &str,
        commands: &Pipeline,
    ) -> Result<T, Fault> {
        let route = async {
            let deadline = self.deadline() + traffic.extra_time();
            self.route(key, Request::Plain(commands), traffic, deadline).await
        };
        parse(self.in_turn(traffic, key, pin!(route)).await?.1)
    }

    /// Runs commands on this very server, as on a replica.
    pub(crate) async fn pipeline_on<T: FromRedisValue>(
        &self,
        traffic: Traffic,
        server: &Arc<Server>,
        commands: &Pipeline,
    ) -> Result<T, Fault> {
        let _turn = server.windows.enter(traffic, &server.address).await?;
        let deadline = self.deadline() + traffic.extra_time();
        let replies = server.request(Request::Plain(commands), traffic, false, deadline).await?;
        parse(self.accept(server, replies)?)
    }

    async fn route(
        &self,
        key: &str,
        request: Request<'_>,
        traffic: Traffic,
        deadline: Instant,
    ) -> Result<(Arc<Server>, Value), Fault> {
        let (mut server, mut asking) = (self.primary(key)?, false);
        for hop in 0.. {
            let replies =
                server.request(request, traffic, asking, deadline).await.inspect_err(|fault| {
                    if fault.cause != Cause::Unchecked {
                        self.layout_suspect.notify_one();
                    }
                })?;
            let error = first_error(&replies).filter(|_| self.url.topology == Topology::Cluster);
            let Some(error) = error.filter(|it| matches!(it.code(), "MOVED" | "ASK" | "TRYAGAIN"))
            else {
                return self.accept(&server, replies).map(|replies| (server, replies));
            };
            self.layout_suspect.notify_one();
            let target = redirection(error, &server.address);
            if target.is_none() || hop > 1 {
                if Instant::now() + MOVING >= deadline {
                    break;
                }
                sleep(MOVING).await;
            }
            asking = error.code() == "ASK";
            server = match target {
                Some(target) => {
                    let named = self.hostnames.lock().get(&target).cloned();
                    self.server(&named.unwrap_or(target), ServerRole::ClusterMember)
                }
                None => self.primary(key)?,
            };
            if error.code() == "MOVED" {
                server.forget_identity();
            }
        }
        Err(Fault::unavailable(format!("Redis at {} is still moving the key", server.address)))
    }

    /// The replies as one array, unless one of them is an error.
    pub(crate) fn accept(&self, server: &Arc<Server>, replies: Vec<Value>) -> Result<Value, Fault> {
        let Some(error) = first_error(&replies) else { return Ok(Value::Array(replies)) };
        let (at, code, detail) = (&server.address, error.code(), error.details().unwrap_or(""));
        let fault = match code {
            "NOSCRIPT" => return Err(Fault::new(Cause::NoScript, "Redis has lost a script")),
            "TAKEN" => return Err(Fault::new(Cause::Taken, detail)),
            "READONLY" => return Err(self.leave(server)),
            "OOM" => {
                server.set_full(true);
                Fault::new(Cause::Full, format!("Redis at {at} is out of memory"))
            }
            "CLUSTERDOWN" => {
                self.layout_suspect.notify_one();
                Fault::unavailable(format!("Redis at {at} says that the Cluster is down"))
            }
            _ if code == "NOPERM"
                || detail.contains("ACL")
                || detail.contains("user executing") =>
            {
                Fault::misconfigured(format!(
                    "Redis at {at} denied this user a command or key ({detail}): grant the ACL \
                     rules in Seawall's docs/redis.md, for the keys under `prefix`"
                ))
            }
            _ => Fault::unavailable(format!("Redis at {at} answered {code} {detail}")),
        };
        server.note(&fault);
        Err(fault)
    }

    /// The server has become a replica. Its name may lead to the new primary on a new connection.
    pub(crate) fn leave(&self, server: &Arc<Server>) -> Fault {
        let fault = demoted(&server.address);
        server.trip(&fault);
        self.layout_suspect.notify_one();
        fault
    }

    pub(crate) fn primary(&self, key: &str) -> Result<Arc<Server>, Fault> {
        let layout = self.layout.read();
        let primary = layout.primary(key).cloned();
        if let Some(resting) = primary.as_ref().filter(|it| layout.term.is_resting(&it.address)) {
            return Err(Fault::unavailable(taking_over(&resting.address)));
        }
        drop(layout);
        primary.ok_or_else(|| {
            let why = self.lost.lock().clone();
            let why = why.as_deref().unwrap_or("no shard serves the key's slot");
            Fault::unavailable(format!("no primary is known: {why}"))
        })
    }

    pub(crate) fn layout(&self) -> Arc<Layout> {
        self.layout.read().clone()
    }

    pub(crate) fn install(&self, shards: Vec<Shard>, term: Term<Address>) {
        let next = Arc::new(self.layout().followed_by(shards, term));
        self.replicas.keep_those_of(&next);
        if next.term.replacements != self.layout().term.replacements {
            next.shards.iter().for_each(|shard| shard.primary.forget_identity());
        }
        *self.layout.write() = next;
    }

    /// The one [`Server`] at this address. It is forgotten when nothing holds it any more.
    pub(crate) fn server(&self, address: &Address, role: ServerRole) -> Arc<Server> {
        let mut servers = self.servers.lock();
        servers.get(address).and_then(Weak::upgrade).unwrap_or_else(|| {
            let server = Server::new(address.clone(), role, self.url.clone(), self.timeout);
            servers.retain(|_, server| server.strong_count() > 0);
            servers.insert(address.clone(), Arc::downgrade(&server));
            server
        })
    }

    pub(crate) fn deadline(&self) -> Instant {
        Instant::now() + self.timeout
    }
}

pub(crate) fn taking_over(primary: &Address) -> String {
    format!("Redis at {primary} is taking over as the primary")
}

fn first_error(replies: &[Value]) -> Option<&ServerError> {
    replies.iter().find_map(|reply| match reply {
        Value::ServerError(error) => Some(error),
        _ => None,
    })
}

fn redirection(error: &ServerError, from: &Address) -> Option<Address> {
    let (_slot, target) =
        error.details().filter(|_| error.code() != "TRYAGAIN")?.split_once(' ')?;
    let (host, port) = target.rsplit_once(':')?;
    Some(from.neighbour(host, port.parse().ok()?))
}
