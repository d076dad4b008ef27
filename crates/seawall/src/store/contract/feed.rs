//! The feed and the open writes.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Shared;
use crate::store::{Change, Event, FEED_LENGTH, PAGE_LENGTH, Page, Position};

const LONG: Duration = Duration::from_secs(600);
const SHORT: Duration = Duration::from_millis(50);

fn written(count: usize) -> Vec<Change> {
    (0..count).map(|key| Change::Written(key.to_string().into())).collect()
}

fn page(node: u64, changes: &[Change]) -> Page {
    Page::Events(changes.iter().map(|change| Event { node, change: change.clone() }).collect())
}

pub(super) async fn events_come_in_order_and_in_pages(store: Shared) {
    let start = store.join().await.unwrap();
    assert_eq!(store.join().await.unwrap(), start);
    assert_eq!(store.read(&start).await.unwrap(), page(0, &[]));

    let first = written(PAGE_LENGTH);
    let rest = [Change::Deleted("a {b}\n".into()), Change::Unannounced, Change::Written("".into())];
    store.append(u64::MAX, &first, None).await.unwrap();
    store.append(2, &rest, None).await.unwrap();
    let after = |events: usize| Position { number: start.number + events as u64, ..start.clone() };
    assert_eq!(store.read(&start).await.unwrap(), page(u64::MAX, &first));
    assert_eq!(store.read(&after(PAGE_LENGTH)).await.unwrap(), page(2, &rest));
    assert_eq!(store.join().await.unwrap(), after(PAGE_LENGTH + 3));
}

pub(super) async fn a_clear_is_a_gap(store: Shared) {
    let mut seen = vec![store.join().await.unwrap()];
    for _ in 0..2 {
        store.clear().await.unwrap();
        store.append(1, &written(3), None).await.unwrap();
        let end = store.join().await.unwrap();
        for earlier in &seen {
            assert_ne!(earlier.epoch, end.epoch);
            assert_eq!(store.read(earlier).await.unwrap(), Page::Gap);
        }
        seen.push(end);
    }
}

pub(super) async fn falling_too_far_behind_is_a_gap(store: Shared) {
    let start = store.join().await.unwrap();
    let changes = written(PAGE_LENGTH);
    for _ in 0..=FEED_LENGTH / PAGE_LENGTH {
        store.append(1, &changes, None).await.unwrap();
    }
    assert_eq!(store.read(&start).await.unwrap(), Page::Gap);
    let oldest = Position { number: start.number + PAGE_LENGTH as u64 + 1, ..start.clone() };
    assert_ne!(store.read(&oldest).await.unwrap(), Page::Gap);
    assert_eq!(store.join().await.unwrap().epoch, start.epoch);
}

pub(super) async fn open_writes_are_listed_until_their_deadline(store: Shared) {
    assert!(store.open_writes().await.unwrap().is_empty());
    let write = |name: &str| [Change::Written(name.into())];
    store.append(1, &write("open"), Some(LONG)).await.unwrap();
    for _ in 0..2 {
        store.append(1, &write("open"), Some(SHORT)).await.unwrap();
        store.append(1, &write("late"), Some(SHORT)).await.unwrap();
    }
    store.append(1, &write("ended"), None).await.unwrap();
    store.append(1, &[Change::Deleted("deleted".into())], Some(LONG)).await.unwrap();
    store.clear().await.unwrap();
    sleep(2 * SHORT).await;
    assert_eq!(store.open_writes().await.unwrap(), [crate::key::Name::from("open")]);
}

pub(super) async fn a_wait_ends_with_an_event_or_its_time(store: Shared) {
    let (start, began) = (store.join().await.unwrap(), Instant::now());
    store.wait(&start, SHORT).await.unwrap();
    assert!(began.elapsed() >= SHORT / 2);

    let began = Instant::now();
    let append = async {
        sleep(SHORT).await;
        store.append(1, &written(1), None).await
    };
    tokio::try_join!(store.wait(&start, LONG), append).unwrap();
    store.wait(&start, LONG).await.unwrap();
    let end = store.join().await.unwrap();
    tokio::try_join!(store.wait(&end, LONG), store.clear()).unwrap();
    assert!(began.elapsed() < Duration::from_secs(5), "each wait ended before its time");
}
