//! What the server caches: a row as JSON text, or an HTTP origin's bytes.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub(crate) const JSON: &str = "application/json";

/// The body and, unless the server made the JSON itself, its content type. This is a stored
/// format: nodes exchange it through Redis.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Row(Bytes, Option<String>);

impl Row {
    pub(crate) fn json(text: impl Into<Vec<u8>>) -> Self {
        Self(text.into().into_boxed_slice().into(), None)
    }

    /// Copies the body, which may be a slice of a far larger read buffer.
    pub(crate) fn opaque(body: &[u8], content_type: Option<&str>) -> Self {
        let content_type = content_type.unwrap_or("application/octet-stream");
        Self(Bytes::copy_from_slice(body), Some(content_type.into()))
    }

    pub(crate) fn body(&self) -> &Bytes {
        &self.0
    }

    pub(crate) fn content_type(&self) -> &str {
        self.1.as_deref().unwrap_or(JSON)
    }

    /// Whether the bytes are someone else's, and so could be anything.
    pub(crate) fn is_opaque(&self) -> bool {
        self.1.is_some()
    }
}

/// Whether a `Content-Type` names JSON.
pub(crate) fn is_json(content_type: &str) -> bool {
    let essence = content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
    essence == JSON || essence.ends_with("+json")
}
