//! The bound on what reads have in flight.

use std::sync::mpsc;

use seawall::{ErrorKind, OriginError, RequestMemory};
use seawall_testkit::pause;

use super::*;

const MIB: u64 = 1 << 20;

fn memory() -> RequestMemory {
    RequestMemory::new(16 * MIB).unwrap()
}

async fn of_large_rows(memory: &RequestMemory) -> Rows {
    let load =
        async |key: u64| Ok::<_, OriginError>(Some("x".repeat(if key == 0 { 1 } else { 1 << 20 })));
    Cache::builder("rows", load).request_memory(memory.clone()).build().await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_batch_stops_at_half_of_the_memory_and_gives_it_all_back() {
    let memory = memory();
    let cache = of_large_rows(&memory).await;
    let refusal = cache.lookup_many(&Vec::from_iter(1..2000)).await.unwrap_err();
    assert!(
        refusal.kind() == ErrorKind::TooLarge && refusal.to_string().contains("request_memory")
    );
    assert!(cache.stats().queries < 32, "{:?}", cache.stats());
    assert!(read(&cache, 1999).await.is_some());
    assert_eq!(memory.stats().used, 0);
}

#[tokio::test(start_paused = true)]
async fn small_reads_go_on_while_large_ones_are_refused() {
    let memory = memory();
    let cache = of_large_rows(&memory).await;
    let hogs = [(); 2].map(|()| memory.reserve());
    hogs.iter().for_each(|hog| hog.try_grow(7 * MIB).unwrap());
    assert!(read(&cache, 0).await.is_some());
    assert_eq!(cache.get(&1).await.unwrap_err().kind(), ErrorKind::Overloaded);
    assert!(cache.stats().refusing.unwrap().contains("request_memory"));
    drop(hogs);
    assert!(read(&cache, 1).await.is_some());
}

#[tokio::test(start_paused = true)]
async fn a_new_request_waits_in_turn_and_one_under_way_never_does() {
    let memory = memory();
    let [first, second, waiting] = [(); 3].map(|()| memory.reserve());
    first.grow(6 * MIB).await.unwrap();
    second.grow(6 * MIB).await.unwrap();
    second.grow(2 * MIB).await.unwrap();
    let started = tokio::time::Instant::now();
    assert_eq!(first.grow(MIB).await.unwrap_err().kind(), ErrorKind::Overloaded);
    assert!(started.elapsed().is_zero() && waiting.grow(MIB).await.is_err());
    let freed = async {
        pause(500).await;
        drop(second);
    };
    tokio::join!(waiting.grow(MIB), freed).0.unwrap();
    assert_eq!((started.elapsed().as_millis(), memory.stats().used), (2500, 7 * MIB));
}

#[derive(serde::Serialize, serde::Deserialize)]
struct Body(String);

impl seawall::Packed for Body {
    fn body(&self) -> &[u8] {
        self.0.as_bytes()
    }

    fn is_only_body(&self) -> bool {
        true
    }

    fn from_body(body: &[u8]) -> Self {
        Self(String::from_utf8(body.into()).unwrap())
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_pays_for_the_packed_values_that_it_copies() {
    for rate in [None, Some(1_000_000)] {
        let (memory, load) =
            (memory(), async |_: u64| Ok::<_, OriginError>(Some(Body("x".repeat(4000)))));
        let cache = Cache::builder("rows", load).packed().request_memory(memory.clone());
        let cache = rate.into_iter().fold(cache, CacheBuilder::rate).build().await.unwrap();
        cache.get(&1).await.unwrap();
        assert_eq!(cache.get_many(&[1; 2000]).await.unwrap().len(), 2000);
        assert_eq!(cache.get_many(&[1; 2200]).await.err().unwrap().kind(), ErrorKind::TooLarge);
        assert_eq!(memory.stats().used, 0);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reader_that_stalls_costs_a_lone_node_no_value_that_was_set() {
    let cache =
        Cache::<u64, String>::computed("held").local_memory(16 * MIB).build().await.unwrap();
    cache.insert(&1, "lock".into()).await.unwrap();
    let ((entered, has_entered), (leave, may_leave)) = (mpsc::channel(), mpsc::channel::<()>());
    let reader = cache.clone();
    let reader =
        std::thread::spawn(move || reader.with_local(&1, |_| (entered.send(()), may_leave.recv())));
    has_entered.recv().unwrap();
    let mut kept = 0;
    while cache.insert(&2, "x".repeat(1 << 20)).await.is_ok() {
        kept += 1;
        assert!(kept < 20);
    }
    let refusal = cache.insert(&1, "renewed".into()).await.unwrap_err();
    assert_eq!(
        (refusal.kind(), read(&cache, 1).await),
        (ErrorKind::Overloaded, Some("lock".into()))
    );
    drop(leave);
    reader.join().unwrap();
    cache.insert(&1, "renewed".into()).await.unwrap();
}
