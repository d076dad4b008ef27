//! A hot key's copies, counted by the servers themselves.

use seawall::HotKeyOptions;

use super::*;

/// With no local tier, every read reaches the store.
fn bare(builder: Builder) -> Builder {
    builder.local_memory(0)
}

fn table() -> Table {
    let table = Table::default();
    table.set(1, "v1");
    table
}

async fn hot_node(builder: Builder) -> Rows {
    let cache = start(bare(builder)).await;
    cache.declare_hot(&[1]).unwrap();
    cache
}

async fn counts(servers: &[Redis]) -> Vec<(u64, u64)> {
    let count = async |server: &Redis| {
        let calls = server.command_counts().await;
        let of = |name| calls.get(name).copied().unwrap_or(0);
        (of("get"), of("evalsha"))
    };
    join_all(servers.iter().map(count)).await
}

/// Reads key 1, and gives each server's reads of a copy and of the home key.
async fn spread(servers: &[Redis], cache: &Rows, reads: usize) -> Vec<(u64, u64)> {
    let before = counts(servers).await;
    for _ in 0..reads {
        assert_eq!(read(cache, 1).await.unwrap(), "v1");
    }
    let after = counts(servers).await;
    after.iter().zip(before).map(|(now, then)| (now.0 - then.0, now.1 - then.1)).collect()
}

/// The busiest server's part, where 1 is an even share.
fn busiest(spread: &[(u64, u64)], reads: usize) -> f64 {
    let most = spread.iter().map(|(copy, home)| copy + home).max().unwrap();
    most as f64 * spread.len() as f64 / reads as f64
}

async fn copies_on(server: &Redis) -> usize {
    server.query::<Vec<String>>("KEYS *:c:1").await.len()
}

/// Reads until each of the servers holds a copy.
async fn warm(servers: &[Redis], cache: &Rows) {
    eventually("every server has a copy", async || {
        read(cache, 1).await;
        !join_all(servers.iter().map(copies_on)).await.contains(&0)
    })
    .await;
}

async fn all_are_read(servers: &[Redis], cache: &Rows) {
    eventually("every server is read", async || {
        let spread = spread(servers, cache, 2 * servers.len()).await;
        spread.iter().all(|&(copy, home)| copy > 0 && home == 0)
    })
    .await;
}

async fn is_spread_evenly(primaries: usize, replicas: bool) {
    let cluster = Cluster::start_with(primaries, replicas, Redis::options()).await;
    let (servers, table) = (&cluster.servers, table());
    let cache = hot_node(node(&cluster.url(), &table).await).await;
    warm(servers, &cache).await;
    // A Cluster names a replica only once it has heard that the replica has data.
    all_are_read(servers, &cache).await;
    let reads = 100 * servers.len();
    let with = busiest(&spread(servers, &cache, reads).await, reads);
    assert_eq!(cache.stats().hot_keys[0].copies as usize, primaries);

    let off = HotKeyOptions::default().copies(false);
    let plain = hot_node(node(&cluster.url(), &table).await.hot_keys(off)).await;
    let without = busiest(&spread(servers, &plain, 50).await, 50);
    println!(
        "{primaries} primaries, replicas {replicas}: {with:.3} shares, or {without:.3} without"
    );
    assert!(with <= 1.15 && without >= servers.len() as f64);
    assert_eq!(table.queries(), 1);
}

#[tokio::test]
async fn three_primaries_share_the_reads() {
    is_spread_evenly(3, false).await;
}

#[tokio::test]
async fn six_primaries_share_the_reads() {
    is_spread_evenly(6, false).await;
}

#[tokio::test]
async fn three_primaries_and_their_replicas_share_the_reads() {
    is_spread_evenly(3, true).await;
}

#[tokio::test]
async fn six_primaries_and_their_replicas_share_the_reads() {
    is_spread_evenly(6, true).await;
}

#[tokio::test]
async fn copies_follow_a_slot_that_moves_and_avoid_a_shard_that_is_down() {
    let (mut cluster, table) = (Cluster::start(3).await, table());
    let cache = hot_node(node(&cluster.url(), &table).await).await;
    warm(&cluster.servers, &cache).await;
    let (home, feed) = (cluster.find("*:k:1").await.0, cluster.find("*:feed").await.0);
    let from = (0..3).find(|shard| ![home, feed].contains(shard)).unwrap();
    let copy = cluster.servers[from].query::<Vec<String>>("KEYS *:c:1").await.remove(0);
    let slot = cluster.slot(&copy).await;
    cluster.start_move(slot, from, home).await;
    spread(&cluster.servers, &cache, 100).await;
    cluster.finish_move(slot, from, home).await;
    assert_eq!(copies_on(&cluster.servers[from]).await, 0);
    warm(&cluster.servers, &cache).await;

    cluster.servers.remove(from).kill();
    let spread = spread(&cluster.servers, &cache, 300).await;
    assert!(spread.iter().all(|(copy, home)| copy > home), "{spread:?}");
    assert_eq!(table.queries(), 1);
}

#[tokio::test]
async fn a_sentinels_replica_is_read() {
    let (set, table) = (Sentinel::start().await, table());
    let cache = hot_node(node(&set.url(), &table).await).await;
    warm(&set.servers, &cache).await;
    all_are_read(&set.servers, &cache).await;
}

#[tokio::test]
async fn strict_reads_and_a_key_that_the_local_tier_keeps_make_no_copies() {
    let (redis, table) = ([Redis::start().await], table());
    let builder = async || node(&redis[0].url(), &table).await;
    let strict = hot_node(builder().await.consistency(Consistency::Strict)).await;
    let keeping = start(builder().await).await;
    keeping.declare_hot(&[1]).unwrap();
    for cache in [strict, keeping] {
        assert_eq!(spread(&redis, &cache, 20).await[0].0, 0);
        assert_eq!(cache.stats().hot_keys[0].copies, 0);
    }
    assert_eq!(copies_on(&redis[0]).await, 0);
}

#[tokio::test]
async fn copies_expire_and_are_made_again_with_no_query() {
    let (redis, table) = ([Redis::start().await], table());
    let cache = hot_node(node(&redis[0].url(), &table).await.max_lag(Duration::from_secs(3))).await;
    warm(&redis, &cache).await;
    eventually("the copy expires", async || copies_on(&redis[0]).await == 0).await;
    warm(&redis, &cache).await;
    let copy = redis[0].query::<Vec<String>>("KEYS *:c:1").await.remove(0);
    redis[0].query_words::<()>(&["SET", &copy, "not a copy", "PX", "60000"]).await;
    spread(&redis, &cache, 5).await;
    assert_eq!(table.queries(), 1);
}

/// Copies last for 20 s here, so it is not their expiry that keeps the old value away.
#[tokio::test]
async fn no_copy_gives_the_old_value_after_a_write_from_a_node_that_never_saw_it_hot() {
    let (cluster, table) = (Cluster::start(3).await, table());
    let [a, b, c] = fleet(&cluster.url(), &table, bare).await;
    let heat = async |keys: &[u64]| {
        for cache in [&a, &b] {
            cache.declare_hot(keys).unwrap();
        }
    };
    // Under `safe`, an absent key is answered only after a catch-up.
    let all_read = async |value: Option<&str>| {
        for cache in [&a, &b] {
            assert_eq!(read(cache, 404).await, None);
            for _ in 0..40 {
                assert_eq!(read(cache, 1).await.as_deref(), value);
            }
        }
    };
    heat(&[1]).await;
    warm(&cluster.servers, &a).await;
    all_read(Some("v1")).await;
    c.put(&1, "v2".into()).await.unwrap();
    all_read(Some("v2")).await;
    c.delete(&1).await.unwrap();
    all_read(None).await;

    heat(&[]).await;
    c.put(&1, "v3".into()).await.unwrap();
    all_read(Some("v3")).await;
    heat(&[1]).await;
    all_read(Some("v3")).await;
    table.set(1, "v4");
    c.invalidate(&1).await.unwrap();
    all_read(Some("v4")).await;
    table.set(1, "v5");
    c.clear().await.unwrap();
    all_read(Some("v5")).await;
    assert!(c.stats().hot_keys.is_empty());
    assert!(counts(&cluster.servers).await.iter().all(|(copy, _)| *copy > 50));

    for round in 0..20 {
        let value = format!("own {round}");
        a.put(&1, value.clone()).await.unwrap();
        for _ in 0..10 {
            assert_eq!(read(&a, 1).await.unwrap(), value);
        }
    }
}
