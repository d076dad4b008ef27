//! Each node's note of how it stands, which any node can show.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use utoipa::ToSchema;

use crate::access::Grant;
use crate::digest::short_hash;
use crate::listen::App;
use crate::node::Node;
use crate::observe::health::degraded;

const BOARD: &str = "nodes";
const POST_EVERY: Duration = Duration::from_secs(2);

/// A node that has not been heard from for this long is shown as silent.
const SILENCE: Duration = Duration::from_secs(7);

/// After this long it is no longer shown.
const KEPT: Duration = Duration::from_secs(600);

/// A stored format: a later release may add fields.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub(crate) struct Member {
    /// Its host's name, and the address that it listens on for HTTP.
    pub(crate) name: String,
    pub(crate) version: String,
    pub(crate) state: State,
    /// The age of these figures.
    pub(crate) age_seconds: f64,
    pub(crate) uptime_seconds: u64,
    /// The number of lines under `degraded` in its status.
    pub(crate) faults: usize,
    pub(crate) caches: BTreeMap<String, Counts>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum State {
    #[default]
    Up,
    Stopped,
    /// It has not stopped cleanly, and has not been heard from lately.
    Silent,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub(crate) struct Counts {
    /// It differs between nodes that run different queries.
    pub(crate) query: String,
    pub(crate) reads: u64,
    pub(crate) queries: u64,
    pub(crate) refused: u64,
    pub(crate) failed: u64,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Fleet {
    /// This node comes first.
    pub(crate) nodes: Vec<Member>,
    /// Why the other nodes are not known, if they are not.
    pub(crate) error: Option<String>,
}

fn own(app: &App, node: &Node, state: State) -> Member {
    let caches = node.caches.iter().map(|(name, served)| {
        let (stats, query) =
            (served.cache.stats(), short_hash(&served.inspected.description.identity));
        let seawall::Stats { reads, queries, refused, failed, .. } = stats;
        (name.clone(), Counts { query, reads, queries, refused, failed })
    });
    Member {
        name: app.name.clone(),
        version: env!("CARGO_PKG_VERSION").into(),
        state,
        age_seconds: 0.0,
        uptime_seconds: app.started.elapsed().as_secs(),
        faults: degraded(node).len(),
        caches: caches.collect(),
    }
}

/// Posts this node's note until it drains, and then one that says that it has stopped.
pub(crate) async fn keep_posting(app: Arc<App>) {
    let Some(board) = app.live.glance().store.as_ref().map(|store| store.board(BOARD)) else {
        return;
    };
    let post = async |state| {
        let text = serde_json::json!(own(&app, &app.live.node(), state)).to_string();
        // A store that is away is reported by the caches.
        let _ = board.post(&app.name, &text, KEPT).await;
    };
    while !app.draining.is_cancelled() {
        post(State::Up).await;
        app.draining.run_until_cancelled(sleep(POST_EVERY)).await;
    }
    post(State::Stopped).await;
}

/// The fleet as a token sees it. `node` is this one, as the token sees it.
pub(crate) async fn fleet(app: &App, node: &Node, grant: &Grant) -> Fleet {
    let notes = match &node.store {
        Some(store) => store.board(BOARD).read().await,
        None => Ok(Vec::new()),
    };
    let error = notes.as_ref().err().map(|error| format!("the store cannot be asked: {error}"));
    let others =
        notes.into_iter().flatten().filter(|note| note.name != app.name).filter_map(|note| {
            let mut member: Member = serde_json::from_str(&note.text).ok()?;
            member.age_seconds = note.age.as_secs_f64();
            if member.state == State::Up && note.age > SILENCE {
                member.state = State::Silent;
            }
            member.caches.retain(|name, _| grant.sees(name));
            member.faults *= usize::from(grant.sees_all());
            Some(member)
        });
    let mut nodes = Vec::from_iter([own(app, node, State::Up)].into_iter().chain(others));
    nodes[1..].sort_by(|a, b| a.name.cmp(&b.name));
    Fleet { nodes, error }
}
