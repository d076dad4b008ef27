//! The faults, one at a time.

use std::collections::BTreeSet;
use std::process::Command;

use seawall_testkit::{Cluster, Redis, eventually, pause};

use super::Fleet;
use super::support::run;

/// Makes a fault and waits until it is mended. Gives its name.
pub(crate) async fn strike(fleet: &Fleet, cluster: &mut Cluster) -> &'static str {
    let mut primaries = find_primaries(cluster).await;
    fastrand::shuffle(&mut primaries);
    let (one, other, span) = (primaries[0], primaries[1], fastrand::u64(300..6000));
    let fault = match fastrand::u8(..9) {
        0 => {
            // The first node is spared, so that its memory can be watched from start to end.
            let index = fastrand::usize(1..3);
            fleet.down.borrow_mut().insert(fleet.nodes.borrow()[index].url.clone());
            fleet.nodes.borrow_mut()[index].process.kill();
            pause(span).await;
            let node = fleet.start_node().await;
            fleet.nodes.borrow_mut()[index] = node;
            "a node is killed"
        }
        1 => {
            let index = fastrand::usize(..3);
            let url = fleet.nodes.borrow()[index].url.clone();
            fleet.down.borrow_mut().insert(url.clone());
            fleet.nodes.borrow()[index].process.freeze();
            pause(span).await;
            fleet.nodes.borrow()[index].process.thaw();
            fleet.down.borrow_mut().remove(&url);
            "a node is frozen"
        }
        2 => {
            cluster.servers[one].kill();
            pause(span).await;
            cluster.servers[one].restart().await;
            "a primary is killed"
        }
        3 => {
            cluster.servers[one].freeze();
            pause(span).await;
            cluster.servers[one].thaw();
            "a primary is frozen"
        }
        4 => {
            cluster.servers[one].run("FLUSHALL").await;
            cluster.servers[other].run("SCRIPT FLUSH").await;
            "a primary is flushed"
        }
        5 => {
            let replica = (0..6).filter(|index| !primaries.contains(index)).collect::<Vec<_>>();
            cluster.servers[fastrand::choice(replica).unwrap()].run("CLUSTER FAILOVER").await;
            "a replica takes over"
        }
        6 => {
            let id =
                async |index: usize| cluster.servers[index].query::<String>("CLUSTER MYID").await;
            let mut reshard = Command::new("redis-cli");
            reshard.args([
                "--cluster",
                "reshard",
                &cluster.servers[one].address(),
                "--cluster-yes",
            ]);
            reshard.args(["--cluster-from", &id(one).await, "--cluster-to", &id(other).await]);
            reshard.args(["--cluster-slots", "200"]);
            let ran = run(reshard).await;
            assert!(ran.ok, "{}{}", ran.out, ran.err);
            "200 slots move"
        }
        7 => {
            fleet.reload().await;
            "every node is reloaded"
        }
        _ => {
            let (holder, feed) = cluster.find_on(primaries, "*:feed").await;
            let (slot, to) = (cluster.slot(&feed).await, if holder == one { other } else { one });
            cluster.start_move(slot, holder, to).await;
            pause(span / 10).await;
            cluster.finish_move(slot, holder, to).await;
            "a feed's slot moves"
        }
    };
    pause(4000).await;
    for server in &cluster.servers {
        eventually("the Cluster is whole", async || {
            let members: String = server.query("CLUSTER NODES").await;
            members.matches("slave").count() == 3
                && !members.contains("fail")
                && server.says("CLUSTER INFO", "cluster_state:ok").await
                && !server.says("INFO replication", "master_link_status:down").await
        })
        .await;
        drop_strays(server).await;
    }
    adopt_lost_slots(cluster).await;
    fault
}

async fn find_primaries(cluster: &Cluster) -> Vec<usize> {
    let mut primaries = Vec::new();
    for (index, server) in cluster.servers.iter().enumerate() {
        if server.says("INFO replication", "role:master").await {
            primaries.push(index);
        }
    }
    primaries
}

/// A failover that follows a move can leave a slot that no primary claims, and Redis does not mend
/// that by itself.
async fn adopt_lost_slots(cluster: &Cluster) {
    let primaries: Vec<_> =
        find_primaries(cluster).await.into_iter().map(|index| &cluster.servers[index]).collect();
    let mut lost = BTreeSet::from_iter(0..16384);
    for primary in &primaries {
        let members: String = primary.query("CLUSTER NODES").await;
        let own = members.lines().find(|it| it.contains("myself")).unwrap();
        for range in own.split(' ').skip(8) {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            (first.parse::<u16>().unwrap()..=last.parse().unwrap())
                .for_each(|it| _ = lost.remove(&it));
        }
    }
    let heir: String = primaries[0].query("CLUSTER MYID").await;
    for slot in &lost {
        for primary in &primaries {
            primary.run(&format!("CLUSTER SETSLOT {slot} NODE {heir}")).await;
        }
    }
    if !lost.is_empty() {
        primaries[0].run("CLUSTER BUMPEPOCH").await;
        println!("{} slots had no primary", lost.len());
        pause(4000).await;
    }
}

/// A server that was once a replica restarts from the snapshot of its last full sync, which may
/// hold keys of slots that have moved since. Redis marks those slots as importing, and no slot
/// could be moved until the marks and the keys are gone.
async fn drop_strays(server: &Redis) {
    let members: String = server.query("CLUSTER NODES").await;
    let marks = members.split_whitespace().filter_map(|it| it.strip_prefix('[')?.split_once("-<-"));
    let slots: Vec<_> = marks.map(|(slot, _)| slot).collect();
    for slot in &slots {
        server.run(&format!("CLUSTER SETSLOT {slot} STABLE")).await;
    }
    if !slots.is_empty() {
        server.run("FLUSHALL").await;
        println!("a primary came back with keys of {} slots that had moved", slots.len());
    }
}
