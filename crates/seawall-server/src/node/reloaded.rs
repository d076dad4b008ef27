//! What a reload has changed.

use std::collections::BTreeMap;

use serde::Serialize;
use utoipa::ToSchema;

use super::Node;

/// Each item is a section of the config, such as `caches.products`.
#[derive(Default, Serialize, ToSchema)]
pub(crate) struct Reloaded {
    added: Vec<String>,
    changed: Vec<String>,
    removed: Vec<String>,
    /// Fields that differ from what the node started with, and are not in force.
    pub(super) needs_restart: Vec<&'static str>,
    /// What will fail when it is tried, or may surprise.
    notes: Vec<String>,
}

impl Reloaded {
    pub(super) fn between(old: &Node, new: &Node, needs_restart: Vec<&'static str>) -> Self {
        let mut found = Self { needs_restart, notes: new.notes.clone(), ..Self::default() };
        let (was, is) = (&old.config, &new.config);
        found.compare("origins", &was.origins, &is.origins);
        found.compare("caches", &was.caches, &is.caches);
        found.compare("lists", &was.lists, &is.lists);
        found.compare("tokens", &was.tokens, &is.tokens);
        let others = [
            ("limits", was.limits != is.limits),
            ("server", was.server != is.server),
            ("tokens", was.tokens == is.tokens && old.tokens != new.tokens),
        ];
        found.changed.extend(others.into_iter().filter(|it| it.1).map(|it| it.0.into()));
        found
    }

    fn compare<T: PartialEq>(
        &mut self,
        kind: &str,
        old: &BTreeMap<String, T>,
        new: &BTreeMap<String, T>,
    ) {
        for (name, section) in new {
            match old.get(name) {
                None => self.added.push(format!("{kind}.{name}")),
                Some(old) if old != section => self.changed.push(format!("{kind}.{name}")),
                Some(_) => {}
            }
        }
        let gone = old.keys().filter(|name| !new.contains_key(*name));
        self.removed.extend(gone.map(|name| format!("{kind}.{name}")));
    }

    pub(super) fn log(&self) {
        let kinds =
            [("added", &self.added), ("changed", &self.changed), ("removed", &self.removed)];
        let kinds = kinds.iter().filter(|(_, names)| !names.is_empty());
        match Vec::from_iter(kinds.map(|(kind, names)| format!("{kind} {}", names.join(", ")))) {
            none if none.is_empty() => tracing::info!("reloaded the config: nothing has changed"),
            changes => tracing::info!("reloaded the config: {}", changes.join("; ")),
        }
        if !self.needs_restart.is_empty() {
            tracing::warn!("restart the node to apply {}", self.needs_restart.join(", "));
        }
    }
}
