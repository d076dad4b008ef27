//! Running a node for years: reloads, rolling changes, outages at start-up, tokens and the commands.

mod commands;
mod degraded;
mod package;
mod reload;
mod rolling;
mod tokens;

use std::ops::Deref;

use seawall_testkit::{Mysql, Postgres, Redis, eventually};
use serde_json::Value;

use super::follow::pair::{Database, current, shows};
use super::*;

const SCHEMA: &str = "
    CREATE TABLE t (id INTEGER PRIMARY KEY, v INT, name VARCHAR(20));
    CREATE TABLE u (id INTEGER PRIMARY KEY, v INT);
    INSERT INTO t VALUES (1, 10, 'one'), (2, 20, 'two'), (3, 30, 'three');
    INSERT INTO u VALUES (1, 100), (2, 200)";

/// A node whose config file can be changed.
struct Site {
    file: Scratch,
    node: Server,
}

impl Site {
    async fn start(config: &str) -> Self {
        let file = Scratch::with(config);
        Self { node: Server::start(seawall(&["serve", "--config", &file.path()])).await, file }
    }

    fn write(&self, config: &str) {
        std::fs::write(self.file.path(), config).unwrap();
    }

    async fn try_reload(&self, config: &str) -> Reply {
        self.write(config);
        send(self.node.request(Method::POST, "/v1/reload").bearer_auth("root")).await
    }

    async fn reload(&self, config: &str) -> Value {
        let reply = self.try_reload(config).await;
        assert_eq!(reply.status, 200, "{reply:?}");
        reply.json()
    }
}

impl Deref for Site {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.node
    }
}

async fn postgres() -> Postgres {
    let db = Postgres::start().await;
    db.run(SCHEMA).await;
    db
}

async fn mariadb() -> Mysql {
    let db = Mysql::start().await;
    db.run(SCHEMA).await;
    db
}

/// No deadline in these can be met by a busy machine.
fn store(url: &str) -> String {
    format!("store = {{ url = {url:?}, timeout = '20s' }}\n")
}

fn origin(url: &str, more: &str) -> String {
    format!("origins.db = {{ url = {url:?}, wait = '20s', timeout = '20s'{more} }}\n")
}

fn cache(name: &str, fields: &str) -> String {
    format!("caches.{name} = {{ max_lag = '20s', {fields} }}\n")
}

async fn sync(node: &Server) {
    let reply = send(node.request(Method::POST, "/v1/sync")).await;
    assert_eq!(reply.status, 204, "{reply:?}");
}

/// Reads the key until it is served fresh from memory.
async fn warm(node: &Server, place: &str) {
    eventually("the key is warm", async || is_warm(node, place).await).await;
}

async fn is_warm(node: &Server, place: &str) -> bool {
    let reply = node.get(place).await;
    reply.status == 200 && reply.source() == "local"
}

async fn is_healthy(node: &Server) -> bool {
    node.status().await["degraded"] == json!([])
}

async fn metric(node: &Server, name: &str) -> f64 {
    let text = send(node.request(Method::GET, "/metrics")).await.text;
    text.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).unwrap()
}
