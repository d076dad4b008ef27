//! The origin's concurrency cap.

use futures_util::future::join_all;
use seawall::{Budget, ErrorKind, WriteOutcome};
use seawall_testkit::pause;

use super::*;

fn budget(concurrency: u32) -> Budget {
    Budget::builder("db").concurrency(concurrency).build().unwrap()
}

#[tokio::test(start_paused = true)]
async fn caches_of_one_origin_share_its_cap_and_the_excess_is_told_when_to_retry() {
    let table = Table::with_rows(0..1000);
    table.set_delay(300);
    let budget = budget(4);
    let a = unfiltered(&table).budget(budget.clone()).build().await.unwrap();
    let b = unfiltered(&table).budget(budget).build().await.unwrap();
    let answers = join_all((0..1000).map(|key| spawn_read([&a, &b][key as usize % 2], key))).await;
    let refusals: Vec<_> = answers.into_iter().filter_map(|answer| answer.unwrap().err()).collect();
    assert_eq!((table.peak(), refusals.len()), (4, 1000 - 16));
    assert!(
        refusals.iter().all(|e| e.kind() == ErrorKind::Overloaded && e.retry_after().is_some())
    );
}

#[tokio::test(start_paused = true)]
async fn with_no_permit_a_stale_value_is_served_and_a_write_is_not_committed() {
    let table = Table::with_rows([1, 2]);
    let cache = unfiltered(&table).ttl(SECOND).budget(budget(1)).build().await.unwrap();
    read(&cache, 1).await;
    pause(60_000).await;
    let mut hold = table.hold_next();
    spawn_read(&cache, 2);
    hold.reached().await;
    assert!(cache.lookup(&1).await.unwrap().is_stale());
    let error = cache.put(&1, "v2".into()).await.unwrap_err();
    assert_eq!(error.write_outcome(), Some(WriteOutcome::NotCommitted));
    assert_eq!(table.row(1).unwrap(), "v1");
}

#[tokio::test(start_paused = true)]
async fn a_waiting_reader_goes_before_a_refresh() {
    let table = Table::with_rows(1..=3);
    let cache = unfiltered(&table).ttl(SECOND).budget(budget(1)).build().await.unwrap();
    read(&cache, 1).await;
    pause(2000).await;
    table.set_delay(100);
    spawn_read(&cache, 2);
    pause(1).await;
    read(&cache, 1).await;
    pause(1).await;
    read(&cache, 3).await;
    assert!(cache.lookup(&1).await.unwrap().is_stale(), "the refresh went first");
}
