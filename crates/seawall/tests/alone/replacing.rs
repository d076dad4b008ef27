//! Replacing a running cache, and warming one.

use seawall::{Budget, Fetch, Source};
use seawall_testkit::pause;

use super::*;

#[tokio::test(start_paused = true)]
async fn a_successor_keeps_the_values_the_filter_and_the_counts() {
    let table = Table::with_rows([1, 2]);
    let old = ready(builder(&table)).await;
    read(&old, 1).await;
    let scans = table.scans();
    let new = builder(&table).ttl(3600 * SECOND).local_memory(128 << 20).replacing(&old);
    let new = new.build().await.unwrap();
    old.retire().await;
    pause(5000).await;
    assert_eq!(new.lookup(&1).await.unwrap().source(), Source::Local);
    assert_eq!((table.queries(), table.scans(), new.stats().reads), (1, scans, 2));
    new.rebuild_filter();
    eventually("the successor looks after the filter", async || table.scans() > scans).await;
}

#[tokio::test(start_paused = true)]
async fn a_shorter_ttl_holds_for_the_values_that_are_kept() {
    let table = Table::with_rows([1, 2]);
    table.set_delay(1);
    let old = unfiltered(&table).ttl(3600 * SECOND).build().await.unwrap();
    read(&old, 1).await;
    pause(600_000).await;
    read(&old, 2).await;
    let new = unfiltered(&table).ttl(5 * SECOND).early_refresh(0.0).replacing(&old);
    let new = new.build().await.unwrap();
    pause(10).await;
    let is_stale = async |key| new.lookup(&key).await.unwrap().is_stale();
    assert_eq!([is_stale(1).await, is_stale(2).await], [true, false]);
    pause(6000).await;
    assert!(is_stale(2).await);
}

#[tokio::test(start_paused = true)]
async fn a_computed_cache_keeps_what_was_set_and_its_tokens() {
    let old: Rows = Cache::computed("pages").build().await.unwrap();
    old.insert_for(&1, "session".into(), 3600 * SECOND).await.unwrap();
    let fetched = old.client(()).fetch(&2, Duration::ZERO, None).await.unwrap();
    let Fetch::Miss(token) = fetched else { panic!("{fetched:?}") };
    let new: Rows = Cache::computed("pages").ttl(SECOND).replacing(&old).build().await.unwrap();
    let fill = async {
        pause(3000).await;
        new.fill(&token, Some("page".into()), None).await.unwrap()
    };
    assert!(tokio::join!(old.retire(), fill).1);
    assert_eq!([read(&new, 1).await.unwrap(), read(&new, 2).await.unwrap()], ["session", "page"]);
}

#[tokio::test(start_paused = true)]
async fn warming_keeps_to_spare_permits_and_loads_each_key_once() {
    let table = Table::with_rows(0..2000);
    table.set_delay(50);
    let budget = Budget::builder("db").concurrency(4).build().unwrap();
    let cache = unfiltered(&table).budget(budget).build().await.unwrap();
    let keys = Vec::from_iter(0..2000);
    assert!(cache.warm(&keys).await.unwrap().iter().all(Result::is_ok));
    assert_eq!((table.peak(), table.batches().iter().sum()), (1, 2000));
    let queries = table.queries();
    cache.warm(&keys).await.unwrap();
    assert_eq!(cache.lookup(&1999).await.unwrap().source(), Source::Local);
    assert_eq!((table.queries(), cache.stats().reads), (queries, 1));
    table.set_failing(true);
    assert!(cache.warm(&[5000]).await.unwrap()[0].is_err());
}
