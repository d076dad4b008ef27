//! More load than an origin can bear, sent at a fixed pace whatever the answers, and what reaches
//! the origin. Tests hold the counts to their bounds, and `benches/overload.rs` prints them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use futures_util::stream::{FuturesUnordered, StreamExt};
use parking_lot::Mutex;
use reqwest::{Method, RequestBuilder};
use seawall_testkit::{Postgres, Redis, eventually, pause};
use tokio::net::TcpListener;

use super::support::{Server, send};

/// Past this many unanswered requests, the next one waits. It keeps a slow machine's files open.
const MAX_UNANSWERED: usize = 6000;

/// An HTTP origin with the keys below a million, which slows tenfold above 20 calls at once.
#[derive(Clone, Default)]
pub(super) struct Meter(Arc<Mutex<Vec<Call>>>, Arc<Mutex<usize>>);

#[derive(Clone, Copy)]
pub(super) struct Call {
    pub(super) at: Instant,
    pub(super) key: usize,
    /// With this one.
    pub(super) running: usize,
}

pub(super) struct Answer {
    pub(super) sent: Duration,
    pub(super) took: Duration,
    pub(super) status: u16,
    pub(super) hit: bool,
}

pub(super) struct Siege {
    pub(super) redis: Redis,
    pub(super) servers: Vec<Server>,
}

impl Meter {
    /// Gives the meter, and a config whose cache `items` reads it with this budget.
    pub(super) async fn start(millis: u64, budget: &str) -> (Self, String) {
        let (meter, listener) = (Self::default(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let (url, shared) = (format!("http://{}", listener.local_addr().unwrap()), meter.clone());
        let answer = move |uri: axum::http::Uri| async move {
            let key = uri.path()[1..].parse().unwrap();
            let running = {
                let mut running = shared.1.lock();
                *running += 1;
                shared.0.lock().push(Call { at: Instant::now(), key, running: *running });
                *running
            };
            pause(if running > 20 { 10 * millis } else { millis }).await;
            *shared.1.lock() -= 1;
            axum::http::StatusCode::from_u16(if key < 1_000_000 { 200 } else { 404 }).unwrap()
        };
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
        let cache = "[caches.items]\npath = '/{key}'\n";
        (meter, format!("[origins.db]\nurl = '{url}'\n{budget}\n{cache}"))
    }

    pub(super) fn calls(&self) -> Vec<Call> {
        self.0.lock().clone()
    }

    pub(super) fn peak(&self) -> usize {
        self.calls().iter().map(|call| call.running).max().unwrap_or(0)
    }
}

impl Siege {
    /// Three nodes that have found each other.
    pub(super) async fn start(config: &str) -> Self {
        let redis = Redis::start().await;
        let config = format!("{config}\n[store]\nurl = '{}'\nnodes = 3", redis.url());
        let servers = join_all((0..3).map(|_| Server::with_config(&config))).await;
        eventually("the budget is shared", async || {
            let statuses = join_all(servers.iter().map(Server::status)).await;
            let budgets = || statuses.iter().map(|status| &status["origins"]["db"]);
            let shared: u64 = budgets().map(|budget| budget["share"].as_u64().unwrap()).sum();
            budgets().all(|it| it["fallback"] == false && it["share"] != 0)
                && budgets().all(|it| it["concurrency"].as_u64() >= Some(shared))
        })
        .await;
        Self { redis, servers }
    }

    /// Reads `key` on the node whose turn it is.
    pub(super) fn read(&self, turn: usize, key: usize) -> RequestBuilder {
        self.servers[turn % self.servers.len()].key(Method::GET, &format!("items/{key}"))
    }

    /// Redis is up for `phase`, then frozen, thawed and flushed for as long each.
    pub(super) async fn mistreat_redis(&self, phase: Duration) {
        tokio::time::sleep(phase).await;
        self.redis.freeze();
        tokio::time::sleep(phase).await;
        self.redis.thaw();
        tokio::time::sleep(phase).await;
        self.redis.run("FLUSHALL").await;
    }
}

pub(super) async fn offer(
    per_second: u32,
    span: Duration,
    mut request: impl FnMut(usize) -> RequestBuilder,
) -> Vec<Answer> {
    let (started, mut unanswered, mut answers) = (Instant::now(), FuturesUnordered::new(), vec![]);
    for turn in 0.. {
        let sent = started.elapsed();
        if sent >= span {
            break;
        }
        let request = request(turn as usize);
        unanswered.push(tokio::spawn(async move {
            let reply = send(request).await;
            let hit = reply.header("cache-status").contains("hit");
            Answer { sent, took: started.elapsed() - sent, status: reply.status, hit }
        }));
        let due = started + Duration::from_secs(1) * (turn + 1) / per_second;
        while unanswered.len() >= MAX_UNANSWERED || Instant::now() < due {
            tokio::select! {
                Some(answer) = unanswered.next() => answers.push(answer.unwrap()),
                () = tokio::time::sleep_until(due.into()), if unanswered.len() < MAX_UNANSWERED => {}
            }
        }
    }
    answers.extend(unanswered.map(Result::unwrap).collect::<Vec<_>>().await);
    answers
}

/// A database in which each load takes `millis`, and a config for it.
pub(super) async fn slow_postgres(millis: u32, budget: &str) -> (Postgres, String) {
    let postgres = Postgres::start().await;
    let sleep = format!("PERFORM pg_sleep({millis} / 1000.0); RETURN key");
    postgres
        .run(&format!(
            "CREATE TABLE items AS SELECT generate_series(0, 99999) AS id; \
             ALTER TABLE items ADD PRIMARY KEY (id); \
             CREATE FUNCTION slowly(key int) RETURNS int LANGUAGE plpgsql AS 'BEGIN {sleep}; END'"
        ))
        .await;
    let cache = "load = 'SELECT slowly(id) AS id FROM items WHERE id = $1'\nkey_type = 'int'";
    let url = postgres.url();
    (postgres, format!("[origins.db]\nurl = '{url}'\n{budget}\n[caches.items]\n{cache}"))
}

/// Samples `pg_stat_activity` every 10 ms: the time, the loads running, and the connections open.
pub(super) async fn activity(postgres: &Postgres, span: Duration) -> Vec<(Duration, i64, i64)> {
    let (client, started, mut samples) = (postgres.connect().await, Instant::now(), Vec::new());
    let count = "SELECT count(*) FILTER (WHERE state = 'active'), count(*) FROM pg_stat_activity \
                 WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()";
    while started.elapsed() < span {
        let row = client.query_one(count, &[]).await.unwrap();
        samples.push((started.elapsed(), row.get(0), row.get(1)));
        pause(10).await;
    }
    samples
}
