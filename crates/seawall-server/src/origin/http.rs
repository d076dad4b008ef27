//! An HTTP service as an origin: 200 is a value, 404 and 410 are an absence, all else is an error.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures_util::{StreamExt, TryFutureExt, TryStreamExt};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper::header::{AUTHORIZATION, CONTENT_ENCODING, CONTENT_TYPE, HeaderMap, HeaderName};
use hyper::{Method, Request, Response, StatusCode, Uri};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use seawall::{KeyScan, Origin, OriginError, WriteOutcome};
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::StreamReader;
use url::{Position, Url};

use super::tls::{self, Verify};
use super::{Rows, table, with_causes};
use crate::config::CacheConfig;
use crate::key::{KeySpec, KeyType};
use crate::row::{Row, is_json};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Makes `text` one segment of a path, or one value of a query.
pub(crate) fn escape(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

/// A base URL, and a pool of connections to it. Redirects are not followed.
pub(crate) struct Service {
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    /// Without credentials or a final slash.
    pub(crate) base: String,
    headers: HeaderMap,
}

impl Service {
    pub(crate) fn new(url: &str, extra: &BTreeMap<String, String>) -> Result<Self> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.context("the URL is malformed; write it as http://host:port")?;
        ensure!(url.query().is_none(), "the URL has a query; put that in the cache's `path`");
        let mut headers = HeaderMap::new();
        if !url.username().is_empty() || url.password().is_some() {
            let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
            let pair = BASE64_STANDARD.encode(percent_decode_str(&pair).collect::<Vec<_>>());
            headers.insert(AUTHORIZATION, format!("Basic {pair}").parse()?);
        }
        for (name, value) in extra {
            let header = name.parse::<HeaderName>().ok().zip(value.parse().ok());
            headers.extend([header.with_context(|| format!("the header {name:?} is malformed"))?]);
        }
        // A plain URL never uses this, and should not need the system's certificates.
        let verify = if url.scheme() == "https" { Verify::IssuerAndName } else { Verify::Nothing };
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls::client(verify, None)?);
        let connector = connector.https_or_http().enable_http1().wrap_connector(tcp);
        let rest = url[Position::BeforeHost..Position::AfterPath].trim_end_matches('/');
        Ok(Self {
            client: Client::builder(TokioExecutor::new())
                .pool_timer(TokioTimer::new())
                .build(connector),
            base: format!("{}://{rest}", url.scheme()),
            headers,
        })
    }

    pub(crate) async fn send(
        &self,
        method: Method,
        path: &str,
        body: Option<&Row>,
    ) -> Result<Response<Incoming>, OriginError> {
        let mut request = Request::builder().method(method).uri(format!("{}{path}", self.base));
        if let Some(body) = body {
            request = request.header(CONTENT_TYPE, body.content_type());
        }
        let mut request =
            request.body(Full::new(body.map_or(Vec::new(), |row| row.body().into()).into()))?;
        request.headers_mut().extend(self.headers.clone());
        self.client.request(request).await.map_err(|error| {
            let cause = std::error::Error::source(&error).map_or(error.to_string(), with_causes);
            let failure =
                OriginError::from(format!("the request to {} failed: {cause}", self.base));
            if error.is_connect() {
                failure.with_outcome(WriteOutcome::NotCommitted)
            } else {
                failure
            }
        })
    }
}

struct Resource {
    service: Arc<Service>,
    path: String,
    keys_path: Option<String>,
    key: KeySpec,
    max_value: usize,
}

pub(super) fn rows(service: &Arc<Service>, name: &str, config: &CacheConfig) -> Result<Rows> {
    ensure!(
        config.table.is_none()
            && config.load.is_none()
            && config.keys.is_none()
            && config.key.is_empty(),
        "`table`, `load`, `keys` and `key` are for a database; use `path` and `keys_path`"
    );
    let Some(path) = config.path.clone().filter(|path| path.contains("{key}")) else {
        bail!("set `path` to where a key's value is, such as \"/items/{{key}}\"");
    };
    for path in config.keys_path.iter().chain([&path]) {
        let valid = path.starts_with('/') && path.replace("{key}", "k").parse::<Uri>().is_ok();
        ensure!(valid, "the path {path:?} must start with / and be percent-encoded");
    }
    let key = KeySpec(if config.key_type.is_empty() {
        vec![KeyType::Text]
    } else {
        config.key_type.clone()
    });
    let source = format!("{}{path}", service.base);
    let (keys_path, max_value) = (config.keys_path.clone(), config.max_value() as usize);
    let resource =
        Resource { service: service.clone(), path, keys_path, key: key.clone(), max_value };
    Ok(Rows::new(name, resource, key, source))
}

impl Resource {
    /// `None` for a key that a server would take for another place: the list, or its parent.
    fn path_of(&self, key: &str) -> Option<String> {
        (!matches!(key, "" | "." | "..")).then(|| self.path.replace("{key}", &escape(key)))
    }

    async fn write(
        &self,
        method: Method,
        key: &str,
        body: Option<&Row>,
    ) -> Result<(), OriginError> {
        let path =
            self.path_of(key).ok_or_else(|| OriginError::bad_value("no URL can name this key"))?;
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
        let response = self.service.send(Method::GET, path, None).await?;
        check_whole(&response)?;
        if let Some(kind) = content_type(&response).filter(|k| is_json(k) || k.contains("html")) {
            return Err(
                format!("keys_path answered {kind}, not plain text with a key a line").into()
            );
        }
        let body = StreamReader::new(
            response.into_body().into_data_stream().map_err(std::io::Error::other),
        );
        let lines = FramedRead::new(body, LinesCodec::new_with_max_length(1 << 16));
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
        let Some(path) = self.path_of(key) else { return Ok(None) };
        let response = self.service.send(Method::GET, &path, None).await?;
        let (status, whole) = (response.status(), check_whole(&response));
        let kind = content_type(&response).map(str::to_owned);
        // Reading every body to its end is what lets the connection be used again.
        let body = Limited::new(response.into_body(), self.max_value).collect().await;
        if matches!(status, StatusCode::NOT_FOUND | StatusCode::GONE) {
            return Ok(None);
        }
        whole?;
        match body {
            Ok(body) => Ok(Some(Row::opaque(&body.to_bytes(), kind.as_deref()))),
            Err(error) if error.is::<LengthLimitError>() => Err(OriginError::too_large(format!(
                "the value is over max_value, {} bytes",
                self.max_value
            ))),
            Err(error) => Err(with_causes(&*error).into()),
        }
    }

    fn keys(&self) -> Option<KeyScan<'_, String>> {
        Some(self.list(self.keys_path.as_ref()?).try_flatten_stream().boxed())
    }

    async fn put(&self, key: &String, value: Row) -> Result<Row, OriginError> {
        self.write(Method::PUT, key, Some(&value)).await?;
        let stored = self.load(key).await.map_err(|e| e.with_outcome(WriteOutcome::Committed))?;
        stored.ok_or_else(table::vanished)
    }

    async fn delete(&self, key: &String) -> Result<(), OriginError> {
        self.write(Method::DELETE, key, None).await
    }
}

fn content_type(response: &Response<Incoming>) -> Option<&str> {
    response.headers().get(CONTENT_TYPE)?.to_str().ok()
}

/// Whether the body is the thing itself.
fn check_whole(response: &Response<Incoming>) -> Result<(), OriginError> {
    match response.headers().get(CONTENT_ENCODING) {
        // These are about the one key, and say nothing of the origin's health.
        _ if matches!(response.status().as_u16(), 400 | 403 | 414 | 422 | 451) => {
            Err(OriginError::declined(format!("the origin answered {}", response.status())))
        }
        _ if response.status() != StatusCode::OK => {
            Err(format!("the origin answered {}", response.status()).into())
        }
        Some(coding) if coding != "identity" => {
            Err(format!("the origin sent {coding:?} content, which was not asked for").into())
        }
        _ => Ok(()),
    }
}
