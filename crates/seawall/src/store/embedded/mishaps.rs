//! What can befall a shared store, for the simulation.

use super::Embedded;

impl Embedded {
    pub(crate) fn evict(&self, name: &str) {
        self.keys.lock().remove(name);
    }

    /// Loses everything, as Redis does in a restart.
    pub(crate) fn flush(&self) {
        self.keys.lock().clear();
        self.shelf.flush();
        self.feed.forget_open_writes();
        self.feed.restart();
    }
}
