//! Errors as `application/problem+json` (RFC 9457), each with a stable `code`.

use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use seawall::{ErrorKind, WriteOutcome};
use serde::Serialize;

#[derive(Debug, Serialize, utoipa::ToSchema)]
pub(crate) struct Problem {
    pub(super) status: u16,
    title: &'static str,
    pub(crate) code: &'static str,
    pub(crate) detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) outcome: Option<&'static str>,
    /// `Retry-After` has only whole seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) retry_after_ms: Option<u64>,
}

impl Problem {
    pub(super) fn new(status: StatusCode, code: &'static str, detail: impl ToString) -> Self {
        let (title, detail) = (status.canonical_reason().unwrap_or_default(), detail.to_string());
        Self { status: status.as_u16(), title, code, detail, outcome: None, retry_after_ms: None }
    }

    pub(super) fn bad_request(detail: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad_request", detail)
    }

    pub(crate) fn unknown_cache(detail: String) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "unknown_cache", detail)
    }

    pub(crate) fn unknown_list(detail: String) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "unknown_list", detail)
    }

    pub(crate) fn bad_group(detail: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad_group", detail)
    }

    pub(super) fn too_large(detail: impl ToString) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", detail)
    }
}

impl From<seawall::Error> for Problem {
    fn from(error: seawall::Error) -> Self {
        let (status, code) = match error.kind() {
            ErrorKind::BadKey => (StatusCode::BAD_REQUEST, "bad_key"),
            ErrorKind::BadValue => (StatusCode::BAD_REQUEST, "bad_value"),
            ErrorKind::Conflict => (StatusCode::CONFLICT, "conflict"),
            ErrorKind::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
            ErrorKind::Throttled => (StatusCode::TOO_MANY_REQUESTS, "throttled"),
            ErrorKind::Overloaded => (StatusCode::SERVICE_UNAVAILABLE, "overloaded"),
            ErrorKind::Store => (StatusCode::SERVICE_UNAVAILABLE, "store_unavailable"),
            ErrorKind::Closed => (StatusCode::SERVICE_UNAVAILABLE, "shutting_down"),
            ErrorKind::Timeout => (StatusCode::GATEWAY_TIMEOUT, "origin_timeout"),
            _ => (StatusCode::BAD_GATEWAY, "origin_error"),
        };
        let outcome = error.write_outcome().map(|outcome| match outcome {
            WriteOutcome::Committed => "committed",
            WriteOutcome::NotCommitted => "not_committed",
            WriteOutcome::Unknown => "unknown",
        });
        let retry_after_ms =
            error.retry_after().map(|wait| wait.as_micros().div_ceil(1000).max(1) as u64);
        Self { outcome, retry_after_ms, ..Self::new(status, code, error) }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::BAD_GATEWAY);
        let mut response = (status, axum::Json(&self)).into_response();
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
        if matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
            let seconds = self.retry_after_ms.unwrap_or_default().div_ceil(1000);
            headers.insert(RETRY_AFTER, seconds.max(1).into());
        } else if status == StatusCode::UNAUTHORIZED {
            headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

pub(super) async fn no_route(uri: Uri) -> Problem {
    let detail = "there is no such route; a key is at /v1/caches/{cache}/keys/{key}";
    // Under /keys/, 404 means absent and nothing else.
    let under_keys = uri.path().split('/').any(|segment| segment == "keys");
    Problem::new(
        if under_keys { StatusCode::BAD_REQUEST } else { StatusCode::NOT_FOUND },
        "no_route",
        detail,
    )
}

pub(super) async fn no_method(method: Method) -> Problem {
    Problem::new(
        StatusCode::METHOD_NOT_ALLOWED,
        "no_method",
        format!("this route does not take {method}"),
    )
}
