//! Three nodes, a Cluster with replicas and PostgreSQL, under mixed traffic. The nodes are upgraded from
//! the last release, and then meet one fault after another. It fails on a broken promise, or if a node's
//! memory or file handles grow. It also reports the entries that each kind of fault cost.
//!
//! `scripts/soak` runs it. An argument sets the seconds to run, which are 900 otherwise.
#![allow(clippy::unwrap_used)]

mod chaos;
mod fleet;
mod history;
mod losses;
#[path = "../../tests/support/mod.rs"]
mod support;
mod traffic;

use std::cell::Cell;
use std::time::{Duration, Instant};

use fleet::Fleet;
use futures_util::future::join_all;
use losses::Losses;
use seawall_testkit::{Cluster, Postgres, Redis, eventually, pause};
use traffic::{CACHES, KEYS, Kind, Traffic};

const CONCURRENCY: i64 = 12;
const READERS: usize = 32;
const WRITERS: usize = 8;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let length = std::env::args().find_map(|arg| arg.parse().ok()).unwrap_or(900);
    let (db, mut cluster) =
        (Postgres::start().await, Cluster::start_with(3, true, Redis::options()).await);
    let fleet = Fleet::start(&db, &cluster).await;
    let (sql, started) = (db.connect().await, Instant::now());
    let traffic = Traffic::new(&fleet, &sql);
    let (going, busiest) = (Cell::new(true), Cell::new(0));
    let readers = (0..READERS).map(async |_| {
        while going.get() {
            tokio::join!(traffic.read(), pause(20));
        }
    });
    let writers = (0..WRITERS).map(async |writer| {
        while going.get() {
            tokio::join!(traffic.write(writer, WRITERS), pause(50));
        }
    });
    let invalidator = async {
        while going.get() {
            tokio::join!(traffic.invalidate(losses::CACHE, losses::other_key()), pause(50));
        }
    };
    let watch = async {
        let running = "SELECT count(*) FROM pg_stat_activity
                       WHERE application_name = 'node' AND state <> 'idle'";
        while going.get() {
            busiest.set(busiest.get().max(sql.query_one(running, &[]).await.unwrap().get(0)));
            pause(20).await;
        }
    };
    let faults = async {
        fleet.upgrade().await;
        traffic.report("During the upgrade");
        let (mut losses, mut samples) = (Losses::warm(&fleet, &db).await, Vec::new());
        while started.elapsed() < Duration::from_secs(length) {
            let fault = chaos::strike(&fleet, &mut cluster).await;
            let lost = losses.count(fault).await;
            let first = &fleet.nodes.borrow()[0].process;
            let (memory, handles) = (first.memory(), first.handles());
            println!(
                "{:4.0?} {fault}; {lost} entries lost, {} MiB, {handles} handles",
                started.elapsed(),
                memory >> 20
            );
            traffic.count(fault);
            samples.push([memory, handles]);
        }
        going.set(false);
        (losses, samples)
    };
    let (.., (losses, samples)) =
        tokio::join!(join_all(readers), join_all(writers), invalidator, watch, faults);

    recovered(&fleet, &traffic, &sql).await;
    traffic.report("Under faults");
    losses.print();
    println!("the slowest answer took {:.1?}", traffic.slowest.borrow());
    println!("at most {} queries at once, of {CONCURRENCY}", busiest.get());
    assert!(!traffic.broke_a_promise.get() && busiest.get() <= CONCURRENCY);
    let by_thirds = |column: usize| -> Vec<_> {
        let range = |third: &[[u64; 2]]| {
            let values = third.iter().map(|it| it[column]);
            (values.clone().min().unwrap(), values.max().unwrap())
        };
        samples.chunks(samples.len().div_ceil(3)).map(range).collect()
    };
    let (bytes, handles) = (by_thirds(0), by_thirds(1));
    println!("the first node's least and most in each third: {bytes:?} bytes, {handles:?} handles");
    assert!(bytes[bytes.len() - 1].1 <= bytes[0].1 * 5 / 4, "its memory grew");
    // Clients open more connections to a frozen node, so a leak shows in the least and not the most.
    assert!(handles[handles.len() - 1].0 <= handles[0].0 * 5 / 4, "its handles grew");
}

/// Unaided, every gate rejects again and every node serves every row as SQL has it.
async fn recovered(fleet: &Fleet, traffic: &Traffic<'_>, sql: &tokio_postgres::Client) {
    for node in &fleet.nodes.take() {
        eventually("nothing is degraded", async || {
            let status = node.status().await;
            status["degraded"].as_array().unwrap().is_empty()
                && CACHES.iter().all(|it| {
                    it.kind != Kind::Table
                        || status["caches"][it.name]["filter"]["rejecting"] == true
                })
        })
        .await;
        pause(1000).await;
        for (cache, name) in CACHES.iter().map(|it| it.name).enumerate() {
            let mut rows = vec![None; KEYS];
            for row in sql.query(&format!("SELECT id, version FROM {name}"), &[]).await.unwrap() {
                rows[row.get::<_, i32>(0) as usize] = Some(row.get::<_, i64>(1) as u64);
            }
            let served = traffic.check(cache, &node.url, &Vec::from_iter(0..KEYS)).await;
            assert!(served == Some(rows), "{name} differs from its table");
        }
    }
}
