//! The stored filter: sharing it, building it together, growing and counting.

use std::ops::Range;

use seawall::{FilterKind, Written};
use tokio::sync::oneshot;

use super::*;

/// Keys that no test writes.
const ABSENT: u64 = 1 << 40;

/// With no verification, so that nothing hides a wrong rejection.
pub(super) fn options() -> FilterOptions {
    FilterOptions::default().trust(true).verify_rate(0.0)
}

/// Two nodes with a mirror, of which the first is the keeper, and then one with none.
pub(super) async fn trio(
    options: FilterOptions,
    mut node: impl AsyncFnMut() -> Builder,
) -> [Rows; 3] {
    let keeper = start(node().await.filter(options.clone())).await;
    let [mirror, remote] = [true, false].map(|mirror| options.clone().mirror(mirror));
    let (mirror, remote) = (node().await.filter(mirror), node().await.filter(remote));
    let (mirror, remote) = tokio::join!(start(mirror), start(remote));
    [keeper, mirror, remote]
}

/// How many of the keys the node's gate lets through.
async fn passing(node: &Rows, keys: Range<u64>) -> u64 {
    let mut passed = 0;
    for batch in Vec::from_iter(keys).chunks(5000) {
        passed += node.may_exist(batch).await.unwrap().iter().filter(|it| **it).count() as u64;
    }
    passed
}

pub(super) async fn assert_all_pass(nodes: &[Rows], rows: Range<u64>) {
    for (number, node) in nodes.iter().enumerate() {
        let passed = passing(node, rows.clone()).await;
        assert_eq!(passed, rows.end - rows.start, "node {number} rejects a row");
        assert!(read(node, rows.end - 1).await.is_some(), "node {number} calls a row absent");
    }
}

/// Waits until every gate rejects absent keys. Neither meanwhile nor then may one reject a row.
pub(super) async fn gates_shut(nodes: &[Rows], rows: Range<u64>) {
    eventually("every gate rejects", async || {
        let passed = join_all(nodes.iter().map(|node| passing(node, ABSENT..ABSENT + 200))).await;
        assert_all_pass(nodes, rows.clone()).await;
        passed.iter().all(|passed| *passed < 3)
    })
    .await;
}

/// Tries until the write is acknowledged.
pub(super) async fn insert(node: &Rows, key: u64) {
    eventually("it writes", async || node.put(&key, "new".into()).await.is_ok()).await;
}

pub(super) async fn splits(server: &Redis) -> Vec<String> {
    server.query("KEYS *:f:*").await
}

#[tokio::test]
async fn a_partial_filter_never_goes_live_and_is_cleared_away() {
    let (redis, table) = (Redis::start().await, Table::with_rows(0..1200));
    let in_groups = options().capacity(1_000_000).mirror(false).build_memory(1 << 20);
    let (relay, mut first_scan) = (Relay::start(redis.port).await, table.hold_scan());
    let doomed = node(&relay.url(), &table).await.filter(in_groups.clone());
    let _doomed = doomed.build().await.unwrap();
    first_scan.reached().await;
    let mut second_scan = table.hold_scan();
    drop(first_scan);
    second_scan.reached().await;
    let partial = splits(&redis).await;
    assert_eq!(partial.len(), 1);

    relay.cut();
    table.set_scan_breaks(true);
    let heir = [node(&redis.url(), &table).await.filter(in_groups).build().await.unwrap()];
    eventually("its own scan breaks", async || heir[0].stats().filter.error.is_some()).await;
    assert_eq!(heir[0].stats().filter.state, FilterState::Building);
    assert_all_pass(&heir, 0..1200).await;

    table.set_scan_breaks(false);
    let before = table.scans();
    gates_shut(&heir, 0..1200).await;
    assert_eq!((heir[0].stats().filter.splits, table.scans() - before), (3, 3));
    eventually("the draft is gone", async || !splits(&redis).await.contains(&partial[0])).await;
}

#[tokio::test]
async fn two_nodes_ask_for_a_rebuild_while_one_inserts() {
    let (redis, table) = (Redis::start().await, Table::with_rows((0..100).chain([999])));
    let budget = || Budget::builder("rows").timeout(PATIENT).wait(PATIENT).build().unwrap();
    let nodes = trio(options(), async || node(&redis.url(), &table).await.budget(budget())).await;
    let ([a, b, _], old) = (&nodes, splits(&redis).await);
    a.delete(&999).await.unwrap();

    // This row commits after the scan, and nothing names it again: its writer never hears back.
    let ((begun, has_begun), (commit, may_commit)) = (oneshot::channel(), oneshot::channel());
    let held = b.write_with(&100, async {
        begun.send(()).unwrap();
        may_commit.await.unwrap();
        table.set(100, "late");
        Err::<Written<String>, _>("the connection broke".into())
    });
    let rebuild = async {
        has_begun.await.unwrap();
        let mut scan = table.hold_scan();
        a.rebuild_filter();
        scan.reached().await;
        b.rebuild_filter();
        for key in 101..120 {
            b.put(&key, "new".into()).await.unwrap();
        }
        drop(scan);
        for node in &nodes {
            eventually("it has forgotten", async || passing(node, 999..1000).await == 0).await;
            assert_all_pass(std::slice::from_ref(node), 0..120).await;
        }
        commit.send(()).unwrap();
    };
    assert!(tokio::join!(held, rebuild).0.is_err());
    eventually("one generation is left", async || {
        let left = splits(&redis).await;
        left.len() == 1 && left != old
    })
    .await;
    gates_shut(&nodes, 0..120).await;
    assert!(table.scans() <= 3, "{}", table.scans());
    assert!(nodes.iter().all(|node| node.stats().filter.error.is_none()));
}

#[tokio::test]
async fn the_next_keeper_resizes_the_filter_with_the_gate_shut() {
    let (redis, table) = (Redis::start().await, Table::with_rows(0..100));
    let sized = async |keys| node(&redis.url(), &table).await.filter(options().capacity(keys));
    let (old, new) = (start(sized(1000).await).await, start(sized(100_000).await).await);
    assert!(new.stats().filter.bytes < 3000);
    old.shutdown().await;
    eventually("it is resized", async || {
        assert!(new.stats().filter.rejecting);
        new.stats().filter.bytes > 200_000
    })
    .await;
    gates_shut(&[new], 0..100).await;
}

#[tokio::test]
async fn two_nodes_add_twenty_times_the_capacity_within_the_rate() {
    let (redis, table) = (Redis::start().await, Table::default());
    let options = options().capacity(500).fp_rate(0.01);
    let nodes = trio(options.clone(), async || node(&redis.url(), &table).await).await;
    (0..10_000).for_each(|key| table.set(key, "v1"));
    let (low, high) = (Vec::from_iter(0..5000), Vec::from_iter(5000..10_000));
    tokio::try_join!(nodes[0].invalidate_many(&low), nodes[1].invalidate_many(&high)).unwrap();
    eventually("the store's copy grows", async || nodes[2].stats().filter.keys > 9800).await;
    let late = start(node(&redis.url(), &table).await.filter(options)).await;
    for node in nodes.into_iter().chain([late]) {
        // So small a filter strays by a fifth from one seed to the next: see `benches/rates.rs`.
        let (passed, filter) = (passing(&node, ABSENT..ABSENT + 10_000).await, node.stats().filter);
        assert!(passed < 170 && filter.expected_fp_rate < 0.01, "{passed} passed {filter:?}");
        assert_eq!(filter.sub_filters, 5);
        assert_all_pass(&[node], 0..10_000).await;
    }
    assert_eq!(table.scans(), 1);
}

#[tokio::test]
async fn counters_forget_deleted_rows_and_no_others() {
    let (redis, table) = (Redis::start().await, Table::with_rows(0..300));
    // So loose that one wrong removal in five would take the counts of other rows.
    let options = options().kind(FilterKind::Counting).capacity(300).fp_rate(0.4);
    let brief = Duration::from_millis(300);
    let budget = || Budget::builder("rows").timeout(brief).wait(brief).build().unwrap();
    let counting = async || node(&redis.url(), &table).await.budget(budget());
    let nodes = trio(options.clone(), counting).await;
    let delete = async |key: u64| {
        let node = &nodes[key as usize % 3];
        eventually("it deletes", async || node.delete(&key).await.is_ok()).await;
    };
    for turn in 0..300 {
        insert(&nodes[turn % 3], 0).await;
    }
    // Those that never were, then rows twice over.
    for key in (1000..1100).chain(200..300).chain(200..300) {
        delete(key).await;
    }
    // Every append again, as if its reply had been lost.
    let feed = "seawall:rows:{rows}:feed";
    let retry = "for _, event in ipairs(redis.call('XRANGE', KEYS[1], '-', '+')) do
        if event[2][2] == 'tally' then
          redis.call('XADD', KEYS[1], event[1]:match('%d+') .. '-*', unpack(event[2]))
        end
      end
      return redis.call('XLEN', KEYS[1])";
    assert!(redis.query_words::<u64>(&["EVAL", retry, "1", feed]).await > 3200);
    for node in &nodes {
        eventually("it forgets", async || passing(node, 200..300).await < 40).await;
    }
    let keys = |node: usize| nodes[node].stats().filter.keys;
    eventually("the store's copy is current", async || keys(2) == keys(0)).await;
    let late = start(counting().await.filter(options)).await;
    assert!(passing(&late, 200..300).await < 40);
    assert_all_pass(&Vec::from_iter(nodes.into_iter().chain([late])), 0..200).await;
    assert_eq!(table.scans(), 1);
}
