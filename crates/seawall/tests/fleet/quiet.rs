//! Caches whose feeds have not moved for a while, and which share their upkeep.

use seawall_testkit::{Managed, Service};

use super::*;

/// A feed is quiet after ten times this.
const MAX_LAG: Duration = Duration::from_millis(400);

const CACHES: u64 = 12;

/// One node's caches, on one connection to the store.
async fn caches(url: String, table: &Table) -> Vec<Rows> {
    let store = Store::builder(url).timeout(PATIENT).connect().await.unwrap();
    let budget = Budget::builder("db").build().unwrap();
    let cache = async |number| {
        let cache = Cache::builder(format!("rows{number}"), table.clone()).store(store.clone());
        let cache = cache.filter(FilterOptions::default().enabled(false)).budget(budget.clone());
        start(cache.lease(PATIENT).max_lag(MAX_LAG)).await
    };
    join_all((0..CACHES).map(cache)).await
}

async fn clients(redis: &Redis, which: &str) -> u64 {
    redis.query::<redis::InfoDict>("INFO clients").await.get(which).unwrap()
}

/// Waits until each of so many nodes has one connection for its calls and one for its wait.
async fn are_quiet(redis: &Redis, nodes: u64) {
    eventually("they share one wait", async || {
        clients(redis, "connected_clients").await <= 2 * nodes + 1
    })
    .await;
}

#[tokio::test]
async fn quiet_caches_share_one_wait_and_their_reads_and_still_hear_each_write() {
    let (redis, table) = (Redis::start().await, Table::with_rows([1]));
    let (a, b) = tokio::join!(caches(redis.url(), &table), caches(redis.url(), &table));
    join_all(a.iter().chain(&b).map(|cache| read(cache, 1))).await;
    are_quiet(&redis, 2).await;

    eventually("no feed is read by itself", async || {
        let before = redis.command_counts().await;
        pause(500).await;
        let after = redis.command_counts().await;
        after["xrange"] == before["xrange"] && after["xread"] > before["xread"]
    })
    .await;

    a[3].put(&1, "v2".into()).await.unwrap();
    shows(&b[3], 1, "v2").await;
    a[4].clear().await.unwrap();
    shows(&b[4], 1, "v2").await;
    assert_eq!(read(&b[5], 1).await.unwrap(), "v1", "the other caches keep their values");
    are_quiet(&redis, 2).await;
    redis.run("FLUSHALL").await;
    shows(&b[5], 1, "v2").await;
}

#[tokio::test]
async fn quiet_nodes_stay_on_the_roll_and_keep_their_entries_through_a_restart() {
    let mut redis = Redis::options().config("appendonly yes").start().await;
    let table = Table::with_rows([1]);
    let (a, b) = tokio::join!(caches(redis.url(), &table), caches(redis.url(), &table));
    join_all(a.iter().map(|cache| read(cache, 1))).await;
    are_quiet(&redis, 2).await;
    let roll = async || redis.query::<Vec<String>>("HGETALL seawall:rows0:{rows0}:meta").await;
    let ends = |roll: Vec<String>| -> Vec<u64> {
        let members = roll.iter().filter_map(|it| it.strip_prefix("present ")?.split(' ').next());
        members.map(|it| it.parse().unwrap()).collect()
    };
    // A node that rests asks to be kept for that much longer than the usual 4.8 seconds.
    eventually("both nodes rest", async || {
        let (ends, now) = (ends(roll().await), redis.query::<(u64, u64)>("TIME").await.0 * 1000);
        ends.len() == 2 && ends.iter().all(|ends| *ends > now + 6000)
    })
    .await;

    redis.stop();
    redis.restart().await;
    for cache in &b {
        let is_back = async || cache.explain(&1).await.is_ok_and(|it| it.store_error.is_none());
        eventually("the shard is in use", is_back).await;
        assert_eq!(cache.lookup(&1).await.unwrap().source(), Source::Store);
    }
    assert_eq!(table.queries() as u64, CACHES);
}

#[tokio::test]
async fn feeds_stay_apart_where_a_proxy_will_not_take_them_together() {
    let (redis, table) = (Redis::start().await, Table::with_rows([1]));
    let proxy = Managed::start(Service::Enterprise, redis.port).await;
    let (a, b) = tokio::join!(caches(proxy.url(), &table), caches(proxy.url(), &table));
    read(&b[0], 1).await;
    eventually("it refuses", async || !proxy.refusals().is_empty()).await;
    eventually("each waits alone", async || clients(&redis, "blocked_clients").await == 2 * CACHES)
        .await;
    a[0].put(&1, "v2".into()).await.unwrap();
    shows(&b[0], 1, "v2").await;
    assert!(b.iter().all(|cache| cache.stats().losses.values().all(|times| *times == 0)));
}

#[tokio::test]
async fn a_resting_keeper_keeps_its_lease_and_wakes_for_a_write() {
    let (redis, table) = (Redis::start().await, Table::with_rows([1]));
    let [a, b] = fleet(&redis.url(), &table, trusting).await;
    let field =
        async |name| redis.query::<u64>(&format!("HGET seawall:rows:{{rows}}:filter {name}")).await;
    pause(10_000).await;
    eventually("the keeper rests", async || {
        field("until").await > redis.query::<(u64, u64)>("TIME").await.0 * 1000 + 6000
    })
    .await;
    let revision = field("revision").await;
    a.put(&2, "v1".into()).await.unwrap();
    assert_eq!(read(&b, 2).await.unwrap(), "v1");
    eventually("the stored filter takes the key", async || field("revision").await != revision)
        .await;
    assert_eq!([a, b].iter().filter(|it| it.stats().filter.keeper).count(), 1);
}
