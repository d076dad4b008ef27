//! Errors as `application/problem+json` (RFC 9457), each with a stable `code`.

use axum::http::header::{ALLOW, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use serde::Serialize;

use crate::node::{Code, Failure, NOT_COMMITTED};

#[derive(Debug, Serialize, utoipa::ToSchema)]
pub(super) struct Problem {
    pub(super) status: u16,
    title: &'static str,
    pub(super) code: &'static str,
    pub(super) detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) outcome: Option<&'static str>,
    /// `Retry-After` has only whole seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) retry_after_ms: Option<u64>,
}

impl Problem {
    pub(super) fn new(status: StatusCode, code: &'static str, detail: impl ToString) -> Self {
        let (title, detail) = (status.canonical_reason().unwrap_or_default(), detail.to_string());
        Self { status: status.as_u16(), title, code, detail, outcome: None, retry_after_ms: None }
    }

    pub(super) fn bad_request(detail: impl ToString) -> Self {
        Failure::new(Code::BadRequest, detail).into()
    }

    /// For a write that was refused before it began.
    pub(super) fn not_committed(mut self) -> Self {
        self.outcome = Some(NOT_COMMITTED);
        self
    }

    pub(super) fn too_large(detail: impl ToString) -> Self {
        Failure::new(Code::TooLarge, detail).into()
    }
}

impl From<Failure> for Problem {
    fn from(Failure { code, detail, outcome, retry_after_ms }: Failure) -> Self {
        let status = match code {
            Code::BadRequest
            | Code::UnknownCache
            | Code::UnknownList
            | Code::BadGroup
            | Code::BadKey
            | Code::BadToken
            | Code::BadValue => StatusCode::BAD_REQUEST,
            Code::Forbidden => StatusCode::FORBIDDEN,
            Code::ReadOnly => StatusCode::METHOD_NOT_ALLOWED,
            Code::Conflict => StatusCode::CONFLICT,
            Code::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Code::Throttled => StatusCode::TOO_MANY_REQUESTS,
            Code::Overloaded | Code::StoreUnavailable | Code::ShuttingDown => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            Code::OriginTimeout => StatusCode::GATEWAY_TIMEOUT,
            Code::OriginError => StatusCode::BAD_GATEWAY,
        };
        Self { outcome, retry_after_ms, ..Self::new(status, code.name(), detail) }
    }
}

impl From<seawall::Error> for Problem {
    fn from(error: seawall::Error) -> Self {
        Failure::from(error).into()
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::BAD_GATEWAY);
        let mut response = (status, axum::Json(&self)).into_response();
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
        if matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE)
            || self.retry_after_ms.is_some()
        {
            let seconds = self.retry_after_ms.unwrap_or_default().div_ceil(1000);
            headers.insert(RETRY_AFTER, seconds.max(1).into());
        } else if status == StatusCode::UNAUTHORIZED {
            headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        } else if self.code == Code::ReadOnly.name() {
            headers.insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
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
