//! The server beside Valkey, Redis and nginx, its cost to Redis, and its size. `scripts/compare` installs them and runs this.
//!
//! An argument names one part: `peers`, `store`, `idle`, `budget`, `memory` or `scale`.
#![allow(clippy::unwrap_used)]

mod load;
mod peers;
mod store;
#[path = "../../tests/support/mod.rs"]
mod support;

use load::{FIRST_KEY, HTTP, Load, MGET_OF_50, RESP, VALUE_BYTES};
use peers::Seawall;
use seawall_testkit::{Process, pause};

const TURNS: usize = 7;
const MIB: u64 = 1 << 20;
const USUAL: Load =
    Load { request: RESP, heading: "", keys: 100_000, connections: 50, pipeline: 1 };

#[tokio::main(flavor = "current_thread")]
async fn main() {
    rlimit::increase_nofile_limit(30_000).unwrap();
    let part = std::env::args().skip(1).find(|arg| !arg.starts_with('-'));
    let wanted = |name: &str| part.as_ref().is_none_or(|part| part == name);
    if wanted("peers") {
        beside_peers().await;
    }
    if wanted("store") {
        store::reads().await;
    }
    if wanted("idle") {
        store::idle_caches().await;
    }
    if wanted("budget") {
        store::budget().await;
    }
    if wanted("memory") {
        bounded_memory().await;
        connection_memory().await;
    }
    if wanted("scale") {
        println!("\n| Keys | Connections | Bytes an entry, beyond key and value | RESP | HTTP |");
        println!("|--:|--:|--:|--:|--:|");
        at_scale(1_000_000, 1000).await;
        at_scale(10_000_000, 10_000).await;
    }
}

/// Has the servers take turns, and gives each one's medians.
async fn medians<const N: usize>(load: Load, servers: [(&Process, u16); N]) -> [[f64; 2]; N] {
    let (mut streams, mut turns) = (Vec::new(), [(); N].map(|()| Vec::new()));
    for (_, port) in servers {
        streams.push(load.connect(port).await);
    }
    for index in (0..N).cycle().take(N * TURNS) {
        turns[index].push(load.turn(servers[index].0, &mut streams[index]).await);
    }
    turns.map(|mut turns| {
        [0, 1].map(|figure| {
            turns.sort_by(|a, b| a[figure].total_cmp(&b[figure]));
            turns[TURNS / 2][figure]
        })
    })
}

fn cell([cost, tail]: [f64; 2]) -> String {
    format!("{cost:.2} ({:.1} ms)", tail / 1000.0)
}

async fn beside_peers() {
    let table = peers::table(USUAL.keys);
    let ours = Seawall::start(&table, "").await;
    ours.fill(USUAL.keys).await;
    let valkey = peers::redis("valkey-server", USUAL.keys).await;
    let redis = peers::redis("redis-server", USUAL.keys).await;
    let process = &ours.server.process;
    println!(
        "\n| Server CPU for a key in µs (99th percentile of a round trip) | Seawall | Valkey | Ratio | Redis | Ratio |"
    );
    println!("|---|--:|--:|--:|--:|--:|");
    let [heading, request] = MGET_OF_50;
    for (work, load) in [
        ("`GET`, 32 in a pipeline", Load { pipeline: 32, ..USUAL }),
        ("`MGET` of 50", Load { heading, request, pipeline: 50, ..USUAL }),
        ("`GET` with no pipeline", USUAL),
    ] {
        let servers =
            [(process, ours.resp), (&valkey.process, valkey.port), (&redis.process, redis.port)];
        let [own, peers @ ..] = medians(load, servers).await;
        let peers = peers.map(|peer| format!("{} | {:.2}", cell(peer), own[0] / peer[0]));
        println!("| {work} | {} | {} |", cell(own), peers.join(" | "));
    }

    // nginx keeps a file open for each key.
    let (nginx, http) =
        (peers::nginx(ours.http).await, Load { request: HTTP, keys: 10_000, ..USUAL });
    http.warm(&mut http.connect(nginx.port).await[0]).await;
    let [own, peer] = medians(http, [(process, ours.http), (&nginx.process, nginx.port)]).await;
    println!(
        "\nAn HTTP hit takes {}, and nginx's {}: a ratio of {:.2}.",
        cell(own),
        cell(peer),
        own[0] / peer[0]
    );
    let loaded = &ours.server.status().await["caches"]["items"]["loaded"];
    assert_eq!(loaded, USUAL.keys, "every measured read was a hit");
}

async fn bounded_memory() {
    let table = peers::table(2_000_000);
    for limit in [64, 256] {
        let ours = Seawall::start(&table, &format!("local_memory = '{limit}MiB'")).await;
        let idle = ours.server.process.memory() / MIB;
        ours.fill(2_000_000).await;
        let filter = ours.server.filter("items").await["bytes"].as_u64().unwrap() / MIB;
        println!(
            "\nAfter 2,000,000 rows through a local tier of {limit} MiB, the process has {} MiB. \
             Before, it had {idle} MiB, with a filter of {filter} MiB.",
            ours.server.process.memory() / MIB
        );
    }
}

async fn at_scale(keys: u64, connections: usize) {
    let table = peers::table(keys);
    let ours = Seawall::start(&table, "local_memory = '6GiB'").await;
    let process = &ours.server.process;
    let empty = process.memory();
    ours.fill(keys).await;
    let beyond =
        (process.memory() - empty) / keys - (VALUE_BYTES + FIRST_KEY.to_string().len()) as u64;
    let mut cells = Vec::new();
    for (request, port) in [(RESP, ours.resp), (HTTP, ours.http)] {
        let load = Load { request, keys, connections, ..USUAL };
        cells.push(cell(medians(load, [(process, port)]).await[0]));
        pause(2000).await;
    }
    println!("| {keys} | {connections} | {beyond} | {} |", cells.join(" | "));
}

/// On a new server for each protocol, so that neither reuses what the other has freed.
async fn connection_memory() {
    let table = peers::table(USUAL.keys);
    for (name, request) in [("RESP", RESP), ("HTTP", HTTP)] {
        let ours = Seawall::start(&table, "").await;
        ours.fill(USUAL.keys).await;
        let (process, load) =
            (&ours.server.process, Load { request, connections: 10_000, ..USUAL });
        let before = process.memory();
        let mut open = load.connect(if name == "RESP" { ours.resp } else { ours.http }).await;
        load.turn(process, &mut open).await;
        let each = (process.memory() - before) / load.connections as u64;
        println!("\nEach of 10,000 {name} connections takes {} KiB.", each / 1024);
    }
}
