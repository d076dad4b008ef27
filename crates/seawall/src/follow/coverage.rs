//! Which caches the node that follows keeps current, and which parts of each.
//!
//! Nodes whose configs differ have different caches, or watch different tables for one cache. So a
//! position counts only for what is recorded beside it: a line for each cache, and one for each part.

use std::collections::{BTreeSet, HashSet};

pub(super) struct Coverage<'a> {
    lines: HashSet<(&'a str, Option<&'a str>)>,
    /// The caches that have any part recorded.
    detailed: HashSet<&'a str>,
}

impl<'a> Coverage<'a> {
    pub(super) fn read(recorded: &'a str) -> Self {
        let split =
            |line: &'a str| line.split_once('/').map_or((line, None), |it| (it.0, Some(it.1)));
        let lines = HashSet::from_iter(recorded.lines().map(split));
        Self {
            detailed: lines.iter().filter_map(|(cache, part)| part.map(|_| *cache)).collect(),
            lines,
        }
    }

    pub(super) fn write(caches: impl IntoIterator<Item = (&'a str, &'a [String])>) -> String {
        let mut lines = BTreeSet::new();
        for (cache, parts) in caches {
            lines.insert(cache.to_owned());
            lines.extend(parts.iter().map(|part| format!("{cache}/{part}")));
        }
        Vec::from_iter(lines).join("\n")
    }

    /// An earlier release records no parts, and its caches are taken to be the same as ours.
    pub(super) fn has(&self, cache: &str, parts: &[impl AsRef<str>]) -> bool {
        self.lines.contains(&(cache, None))
            && (!self.detailed.contains(cache)
                || parts.iter().all(|part| self.lines.contains(&(cache, Some(part.as_ref())))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cache_is_covered_with_all_its_parts_or_with_none_recorded() {
        let parts = ["x".to_owned()];
        let recorded = Coverage::write([("a", &parts[..]), ("old", &[])]);
        assert_eq!(recorded, "a\na/x\nold");
        let coverage = Coverage::read(&recorded);
        assert!(coverage.has("a", &["x"]) && coverage.has("old", &["x"]));
        assert!(!coverage.has("a", &["x", "y"]) && !coverage.has("b", &["x"]));
    }
}
