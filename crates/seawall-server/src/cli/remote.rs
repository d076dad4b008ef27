//! A running node, as the commands that talk to one reach it.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use http_body_util::BodyExt;
use hyper::Method;
use hyper::body::Incoming;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::timeout;

use crate::origin::http::{Service, escape};
use crate::row::Row;

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub(super) struct Remote {
    /// The node. Its token is read from SEAWALL_TOKEN, SEAWALL_READ_TOKEN or SEAWALL_ADMIN_TOKEN
    #[arg(long, default_value = "http://127.0.0.1:7480")]
    url: String,
}

/// Which of the environment's tokens a command would rather have.
pub(super) enum Need {
    Read,
    Change,
}

pub(super) struct Node(pub(super) Service);

#[derive(Debug, Deserialize, thiserror::Error)]
#[error("{detail}")]
pub(super) struct Problem {
    pub(super) code: String,
    pub(super) detail: String,
}

impl Remote {
    pub(super) fn connect(&self, need: Need) -> Result<Node> {
        let names = match need {
            Need::Read => ["SEAWALL_TOKEN", "SEAWALL_READ_TOKEN", "SEAWALL_ADMIN_TOKEN"],
            Need::Change => ["SEAWALL_TOKEN", "SEAWALL_ADMIN_TOKEN", "SEAWALL_READ_TOKEN"],
        };
        let token = names.iter().find_map(|name| std::env::var(name).ok());
        let header =
            token.map(|token| ("authorization".into(), format!("Bearer {}", token.trim())));
        Ok(Node(Service::new(&self.url, &header.into_iter().collect())?))
    }
}

impl Node {
    pub(super) async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        let body = self.send(Method::GET, path, None).await?.collect();
        let body = timeout(PATIENCE, body).await.context("the node does not answer")??.to_bytes();
        serde_json::from_slice(&body).with_context(|| self.is_no_seawall())
    }

    /// Posts to `/v1/caches/{cache}/{action}`, and gives the body of a success as it arrives.
    pub(super) async fn post(&self, cache: &str, action: &str, body: &Value) -> Result<Incoming> {
        let path = format!("/v1/caches/{}/{action}", escape(cache));
        self.send(Method::POST, &path, Some(&Row::json(body.to_string()))).await
    }

    /// A refusal is a [`Problem`].
    async fn send(&self, method: Method, path: &str, body: Option<&Row>) -> Result<Incoming> {
        let sent = timeout(PATIENCE, self.0.send(method, path, body)).await;
        let sent = sent.context("the node does not answer")?;
        let (head, body) =
            sent.map_err(|error| anyhow!("{error}; is Seawall running there?"))?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        let body = timeout(PATIENCE, body.collect()).await??.to_bytes();
        let problem: Problem =
            serde_json::from_slice(&body).map_err(|_| anyhow!(self.is_no_seawall()))?;
        match problem.code.as_str() {
            "unauthorized" => bail!("the node wants a valid token; set SEAWALL_TOKEN"),
            _ => Err(problem.into()),
        }
    }

    fn is_no_seawall(&self) -> String {
        format!("{} does not answer as Seawall does; check --url", self.0.base)
    }
}
