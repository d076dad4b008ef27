//! The three nodes: their config, their upgrade, and which of them cannot be expected to answer.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::process::Command;

use futures_util::future::join_all;
use reqwest::Method;
use seawall_testkit::{Cluster, Postgres, pause};

use super::support::{Scratch, Server, seawall, send};
use super::traffic::{CACHES, KEYS, Kind};
use super::{CONCURRENCY, losses};

pub(crate) struct Fleet {
    pub(crate) nodes: RefCell<Vec<Server>>,
    /// The addresses of the nodes that are dead, frozen or stopping.
    pub(crate) down: RefCell<HashSet<String>>,
    /// Every node runs this build, and has the caches that the last release cannot serve.
    pub(crate) is_upgraded: Cell<bool>,
    file: Scratch,
    /// What the last release understands, and the rest.
    config: [String; 2],
}

impl Fleet {
    /// Starts nodes of the last release.
    pub(crate) async fn start(db: &Postgres, cluster: &Cluster) -> Self {
        let (store, url) = (cluster.url(), db.url());
        let mut old = format!(
            "[store]\nurl = '{store}'\nnodes = 3
             [origins.db]\nurl = '{url}?application_name=node'\nconcurrency = {CONCURRENCY}\n"
        );
        let mut new = format!("[origins.followed]\nurl = '{url}'\nfollow = true\n");
        for cache in &CACHES {
            let (name, own) = (cache.name, cache.config);
            db.run(&format!(
                "CREATE TABLE {name} (id int PRIMARY KEY, version int8);
                 INSERT INTO {name} SELECT generate_series(0, {KEYS} - 1, 2), 0"
            ))
            .await;
            match cache.kind {
                Kind::Table => {
                    old += &format!(
                        "[caches.{name}]\norigin = 'db'\ntable = '{name}'\nwritable = true\nttl = 'TTL'\n\
                         filter.trust = true\n{own}\n"
                    );
                }
                Kind::Dependent | Kind::Computed => {
                    new += &format!("[caches.{name}]\nttl = 'TTL'\n{own}\n")
                }
            }
        }
        db.run("CREATE TABLE pages (id int PRIMARY KEY, part int); INSERT INTO pages SELECT id, id FROM joined").await;
        old += &losses::create_cache(db).await;
        let (nodes, down, is_upgraded) = Default::default();
        let fleet = Self { nodes, down, is_upgraded, file: Scratch::with(""), config: [old, new] };
        fleet.write_config(false);
        let released =
            std::env::var_os("SEAWALL_RELEASED").expect("scripts/soak names the last release");
        let nodes = join_all((0..3).map(|_| fleet.start_as(Command::new(&released)))).await;
        Self { nodes: nodes.into(), ..fleet }
    }

    /// Stops each node in turn and starts this build in its place, and then adds the newer caches.
    pub(crate) async fn upgrade(&self) {
        for index in 0..3 {
            pause(5000).await;
            let old = self.nodes.borrow_mut().remove(0);
            self.down.borrow_mut().insert(old.url.clone());
            let stop =
                move |mut old: Server| assert!(old.process.terminate().success(), "node {index}");
            tokio::task::spawn_blocking(move || stop(old)).await.unwrap();
            let new = self.start_node().await;
            self.nodes.borrow_mut().push(new);
        }
        self.reload().await;
        self.is_upgraded.set(true);
    }

    /// Gives most caches another TTL, on one node after another.
    pub(crate) async fn reload(&self) {
        self.write_config(true);
        for index in 0..3 {
            let request = self.nodes.borrow()[index].request(Method::POST, "/v1/reload");
            let reply = send(request).await;
            assert_eq!(reply.status, 200, "{reply:?}");
            pause(300).await;
        }
    }

    pub(crate) async fn start_node(&self) -> Server {
        self.start_as(seawall(&[])).await
    }

    pub(crate) fn any_node(&self) -> String {
        fastrand::choice(self.nodes.borrow().iter()).unwrap().url.clone()
    }

    async fn start_as(&self, mut command: Command) -> Server {
        command.args(["serve", "--config", &self.file.path()]);
        let node = Server::start(command).await;
        self.down.borrow_mut().remove(&node.url);
        node
    }

    fn write_config(&self, is_new: bool) {
        let ttl = format!("{}ms", fastrand::u32(20_000..30_000));
        let config = self.config[..=usize::from(is_new)].concat().replace("TTL", &ttl);
        std::fs::write(self.file.path(), config).unwrap();
    }
}
