//! The right to follow an origin, as one hash.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::Store;
use super::backend::millis;
use super::router::Router;
use super::script::ROLE;
use crate::Error;
use crate::store::role::{Role, RoleStore, Step, TERM};

/// The version of the hash, as `docs/formats.md` describes it.
const FORMAT: u32 = 1;

struct RedisRole {
    router: Arc<Router>,
    key: String,
}

impl Store {
    pub(crate) fn role(&self, name: &str) -> Box<dyn RoleStore> {
        let key = format!("{}:{name}:{{{name}}}:follower", self.prefix);
        Box::new(RedisRole { router: self.router.clone(), key })
    }
}

#[async_trait]
impl RoleStore for RedisRole {
    async fn step(&self, token: u64, step: Step<'_>) -> Result<Role, Error> {
        let number = |number: Option<u64>| number.map(|n| n.to_string()).unwrap_or_default();
        let words: Vec<String> = match step {
            Step::Look => vec!["look".into()],
            Step::Take => vec!["take".into()],
            Step::Advance { position, caches, lag, held } => {
                let (lag, held) = (number(lag.map(millis)), number(held));
                vec!["advance".into(), position.into(), caches.into(), lag, held]
            }
            Step::Resign { error } => vec!["resign".into(), error.into()],
        };
        let arguments = (FORMAT, token, millis(TERM), words);
        let (ours, position, caches, lag, held, error): (_, _, _, Option<u64>, String, _) =
            self.router.script(&ROLE, &[&self.key], arguments).await?;
        let (lag, held) = (lag.map(Duration::from_millis), held.parse().ok());
        Ok(Role { ours, position, caches, lag, held, error })
    }
}
