//! The tokens that both listeners take, and what each may do.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use subtle::ConstantTimeEq;

use crate::client::Who;
pub(crate) use crate::config::Right;
use crate::config::{Config, TokenConfig};
use crate::node::{Code, Failure};
use crate::secret::read_lines;
use crate::suggest::nearest;

const FORM: &str = "must be ASCII with no spaces, and not empty";

/// What the holder of a token may do.
#[derive(PartialEq)]
pub(crate) struct Grant {
    /// That of its `[tokens.NAME]`, with the client that it counts as.
    named: Option<(String, Who)>,
    /// `None` is every cache.
    caches: Option<BTreeSet<String>>,
    may: Vec<Right>,
}

#[derive(PartialEq)]
pub(crate) struct Tokens {
    by_secret: Vec<(String, Arc<Grant>)>,
    /// What anyone may do while no token is set.
    open: Arc<Grant>,
}

impl Grant {
    fn unnamed(right: Right) -> Arc<Self> {
        Arc::new(Self { named: None, caches: None, may: vec![right] })
    }

    #[inline]
    pub(crate) fn require(&self, right: Right) -> Result<(), Failure> {
        let is_granted = self.may.iter().any(|it| *it == right || *it == Right::Admin);
        if is_granted { Ok(()) } else { Err(self.lacks(right)) }
    }

    #[cold]
    fn lacks(&self, right: Right) -> Failure {
        let right = format!("{right:?}").to_lowercase();
        let detail = match &self.named {
            None => "this needs the admin token".into(),
            Some((name, _)) => {
                format!("this needs the right {right:?}, which token {name:?} lacks")
            }
        };
        Failure::new(Code::Forbidden, detail)
    }

    /// For what reaches beyond any one cache.
    pub(crate) fn require_whole_node(&self) -> Result<(), Failure> {
        self.require(Right::Admin)?;
        let detail = "this needs an admin token that is not limited to some caches";
        self.sees_all().then_some(()).ok_or_else(|| Failure::new(Code::Forbidden, detail))
    }

    #[inline]
    pub(crate) fn sees(&self, cache: &str) -> bool {
        self.caches.as_ref().is_none_or(|caches| caches.contains(cache))
    }

    pub(crate) fn sees_all(&self) -> bool {
        self.caches.is_none()
    }

    /// Whose limits its reads count against, if that is not their address.
    #[inline]
    pub(crate) fn client(&self) -> Option<Who> {
        self.named.as_ref().map(|(_, who)| *who)
    }
}

impl Default for Tokens {
    fn default() -> Self {
        Self { by_secret: Vec::new(), open: Grant::unnamed(Right::Admin) }
    }
}

impl Tokens {
    /// `read_token` and `admin_token` come from the config, or else from the environment.
    pub(crate) fn of(config: &Config) -> Result<Self> {
        let mut by_secret = Vec::new();
        for (field, stated, right) in [
            ("admin_token", &config.server.admin_token, Right::Admin),
            ("read_token", &config.server.read_token, Right::Read),
        ] {
            let variable = format!("SEAWALL_{}", field.to_uppercase());
            if let Some(secret) = stated.clone().or_else(|| std::env::var(&variable).ok()) {
                ensure!(is_sendable(&secret), "{field} ({variable}) {FORM}");
                by_secret.push((secret.trim().to_owned(), Grant::unnamed(right)));
            }
        }
        for (name, token) in &config.tokens {
            let (secrets, grant) = named(name, token, config).context(format!("token {name:?}"))?;
            let is_taken = by_secret.iter().any(|(other, _)| secrets.contains(other));
            ensure!(!is_taken, "token {name:?} has the secret of another token");
            by_secret.extend(secrets.into_iter().map(|secret| (secret, grant.clone())));
        }
        Ok(Self { by_secret, ..Self::default() })
    }

    #[inline]
    pub(crate) fn any(&self) -> bool {
        !self.by_secret.is_empty()
    }

    /// What a client that shows `given` may do. With no token set, that is everything.
    pub(crate) fn grant(&self, given: &[u8]) -> Option<&Arc<Grant>> {
        let mut held = self.by_secret.iter();
        let held = held.find(|(secret, _)| secret.as_bytes().ct_eq(given).into());
        held.map(|(_, grant)| grant).or((!self.any()).then_some(&self.open))
    }
}

fn named(name: &str, token: &TokenConfig, config: &Config) -> Result<(Vec<String>, Arc<Grant>)> {
    if let Some(cache) = token.caches.iter().flatten().find(|it| !config.caches.contains_key(*it)) {
        let known = config.caches.keys().map(String::as_str);
        bail!("there is no cache {cache:?}; {}", nearest(cache, known));
    }
    let grant = Grant {
        named: Some((name.into(), Who::named(name))),
        caches: token.caches.as_ref().map(|caches| caches.iter().cloned().collect()),
        may: token.may.clone(),
    };
    Ok((secrets(token, &config.folder)?, Arc::new(grant)))
}

fn secrets(token: &TokenConfig, folder: &Path) -> Result<Vec<String>> {
    let secrets = match (&token.secret[..], &token.secret_file) {
        ([], Some(file)) => {
            let mut lines = read_lines(&folder.join(file))?;
            lines.retain(|line| !line.trim_start().starts_with('#'));
            ensure!(!lines.is_empty(), "{} has no secret; write one a line", file.display());
            lines
        }
        ([_, ..], None) => token.secret.clone(),
        _ => bail!("set either `secret` or `secret_file`"),
    };
    ensure!(!secrets.is_empty() && secrets.iter().all(|it| is_sendable(it)), "each secret {FORM}");
    Ok(secrets.iter().map(|secret| secret.trim().into()).collect())
}

fn is_sendable(secret: &str) -> bool {
    !secret.trim().is_empty() && secret.trim().bytes().all(|byte| byte.is_ascii_graphic())
}
