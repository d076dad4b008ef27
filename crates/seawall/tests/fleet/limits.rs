//! One budget for several nodes, and a node's limit on calls to the store.

use seawall::{BudgetBuilder, Limits};

use super::*;

async fn budgeted(url: &str, table: &Table, budget: BudgetBuilder) -> (Rows, Budget) {
    let budget = budget.wait(PATIENT).timeout(PATIENT).build().unwrap();
    (start(node(url, table).await.budget(budget.clone())).await, budget)
}

#[tokio::test]
async fn a_budget_is_known_by_its_name_and_handed_back_at_shutdown() {
    let (cluster, table) = (Cluster::start(3).await, Table::with_rows(0..100));
    let named = |name| Budget::builder(name).concurrency(6);
    let (a, ours) = budgeted(&cluster.url(), &table, named("db")).await;
    let (b, theirs) = budgeted(&cluster.url(), &table, named("db")).await;
    let (_c, other) = budgeted(&cluster.url(), &table, named("other")).await;
    let shares = || [&ours, &theirs, &other].map(|budget| budget.stats().share);
    eventually("the budget is split", async || shares() == [3, 3, 6]).await;
    table.set_delay(20);
    for read in join_all((0..100).map(|key| spawn_read([&a, &b][key as usize % 2], key))).await {
        read.unwrap().unwrap();
    }
    assert!(table.peak() <= 6, "{}", table.peak());
    b.shutdown().await;
    assert_eq!(theirs.stats().share, 0);
    eventually("the share comes back", async || ours.stats().share == 6).await;
}

#[tokio::test]
async fn a_budget_stays_shared_until_the_last_of_its_caches_ends() {
    let (redis, table) = (Redis::start().await, Table::with_rows(0..10));
    let (first, budget) = budgeted(&redis.url(), &table, Budget::builder("db")).await;
    let second = start(node(&redis.url(), &table).await.budget(budget.clone())).await;
    first.shutdown().await;
    let (_other, _) = budgeted(&redis.url(), &table, Budget::builder("db").rate(50)).await;
    eventually("it hears of the other node", async || budget.stats().rate == Some(50)).await;
    assert!(read(&second, 1).await.is_some());
    assert!(redis.query::<i64>("PTTL seawall:{db}:budget:1").await > 0);
}

#[tokio::test]
async fn a_restart_with_a_new_rate_holds_at_once() {
    let (redis, table) = (Redis::start().await, Table::with_rows(0..1000));
    let mut keys = 0..1000;
    for rate in [100_000, 20, 100_000] {
        let (cache, budget) =
            budgeted(&redis.url(), &table, Budget::builder("db").rate(rate)).await;
        assert_eq!(budget.stats().rate, Some(rate));
        let started = Instant::now();
        for read in join_all(keys.by_ref().take(30).map(|key| spawn_read(&cache, key))).await {
            read.unwrap().unwrap();
        }
        assert!(f64::from(rate) * (1.0 + started.elapsed().as_secs_f64()) >= 30.0);
        cache.shutdown().await;
    }
}

#[tokio::test]
async fn the_store_limit_lets_no_load_past_a_lease_and_stops_nothing_that_must_finish() {
    let (redis, table) = (Redis::start().await, Table::with_rows(0..1000));
    let limits = Limits::builder().store(1).build().unwrap();
    let [free] = fleet(&redis.url(), &table, |node| node).await;
    let [tight] = fleet(&redis.url(), &table, |node| node.limits(limits.clone())).await;

    // The write's begin takes the one token, and its end and all that follows find none.
    let started = Instant::now();
    read(&free, 1).await;
    tight.put(&1, "v2".into()).await.unwrap();
    shows(&free, 1, "v2").await;
    let (mut answered, queries) = (0, table.queries());
    for key in 100..300 {
        match tight.get(&key).await {
            Ok(_) => answered += 1,
            Err(error) => {
                assert!(error.kind() == ErrorKind::Overloaded && error.retry_after().is_some())
            }
        }
    }
    assert!(answered as u64 <= started.elapsed().as_secs() / 2);
    assert_eq!(table.queries() - queries, answered, "a refused read went on to the origin");
    assert_eq!(limits.stats().refused_by_store as usize, 200 - answered);

    table.set(1, "v3");
    tight.invalidate(&1).await.unwrap();
    shows(&free, 1, "v3").await;
    assert!(tight.stats().contact.in_touch);
}

#[tokio::test]
async fn what_the_store_holds_costs_a_client_no_misses_and_a_spent_client_costs_it_no_calls() {
    let (redis, table) = (Redis::start().await, Table::with_rows(0..100));
    let limits = Limits::builder().client_misses(1).build().unwrap();
    let [warm, cold] = fleet(&redis.url(), &table, |node| node.limits(limits.clone())).await;
    let keys: Vec<_> = (0..100).collect();
    warm.get_many(&keys).await.unwrap();
    cold.client("a").get_many(&keys).await.unwrap();
    let fetches = async || redis.command_counts().await.get("hmget").copied().unwrap_or(0);
    let (before, started) = (fetches().await, Instant::now());
    for key in 1000..1500 {
        let _ = cold.client("a").get(&key).await;
    }
    let calls = fetches().await - before;
    assert!((1..=20 * (1 + started.elapsed().as_secs())).contains(&calls), "{calls}");
}
