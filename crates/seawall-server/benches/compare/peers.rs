//! The servers that are compared, each holding the same rows.

use std::fs;
use std::process::{Command, Stdio};

use seawall_testkit::{Process, eventually, free_port};
use serde_json::json;
use tempfile::TempDir;
use tokio::net::TcpStream;

use super::load::{FIRST_KEY, VALUE_BYTES};
use super::support::{Scratch, Server};

pub(crate) struct Peer {
    pub(crate) process: Process,
    pub(crate) port: u16,
    _folder: TempDir,
}

pub(crate) struct Seawall {
    pub(crate) server: Server,
    pub(crate) http: u16,
    pub(crate) resp: u16,
}

/// The zeros that bring a row's JSON to its length.
const PADDING: usize = VALUE_BYTES - r#"{"id":10000000,"v":""}"#.len();

pub(crate) fn table(keys: u64) -> Scratch {
    Scratch::sqlite(&format!(
        "CREATE TABLE items (id INTEGER PRIMARY KEY, v TEXT AS (printf('%0{PADDING}d', 0)));
         WITH RECURSIVE n(id) AS (SELECT {FIRST_KEY} UNION ALL SELECT id + 1 FROM n LIMIT {keys})
         INSERT INTO items SELECT id FROM n"
    ))
}

impl Seawall {
    /// Reads every key once.
    pub(crate) async fn fill(&self, keys: u64) {
        for first in (FIRST_KEY..FIRST_KEY + keys).step_by(500) {
            let batch = json!({ "keys": Vec::from_iter(first..first + 500) });
            assert_eq!(self.server.post("items/get", batch).await.status, 200);
        }
    }

    /// `more` is config that follows the cache's own.
    pub(crate) async fn start(table: &Scratch, more: &str) -> Self {
        let server = Server::with_config(&format!(
            "server.resp = '127.0.0.1:0'\norigins.db.url = '{}'\n\
             [caches.items]\ntable = 'items'\nttl = '1h'\n{more}",
            table.path()
        ))
        .await;
        server.filter("items").await;
        let port = |scheme: &str| {
            let log = server.log();
            let rest = log.rsplit_once(&format!("{scheme}://127.0.0.1:")).unwrap().1;
            rest.lines().next().unwrap().parse().unwrap()
        };
        Self { http: port("on http"), resp: port("at redis"), server }
    }
}

/// `program` is Redis's server or Valkey's.
pub(crate) async fn redis(program: &str, keys: u64) -> Peer {
    let (folder, port) = (TempDir::new().unwrap(), free_port());
    let mut command = Command::new(program);
    command.args(["--bind", "127.0.0.1", "--save", "", "--port", &port.to_string()]);
    let peer = start(command, port, folder).await;
    let mut fill = redis::pipe();
    for id in FIRST_KEY..FIRST_KEY + keys {
        fill.set(format!("items:{id}"), format!(r#"{{"id":{id},"v":"{:0PADDING$}"}}"#, 0));
    }
    let client = redis::Client::open(format!("redis://127.0.0.1:{port}")).unwrap();
    fill.exec(&mut client.get_connection().unwrap()).unwrap();
    peer
}

/// One process, which caches what the server at `upstream` says.
pub(crate) async fn nginx(upstream: u16) -> Peer {
    let (folder, port) = (TempDir::new().unwrap(), free_port());
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let temporary = temporary.map(|kind| format!("{kind}_temp_path .;")).concat();
    let config = format!(
        "daemon off; master_process off; pid pid; worker_rlimit_nofile 20000; events {{}}
         http {{
             {temporary} access_log off; keepalive_requests 1000000000; keepalive_timeout 1h;
             open_file_cache max=20000 inactive=1h; open_file_cache_valid 1h;
             proxy_cache_path cache keys_zone=rows:16m inactive=1h;
             server {{
                 listen 127.0.0.1:{port};
                 location / {{
                     proxy_pass http://127.0.0.1:{upstream};
                     proxy_cache rows; proxy_cache_valid 1h;
                 }}
             }}
         }}"
    );
    fs::write(folder.path().join("nginx.conf"), config).unwrap();
    let mut command = Command::new("nginx");
    command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder.path());
    start(command, port, folder).await
}

async fn start(mut command: Command, port: u16, folder: TempDir) -> Peer {
    let process = Process::spawn(command.current_dir(&folder).stdout(Stdio::null()));
    eventually("it listens", async || TcpStream::connect(("127.0.0.1", port)).await.is_ok()).await;
    Peer { process, port, _folder: folder }
}
