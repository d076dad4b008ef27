//! An HTTP service as an origin: 200 is a value, 404 and 410 are an absence, all else is an error.

mod body;
mod path;
mod service;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail, ensure};
use futures_util::{StreamExt, TryFutureExt};
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, ETAG, HeaderName, RETRY_AFTER};
use hyper::{Method, Response, StatusCode};
use seawall::{KeyScan, Origin, OriginError, WriteOutcome};
use tokio::time::timeout;
use tokio_util::codec::{FramedRead, LinesCodec};

use self::path::Template;
pub(crate) use self::path::escape;
pub(crate) use self::service::Service;
use super::{Bounds, Findings, PATIENCE, Rows};
use crate::config::CacheConfig;
use crate::key::{KeySpec, KeyType};
use crate::row::{Row, is_json};

/// A longer `ETag` is not kept.
const MAX_ETAG_BYTES: usize = 256;

struct Resource {
    service: Arc<Service>,
    path: Template,
    keys_path: Option<Template>,
    key: KeySpec,
    bounds: Bounds,
}

pub(super) fn rows(service: &Arc<Service>, config: &CacheConfig, bounds: Bounds) -> Result<Rows> {
    let resource = Resource::new(service, config, bounds)?;
    let (key, source) = (resource.key.clone(), [&*service.base, resource.path.as_str()].concat());
    Ok(Rows::new(resource, key, source))
}

/// Asks for one key and for the list of keys, and says what would keep the cache from working.
/// A config is often checked where its service is not running, so silence is only a note.
pub(super) async fn probe(
    service: &Arc<Service>,
    config: &CacheConfig,
    bounds: Bounds,
) -> Result<Findings> {
    let mut findings = Findings::default();
    let untried =
        |cause: String| format!("its origin could not be tried, and reads will fail: {cause}");
    match timeout(PATIENCE, Resource::new(service, config, bounds)?.probe()).await {
        Ok(Ok(())) => {}
        Ok(Err(error)) if !service.accepts_connections().await => {
            findings.notes.push(untried(error.to_string()))
        }
        Ok(Err(error)) => {
            findings
                .faults
                .push(format!("{error}; check the origin's `url` and `headers`, and the paths"));
        }
        Err(_) => findings.notes.push(untried(format!("no answer came within {PATIENCE:?}"))),
    }
    Ok(findings)
}

impl Resource {
    fn new(service: &Arc<Service>, config: &CacheConfig, bounds: Bounds) -> Result<Self> {
        ensure!(
            config.table.is_none()
                && config.load.is_none()
                && config.keys.is_none()
                && config.key.is_empty(),
            "`table`, `load`, `keys` and `key` are for a database; use `path` and `keys_path`"
        );
        let Some(path) = config.path.as_deref().filter(|path| path.contains("{key}")) else {
            bail!("set `path` to where a key's value is, such as \"/items/{{key}}\"");
        };
        let types = Some(config.key_type.clone()).filter(|types| !types.is_empty());
        Ok(Self {
            service: service.clone(),
            keys_path: config.keys_path.as_deref().map(Template::new).transpose()?,
            path: Template::new(path)?,
            key: KeySpec(types.unwrap_or(vec![KeyType::Text])),
            bounds,
        })
    }

    /// The key is one that the origin lists, or else a made-up one, which it may well refuse.
    async fn probe(&self) -> Result<(), OriginError> {
        let listed = match self.keys() {
            Some(mut keys) => keys.next().await.transpose()?.and_then(|mut keys| keys.pop()),
            None => None,
        };
        if let Some(key) = listed {
            return self.load(&key).await.map(drop);
        }
        let nil = uuid::Uuid::nil().to_string();
        let parts = self.key.0.iter().map(|kind| if *kind == KeyType::Uuid { &nil } else { "0" });
        let path = self.path.fill(&self.key.join(&parts.collect::<Vec<_>>())?);
        let response = self.service.get(&path.unwrap_or_default(), None).await?;
        match response.status() {
            status if is_absence(status) || is_about_the_key(status) => Ok(()),
            _ => expect_ok(&response),
        }
    }

    /// `held` is the value that the cache has, which is the answer if its `ETag` still holds.
    async fn read(&self, key: &str, held: Option<&Row>) -> Result<Option<Row>, OriginError> {
        let Some(path) = self.path.fill(key) else { return Ok(None) };
        let known = held.and_then(Row::etag);
        let response = self.service.get(&path, known).await?;
        let answer = match response.status() {
            StatusCode::NOT_MODIFIED if known.is_some() => Ok(held.cloned()),
            status if is_absence(status) => Ok(None),
            _ => match expect_ok(&response) {
                Ok(()) => return self.value(response).await.map(Some),
                Err(error) => Err(error),
            },
        };
        body::discard(response).await;
        answer
    }

    async fn value(&self, response: Response<Incoming>) -> Result<Row, OriginError> {
        let [kind, etag] = [CONTENT_TYPE, ETAG].map(|it| header(&response, it).map(str::to_owned));
        let row = Row::opaque(body::read(response, &self.bounds).await?, kind.as_deref());
        Ok(row.with_etag(etag.as_deref().filter(|etag| etag.len() <= MAX_ETAG_BYTES)))
    }

    async fn write(
        &self,
        method: Method,
        key: &str,
        body: Option<&Row>,
    ) -> Result<(), OriginError> {
        let path = self.path.fill(key).ok_or_else(|| {
            OriginError::bad_value("the origin could take this key for another path")
        })?;
        let status = self.service.send(method, &path, body).await?.status();
        let refusal = format!("the origin answered {status}");
        match status.as_u16() {
            // Accepted is not done: the old value could be read back, and kept.
            202 => Err(refusal.into()),
            200..300 => Ok(()),
            404 | 410 if body.is_none() => Ok(()),
            409 | 412 => Err(OriginError::conflict(refusal)),
            400 | 415 | 422 => Err(OriginError::bad_value(refusal)),
            400..500 => Err(OriginError::from(refusal).with_outcome(WriteOutcome::NotCommitted)),
            _ => Err(refusal.into()),
        }
    }

    async fn list(&self, path: &str) -> Result<KeyScan<'_, String>, OriginError> {
        let response = self.service.get(path, None).await?;
        expect_ok(&response)?;
        let kind = header(&response, CONTENT_TYPE);
        if let Some(kind) = kind.filter(|kind| is_json(kind) || kind.contains("html")) {
            return Err(
                format!("keys_path answered {kind}, not plain text with a key a line").into()
            );
        }
        let lines =
            FramedRead::new(body::unpacked(response)?, LinesCodec::new_with_max_length(1 << 16));
        let keys = lines.enumerate().filter_map(|(index, line)| {
            std::future::ready(
                line.map_err(OriginError::from)
                    .and_then(|line| self.key_on(index, &line))
                    .transpose(),
            )
        });
        Ok(keys.ready_chunks(10_000).map(|chunk| chunk.into_iter().collect()).boxed())
    }

    /// A line that is no key means that the list is something else, unless it is a heading.
    fn key_on(&self, index: usize, line: &str) -> Result<Option<String>, OriginError> {
        let line = line.trim_start_matches('\u{feff}');
        match self.key.canonical(line) {
            _ if line.trim().is_empty() => Ok(None),
            Ok(key) => Ok(Some(key.into_owned())),
            Err(_) if index == 0 && !line.contains(|c: char| c.is_ascii_digit()) => Ok(None),
            Err(error) => Err(format!("line {} of keys_path: {error}", index + 1).into()),
        }
    }
}

impl Origin<String, Row> for Resource {
    async fn load(&self, key: &String) -> Result<Option<Row>, OriginError> {
        self.read(key, None).await
    }

    async fn reload(&self, key: &String, held: &Row) -> Result<Option<Row>, OriginError> {
        self.read(key, Some(held)).await
    }

    fn keys(&self) -> Option<KeyScan<'_, String>> {
        Some(self.list(self.keys_path.as_ref()?.as_str()).try_flatten_stream().boxed())
    }

    async fn put(&self, key: &String, value: Row) -> Result<Row, OriginError> {
        self.write(Method::PUT, key, Some(&value)).await?;
        let stored = self.load(key).await.map_err(|e| e.with_outcome(WriteOutcome::Committed))?;
        stored.ok_or_else(|| {
            OriginError::conflict("the write left no value with this key")
                .with_outcome(WriteOutcome::Committed)
        })
    }

    async fn delete(&self, key: &String) -> Result<(), OriginError> {
        self.write(Method::DELETE, key, None).await
    }
}

fn header(response: &Response<Incoming>, name: HeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}

fn is_absence(status: StatusCode) -> bool {
    matches!(status, StatusCode::NOT_FOUND | StatusCode::GONE)
}

/// These refuse the one key, and say nothing of the origin's health.
fn is_about_the_key(status: StatusCode) -> bool {
    matches!(status.as_u16(), 400 | 403 | 414 | 422 | 451)
}

fn expect_ok(response: &Response<Incoming>) -> Result<(), OriginError> {
    let answered = || format!("the origin answered {}", response.status());
    let error = match response.status() {
        StatusCode::OK => return Ok(()),
        status if is_about_the_key(status) => OriginError::declined(answered()),
        _ => answered().into(),
    };
    Err(header(response, RETRY_AFTER)
        .and_then(wait)
        .into_iter()
        .fold(error, OriginError::with_retry_after))
}

/// `Retry-After` is a number of seconds, or a date.
fn wait(retry_after: &str) -> Option<Duration> {
    let until =
        || httpdate::parse_http_date(retry_after).ok()?.duration_since(SystemTime::now()).ok();
    retry_after.parse().map(Duration::from_secs).ok().or_else(until)
}
