//! The descriptions of each cache that the fleet has lately served, on a board for each cache's name.

use std::time::Duration;

use seawall::{Board, Error, Store};

use crate::config::ListConfig;
use crate::digest::short_hash;
use crate::node::{Description, Node};

const KEPT: Duration = Duration::from_secs(7 * 24 * 3600);

/// What the store has of a cache.
pub(crate) enum Remembered {
    /// The fleet has never served a cache of that name.
    Nothing,
    /// It has, with another config, or the store cannot be asked.
    Perhaps,
    Description(Box<Description>),
}

fn board(store: &Store, cache: &str) -> Board {
    store.board(&format!("cache:{cache}"))
}

fn list_id(name: &str, list: &ListConfig) -> String {
    format!("list-{}", short_hash(&serde_json::json!([name, list]).to_string()))
}

/// Posts the description of every cache that the node has opened, and a mark for each list.
pub(crate) async fn post(store: &Store, node: &Node) -> Result<(), Error> {
    for (name, served) in &node.caches {
        if let Ok(text) = served.inspected.description.encode() {
            board(store, name).post(&served.inspected.id, &text, KEPT).await?;
        }
    }
    for (name, listed) in &node.lists {
        board(store, &listed.config.cache).post(&list_id(name, &listed.config), "", KEPT).await?;
    }
    Ok(())
}

/// The latest description that was made from the config with this hash.
pub(crate) async fn find(store: &Store, cache: &str, config: &str) -> Remembered {
    let Ok(notes) = board(store, cache).read().await else { return Remembered::Perhaps };
    let made_from_it = notes.iter().filter(|note| note.name.split('-').next() == Some(config));
    match made_from_it.filter_map(|note| Description::decode(&note.text)).next() {
        Some(description) => Remembered::Description(description.into()),
        None if notes.is_empty() => Remembered::Nothing,
        None => Remembered::Perhaps,
    }
}

pub(crate) async fn get(store: &Store, cache: &str, id: &str) -> Option<Description> {
    let notes = board(store, cache).read().await.ok()?;
    Description::decode(&notes.iter().find(|note| note.name == id)?.text)
}

/// Whether the fleet may have served this very list.
pub(crate) async fn has_list(store: &Store, name: &str, list: &ListConfig) -> bool {
    let (notes, id) = (board(store, &list.cache).read().await, list_id(name, list));
    notes.map_or(true, |notes| notes.iter().any(|note| note.name == id))
}
