//! The latest times that a cache lost its entries in bulk.

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use parking_lot::Mutex;
use serde::Serialize;
use utoipa::ToSchema;

use crate::node::Node;

const MOST_KEPT: usize = 100;

#[derive(Default)]
pub(crate) struct RecentLosses(Mutex<State>);

#[derive(Default)]
struct State {
    /// Each cache's counts by cause, as last seen.
    counts: BTreeMap<String, BTreeMap<&'static str, u64>>,
    /// The latest first. A cache and a cause have one entry, however often they come.
    recent: VecDeque<(Instant, Loss)>,
}

#[derive(Clone, Serialize, ToSchema)]
pub(crate) struct Loss {
    cache: String,
    cause: &'static str,
    /// Since the node started.
    times: u64,
    /// Since the latest of them.
    seconds_ago: u64,
}

impl RecentLosses {
    /// Notes the losses since the last look.
    pub(super) fn look_at(&self, node: &Node) {
        let counts = node.caches.iter().map(|(name, it)| (name.clone(), it.cache.stats().losses));
        let (counts, mut state) = (BTreeMap::from_iter(counts), self.0.lock());
        for (cache, causes) in &counts {
            for (&cause, &times) in causes {
                if times
                    > state.counts.get(cache).and_then(|it| it.get(cause)).copied().unwrap_or(0)
                {
                    state.recent.retain(|(_, it)| (&it.cache, it.cause) != (cache, cause));
                    let loss = Loss { cache: cache.clone(), cause, times, seconds_ago: 0 };
                    state.recent.push_front((Instant::now(), loss));
                }
            }
        }
        state.recent.truncate(MOST_KEPT);
        state.counts = counts;
    }

    /// Those of this node's caches, the latest first.
    pub(crate) fn of(&self, node: &Node) -> Vec<Loss> {
        let state = self.0.lock();
        let seen = state.recent.iter().filter(|(_, loss)| node.caches.contains_key(&loss.cache));
        seen.map(|(at, loss)| Loss { seconds_ago: at.elapsed().as_secs(), ..loss.clone() })
            .collect()
    }
}
