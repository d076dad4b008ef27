//! The one right, across nodes, to follow an origin's changes, and how far its holders have come.

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::time::{Duration, Instant};

use crate::Error;

/// How long the role outlives the last word from its holder.
pub(crate) const TERM: Duration = Duration::from_secs(3);

/// Each is safe to run twice, and renews the role if the caller holds it.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Step<'a> {
    Look,
    /// Takes the role if it is free.
    Take,
    /// For the holder only. `lag` is how long ago everything that has now been applied was all
    /// that there was, if that is known.
    Advance {
        position: &'a str,
        caches: &'a str,
        lag: Option<Duration>,
        held: Option<u64>,
    },
    /// For the holder only. Empty text is no error.
    Resign {
        error: &'a str,
    },
}

/// The role as a step left it. Text that was never set is empty.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Role {
    /// The caller holds it.
    pub(crate) ours: bool,
    pub(crate) position: String,
    /// The caches that have been kept up to `position`, one a line.
    pub(crate) caches: String,
    pub(crate) lag: Option<Duration>,
    pub(crate) held: Option<u64>,
    /// Why the last holder gave up, until another is current.
    pub(crate) error: String,
}

#[async_trait]
pub(crate) trait RoleStore: Send + Sync {
    /// `token` names the caller, and 0 is nobody.
    async fn step(&self, token: u64, step: Step<'_>) -> Result<Role, Error>;
}

/// The role of a node that runs alone, by the same rules as `lua/role.lua`.
#[derive(Default)]
pub(crate) struct EmbeddedRole(Mutex<Kept>);

#[derive(Default)]
struct Kept {
    holder: Option<(u64, Instant)>,
    current_at: Option<Instant>,
    role: Role,
}

#[async_trait]
impl RoleStore for EmbeddedRole {
    async fn step(&self, token: u64, step: Step<'_>) -> Result<Role, Error> {
        let (now, kept) = (Instant::now(), &mut *self.0.lock());
        let taken = matches!(step, Step::Take) && kept.holder.is_none_or(|(_, ends)| ends <= now);
        if taken || kept.holder.is_some_and(|(holder, _)| holder == token) {
            kept.holder = Some((token, now + TERM));
            match step {
                Step::Advance { position, caches, lag, held } => {
                    (kept.role.position, kept.role.caches) = (position.into(), caches.into());
                    kept.role.held = held;
                    if let Some(lag) = lag {
                        (kept.current_at, kept.role.error) = (now.checked_sub(lag), String::new());
                    }
                }
                Step::Resign { error } => (kept.holder, kept.role.error) = (None, error.into()),
                Step::Look | Step::Take => {}
            }
        }
        let ours = kept.holder.is_some_and(|(holder, _)| holder == token);
        Ok(Role { ours, lag: kept.current_at.map(|at| now - at), ..kept.role.clone() })
    }
}
