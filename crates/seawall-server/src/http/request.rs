//! Takes the cache, the key and the body out of a request, within their limits.

use std::borrow::Cow;

use axum::body::{Body, HttpBody};
use axum::http::header::{
    CONTENT_ENCODING, CONTENT_RANGE, IF_MATCH, IF_NONE_MATCH, IF_UNMODIFIED_SINCE,
};
use axum::http::{HeaderMap, StatusCode, Uri};
use http_body_util::BodyExt;
use percent_encoding::percent_decode_str;
use seawall::Reservation;

use super::App;
use super::problem::Problem;
use crate::node::Served;

const FIRST_PART: usize = 8 << 10;

impl App {
    /// The body, and the memory that it holds. A client who only announces a length takes none. Once
    /// it has sent [`FIRST_PART`], there must be room for as many `copies` of the whole as the request
    /// will need. Otherwise a crowd of uploads would each get a part, and none would finish.
    pub(super) async fn body(
        &self,
        headers: &HeaderMap,
        mut body: Body,
        (limit, copies): (u64, u64),
    ) -> Result<(Vec<u8>, Reservation), Problem> {
        let mut codings = headers.get_all(CONTENT_ENCODING).iter().map(|it| it.as_bytes());
        if codings.any(|it| !it.is_empty() && !it.eq_ignore_ascii_case(b"identity")) {
            let detail = "send the body uncompressed, with no Content-Encoding";
            return Err(Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "bad_encoding", detail));
        }
        let too_large =
            || Problem::too_large(format!("the body is over the limit of {limit} bytes"));
        if body.size_hint().lower() > limit {
            return Err(too_large());
        }
        let announced = body.size_hint().exact().map(|length| length as usize);
        let most = announced.unwrap_or(limit as usize);
        let whole = async {
            let (mut bytes, memory) = (Vec::new(), self.memory.reserve());
            while let Some(frame) = body.frame().await {
                let part = frame.map_err(Problem::bad_request)?.into_data().unwrap_or_default();
                let length = bytes.len() + part.len();
                if length > most {
                    return Err(too_large());
                }
                if length > bytes.capacity() {
                    let doubled = (2 * bytes.capacity()).clamp(length, most);
                    let capacity = announced.filter(|_| length > FIRST_PART).unwrap_or(doubled);
                    memory.grow(copies * (capacity - bytes.capacity()) as u64).await?;
                    bytes.reserve_exact(capacity - bytes.len());
                }
                bytes.extend_from_slice(&part);
            }
            Ok((bytes, memory))
        };
        let slow = |_| {
            Problem::new(StatusCode::REQUEST_TIMEOUT, "slow_client", "the body came too slowly")
        };
        tokio::time::timeout(self.client_timeout, whole).await.map_err(slow)?
    }
}

/// Refuses a write that asks to be conditional or partial, since it would be neither.
pub(super) fn ensure_unconditional(headers: &HeaderMap) -> Result<(), Problem> {
    let conditions = [IF_MATCH, IF_NONE_MATCH, IF_UNMODIFIED_SINCE, CONTENT_RANGE];
    match conditions.into_iter().find(|name| headers.contains_key(name)) {
        None => Ok(()),
        Some(name) => Err(Problem::bad_request(format!(
            "a write cannot have the header {name}, and nothing was written; make such a write in \
             the origin itself, and then invalidate the key"
        ))),
    }
}

/// The canonical form of the key in `/v1/caches/{cache}/keys/{key}`.
pub(super) fn key<'a>(uri: &'a Uri, served: &Served) -> Result<Cow<'a, str>, seawall::Error> {
    match spelling(uri)? {
        Cow::Borrowed(text) => served.key.canonical(text),
        Cow::Owned(text) => Ok(served.key.canonical(&text)?.into_owned().into()),
    }
}

/// That key as the client spelled it.
pub(super) fn spelling(uri: &Uri) -> Result<Cow<'_, str>, seawall::Error> {
    let escaped = uri.path().splitn(6, '/').nth(5).unwrap_or_default();
    let text = percent_decode_str(escaped).decode_utf8();
    text.map_err(|_| seawall::Error::bad_key("the key is not UTF-8"))
}
