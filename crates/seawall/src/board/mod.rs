//! Boards: small notes that the nodes of a fleet leave for each other, and that expire.
//!
//! Nothing in a cache depends on them. A program uses them to say which of its nodes are running, and
//! with what.

use std::sync::Arc;
use std::time::Duration;

use crate::redis::router::Router;
use crate::redis::script::scripts;
use crate::redis::{NOTHING, millis};
use crate::{Error, Store};

scripts! {
    BOARD: "board", needs_room = false;
}

/// Named notes on a [`Store`], each of which lasts for a time. It is read whole, so keep it small.
#[derive(Clone)]
pub struct Board {
    router: Arc<Router>,
    key: String,
}

/// What was posted on a [`Board`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Note {
    /// The name that it was posted under.
    pub name: String,
    /// What it says.
    pub text: String,
    /// The time since it was posted, by the store's clock.
    pub age: Duration,
}

impl Store {
    /// The board of this name, which any node with the same prefix can post on and read.
    pub fn board(&self, name: &str) -> Board {
        Board { router: self.router.clone(), key: format!("{}:{{{name}}}:board:1", self.prefix) }
    }
}

impl Board {
    /// Posts a note in place of any other of that name, and keeps it for so long.
    pub async fn post(&self, name: &str, text: &str, keep: Duration) -> Result<(), Error> {
        let arguments = (0, name, text, millis(keep).max(1));
        Ok(self.router.script::<redis::Value>(&BOARD, &[&self.key], arguments).await.map(drop)?)
    }

    /// The notes that have not expired, the latest first.
    pub async fn read(&self) -> Result<Vec<Note>, Error> {
        let mut notes: Vec<(String, String, u64)> =
            self.router.script(&BOARD, &[&self.key], (1, NOTHING)).await?;
        notes.sort_by_key(|(.., age)| *age);
        let note = |(name, text, age)| Note { name, text, age: Duration::from_millis(age) };
        Ok(notes.into_iter().map(note).collect())
    }
}

impl std::fmt::Debug for Board {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Board").field(&self.key).finish()
    }
}
