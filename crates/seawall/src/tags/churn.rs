//! A stream of tags that makes every fill void.

use std::sync::Arc;

use seawall_testkit::pause;

use crate::backend::Backend;
use crate::safeguard::Safeguard;
use crate::simulation::on_paused_time;
use crate::store::Embedded;
use crate::{Cache, FilterOptions};

/// Whether a node gets its answer while the other keeps taking the key's lease.
fn is_answered() -> bool {
    on_paused_time(async {
        let store = Arc::new(Embedded::shared());
        let load = |key: u64| async move {
            pause(203).await;
            Ok::<_, crate::OriginError>(Some(key))
        };
        let start = async || {
            let cache = Cache::builder("rows", load).tags_with(|_, _| vec!["t".into()]);
            let cache = cache.filter(FilterOptions::default().enabled(false));
            cache.build_on(Backend::embedded(store.clone())).await.unwrap()
        };
        let (busy, other) = (start().await, start().await);
        let tags = async {
            while busy.invalidate_tags(&["t"]).await.is_ok() {
                pause(50).await;
            }
        };
        let reads = async { while busy.get(&1).await.is_ok() {} };
        let read = async {
            pause(100).await;
            other.get(&1).await
        };
        tokio::select! {
            read = read => read.is_ok(),
            _ = async { tokio::join!(tags, reads) } => unreachable!("the busy node is answered"),
        }
    })
}

#[test]
fn a_node_is_not_starved_by_another_whose_fills_are_all_void() {
    assert!(is_answered());
    assert!(!Safeguard::PassedOverWaiterLoads.removed(is_answered));
}
