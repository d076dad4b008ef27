//! The names of one cache's keys in Redis.
//!
//! Each is `prefix:cache:{tag}:` and then what it is. Neither a prefix nor a cache's name can hold
//! a brace, so ours is the first tag, and a user's key after it is only text.

use std::sync::Arc;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::revision::Revision;

#[derive(Clone)]
pub(crate) struct Names {
    stem: String,
    seed: u64,
    pub(crate) meta: String,
    pub(crate) feed: String,
    pub(crate) open: String,
    pub(crate) deleting: String,
    pub(crate) filter: String,
    lists: String,
    pub(crate) revision: Arc<Revision>,
}

impl Names {
    pub(crate) fn new(prefix: &str, cache: &str, revision: Revision) -> Self {
        let stem = format!("{prefix}:{cache}");
        let [meta, feed, open, deleting, filter, lists] =
            ["meta", "feed", "open", "deleting", "filter", "list"]
                .map(|it| format!("{stem}:{{{cache}}}:{it}"));
        let (seed, revision) = (xxh3_64(cache.as_bytes()), Arc::new(revision));
        Self { seed, stem, meta, feed, open, deleting, filter, lists, revision }
    }

    /// A part of a list, which lies beside the feed.
    pub(crate) fn list(&self, id: &str, part: &str) -> String {
        format!("{}:{id}:{part}", self.lists)
    }

    /// Names whose [`key`](Self::key) is a list's own.
    pub(crate) fn of_list(&self, id: &str) -> Self {
        Self { stem: format!("{}:list:{id}", self.stem), ..self.clone() }
    }

    /// Tags for a key's copies to choose from, which fall on every shard in the end.
    pub(crate) fn copy_tags(&self, name: &str) -> impl Iterator<Item = String> {
        let first = xxh3_64_with_seed(name.as_bytes(), self.seed) >> 40;
        (first..).map(|tag| format!("{tag:06x}"))
    }

    pub(crate) fn copy(&self, tag: &str, name: &str) -> String {
        format!("{}:{{{tag}}}:c{}:{name}", self.stem, self.revision.mark())
    }

    pub(crate) fn shard(&self, tag: &str) -> String {
        format!("{}:{{{tag}}}:shard", self.stem)
    }

    pub(crate) fn key(&self, name: &str) -> String {
        self.spread("k", name)
    }

    pub(crate) fn split(&self, image: u64, sub: u32, split: u32) -> String {
        self.spread("f", &format!("{image:016x}:{sub}:{split}"))
    }

    pub(crate) fn tags(&self, slot: u64) -> String {
        self.spread("t", &slot.to_string())
    }

    fn spread(&self, what: &str, name: &str) -> String {
        let tag = xxh3_64_with_seed(name.as_bytes(), self.seed) >> 40;
        format!("{}:{{{tag:06x}}}:{what}:{name}", self.stem)
    }
}
