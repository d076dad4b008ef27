//! What one node, and three on Redis, spare an origin. Settings are the defaults, with a trusted
//! filter.
#![allow(clippy::unwrap_used)]

#[path = "../tests/server/rig.rs"]
mod rig;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/server/service.rs"]
mod service;
#[path = "../tests/support/mod.rs"]
mod support;

use std::time::Duration;

use rig::Rig;
use support::Reply;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    for nodes in [1, 3] {
        println!("{nodes} node(s)");
        let mut rig = Rig::start(nodes, "", "").await;
        println!("  300 readers of a cold key: {} queries", rig.stampede(300, 0, 200).await.0);
        let (_, time) = rig.stampede(200, 5, 20).await;
        println!("  200 readers of a 20 ms origin: all answered in {time:.0?}");
        let (queries, replies) = Rig::start(nodes, "", "ttl = '1s'").await.expiry().await;
        println!("  600 reads over 6 s: {queries} queries, slowest {:.0?}", slowest(&replies));
        println!("  a write overtakes a load: {} old values of 150", rig.race().await);
        let (queries, commands, time) = rig.flood(1_000_000..2_000_000).await;
        println!("  1,000,000 absent keys: {queries} queries, {commands} commands, {time:.1?}");
        println!("  10,000 new rows: {} absent", rig.creations(10_000..20_000).await);
        if nodes > 1 {
            let replies = rig.freeze().await;
            let failed = replies.iter().filter(|(reply, _)| reply.status >= 500).count();
            println!("  Redis frozen: {failed} of 500 failed, slowest {:.0?}", slowest(&replies));
            let (queries, time) = rig.kill_the_loader().await;
            println!("  the loader is killed: {queries} queries, all answered in {time:.0?}");
        }
    }
}

fn slowest(replies: &[(Reply, Duration)]) -> Duration {
    replies.iter().map(|(_, time)| *time).max().unwrap()
}
