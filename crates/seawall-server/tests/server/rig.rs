//! Server processes in front of a counting origin, and the loads that show what they spare it.
//! Tests hold the counts to their bounds, and `benches/protection.rs` prints them with the times.

use std::ops::Range;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use seawall_testkit::{Redis, eventually, pause};

use super::service::Service;
use super::support::{Reply, Server};

pub(super) struct Rig {
    pub(super) service: Service,
    pub(super) redis: Redis,
    pub(super) servers: Vec<Server>,
}

impl Rig {
    /// The origin has the items 0 to 999. One node runs on the embedded store.
    pub(super) async fn start(nodes: usize, store: &str, cache: &str) -> Self {
        let (service, redis) = (Service::start(None).await, Redis::start().await);
        service.state().items.extend((0..1000).map(|key| (key.to_string(), "v1".into())));
        let mut config = service.config("") + "keys_path = '/items'\nfilter.trust = true\n" + cache;
        if nodes > 1 {
            config += &format!("\n[store]\nurl = '{}'\n{store}", redis.url());
        }
        let servers = join_all((0..nodes).map(|_| Server::with_config(&config))).await;
        join_all(servers.iter().map(|server| server.filter("items"))).await;
        Self { service, redis, servers }
    }

    /// Reads `key` on the node whose turn it is.
    pub(super) async fn get(&self, turn: usize, key: usize) -> Reply {
        self.servers[turn % self.servers.len()].get(&format!("items/{key}")).await
    }

    pub(super) fn queries(&self) -> usize {
        self.service.state().queries
    }

    fn set_delay(&self, millis: u64) {
        self.service.state().delay = Duration::from_millis(millis);
    }

    /// The queries for this many readers of a cold key, and the time until the last has its answer.
    pub(super) async fn stampede(
        &self,
        readers: usize,
        key: usize,
        delay: u64,
    ) -> (usize, Duration) {
        self.set_delay(delay);
        let (before, started) = (self.queries(), Instant::now());
        let replies = join_all((0..readers).map(|turn| self.get(turn, key))).await;
        assert!(replies.iter().all(|reply| reply.text == "v1"));
        (self.queries() - before, started.elapsed())
    }

    /// The queries and the replies, with their times, of 600 reads of a warm key over six seconds,
    /// from an origin that takes 200 ms.
    pub(super) async fn expiry(&self) -> (usize, Vec<(Reply, Duration)>) {
        self.set_delay(200);
        self.get(0, 1).await;
        let before = self.queries();
        let replies = self.paced(600, |_| 1).await;
        (self.queries() - before, replies)
    }

    /// The old values among 150 reads, after a write has overtaken a slow load on another node.
    pub(super) async fn race(&self) -> usize {
        self.set_delay(1000);
        let before = self.queries();
        let write = async {
            eventually("the load has read", async || self.queries() > before).await;
            self.set_delay(0);
            assert_eq!(self.servers[0].put("items/2", "v2").await.status, 200);
        };
        assert_eq!(tokio::join!(self.get(1, 2), write).0.text, "v1");
        let replies = join_all((0..150).map(|turn| self.get(turn, 2))).await;
        replies.iter().filter(|reply| reply.text != "v2").count()
    }

    /// The rows that are absent on one node just after another has created them.
    pub(super) async fn creations(&self, keys: Range<usize>) -> usize {
        self.set_delay(0);
        let create = async |key: usize| {
            assert_eq!(self.get(key + 1, key).await.status, 404);
            let writer = &self.servers[key % self.servers.len()];
            assert_eq!(writer.put(&format!("items/{key}"), "new").await.status, 200);
            usize::from(self.get(key + 1, key).await.text != "new")
        };
        stream::iter(keys).map(create).buffer_unordered(16).collect::<Vec<_>>().await.iter().sum()
    }

    /// The queries, the Redis commands and the time for absent keys, sent to one node on 64
    /// connections.
    pub(super) async fn flood(&self, keys: Range<usize>) -> (usize, u64, Duration) {
        self.set_delay(0);
        let (queries, commands, started) =
            (self.queries(), self.redis.commands().await, Instant::now());
        let absent = async |key| assert_eq!(self.get(0, key).await.status, 404);
        stream::iter(keys).for_each_concurrent(64, absent).await;
        (self.queries() - queries, self.redis.commands().await - commands, started.elapsed())
    }

    /// The replies to warm, cold and absent keys during five seconds, of which Redis is frozen for
    /// three.
    pub(super) async fn freeze(&self) -> Vec<(Reply, Duration)> {
        self.set_delay(0);
        let freeze = async {
            pause(500).await;
            self.redis.freeze();
            pause(3000).await;
            self.redis.thaw();
        };
        let key = |turn| [3, 3, 100 + turn, 5_000_000 + turn][turn % 4];
        tokio::join!(self.paced(500, key), freeze).0
    }

    /// Kills the first node while it loads. The queries that follow, and how long the others wait.
    pub(super) async fn kill_the_loader(&mut self) -> (usize, Duration) {
        self.set_delay(60_000);
        let before = self.queries();
        let load = tokio::spawn(self.servers[0].key(reqwest::Method::GET, "items/4").send());
        eventually("it loads", async || self.queries() > before).await;
        self.servers.remove(0).process.kill();
        assert!(load.await.unwrap().is_err());
        self.stampede(100, 4, 0).await
    }

    /// A read every 10 ms, whether or not the last has been answered.
    async fn paced(&self, reads: usize, key: impl Fn(usize) -> usize) -> Vec<(Reply, Duration)> {
        let read = async |turn: usize| {
            pause(10 * turn as u64).await;
            let started = Instant::now();
            (self.get(turn, key(turn)).await, started.elapsed())
        };
        join_all((0..reads).map(read)).await
    }
}
