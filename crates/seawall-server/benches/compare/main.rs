//! The server beside Redis and nginx, and at scale. `scripts/compare` installs them and runs this.
//!
//! An argument names one part: `peers`, `store`, `memory` or `scale`.
#![allow(clippy::unwrap_used)]

mod load;
mod peers;
#[path = "../../tests/support/mod.rs"]
mod support;

use load::{FIRST_KEY, HTTP, Load, RESP, VALUE_BYTES};
use peers::Seawall;
use seawall_testkit::{Process, Redis, pause};
use serde_json::json;

const TURNS: usize = 7;
const MIB: u64 = 1 << 20;
const USUAL: Load = Load { request: RESP, keys: 10_000, connections: 50, pipeline: 1 };

#[tokio::main(flavor = "current_thread")]
async fn main() {
    rlimit::increase_nofile_limit(30_000).unwrap();
    let part = std::env::args().skip(1).find(|arg| !arg.starts_with('-'));
    let wanted = |name: &str| part.as_ref().is_none_or(|part| part == name);
    if wanted("peers") {
        beside_peers().await;
    }
    if wanted("store") {
        from_the_store().await;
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
    let (redis, nginx) = (peers::redis(USUAL.keys).await, peers::nginx(ours.http).await);
    let http = Load { request: HTTP, ..USUAL };
    http.warm(&mut http.connect(nginx.port).await[0]).await;
    println!(
        "\n| Server CPU for a read in µs (99th percentile of a round trip) | Seawall | Peer | Ratio |"
    );
    println!("|---|--:|--:|--:|");
    for (work, load, port, peer) in [
        ("RESP, pipeline 32, beside Redis", Load { pipeline: 32, ..USUAL }, ours.resp, &redis),
        ("RESP, pipeline 1, beside Redis", USUAL, ours.resp, &redis),
        ("HTTP, beside nginx", http, ours.http, &nginx),
    ] {
        let [a, b] =
            medians(load, [(&ours.server.process, port), (&peer.process, peer.port)]).await;
        println!("| {work} | {} | {} | {:.2} |", cell(a), cell(b), a[0] / b[0]);
    }
    let queries = &ours.server.status().await["caches"]["items"]["queries"];
    assert_eq!(queries, USUAL.keys, "every measured read was a hit");
}

async fn from_the_store() {
    let (table, redis) = (peers::table(USUAL.keys), Redis::start().await);
    let store = format!("[store]\nurl = '{}'", redis.url());
    let (first, second) =
        (Seawall::start(&table, &store).await, Seawall::start(&table, &store).await);
    fill(&first, USUAL.keys).await;
    let reads = async || {
        let info: String = redis.query("INFO stats").await;
        let count = info.lines().find_map(|line| line.strip_prefix("total_reads_processed:"));
        count.unwrap().parse::<u64>().unwrap()
    };
    let before = reads().await;
    for key in FIRST_KEY..FIRST_KEY + USUAL.keys {
        assert_eq!(second.server.get(&format!("items/{key}")).await.source(), "store");
    }
    let trips = reads().await - before;
    println!(
        "\n{} misses served from Redis took {trips} round trips, with both nodes' upkeep.",
        USUAL.keys
    );
}

async fn fill(ours: &Seawall, keys: u64) {
    for first in (FIRST_KEY..FIRST_KEY + keys).step_by(500) {
        let batch = json!({ "keys": Vec::from_iter(first..first + 500) });
        assert_eq!(ours.server.post("items/get", batch).await.status, 200);
    }
}

async fn bounded_memory() {
    let table = peers::table(2_000_000);
    for limit in [64, 256] {
        let ours = Seawall::start(&table, &format!("local_memory = '{limit}MiB'")).await;
        let idle = ours.server.process.memory() / MIB;
        fill(&ours, 2_000_000).await;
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
    fill(&ours, keys).await;
    let beyond =
        (process.memory() - empty) / keys - (VALUE_BYTES + FIRST_KEY.to_string().len()) as u64;
    let mut cells = Vec::new();
    for (request, port) in [(RESP, ours.resp), (HTTP, ours.http)] {
        let load = Load { request, keys, connections, pipeline: 1 };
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
        fill(&ours, USUAL.keys).await;
        let (process, load) =
            (&ours.server.process, Load { request, connections: 10_000, ..USUAL });
        let before = process.memory();
        let mut open = load.connect(if name == "RESP" { ours.resp } else { ours.http }).await;
        load.turn(process, &mut open).await;
        let each = (process.memory() - before) / load.connections as u64;
        println!("\nEach of 10,000 {name} connections takes {} KiB.", each / 1024);
    }
}
