//! What the server caches: a row as JSON text, or an HTTP origin's bytes.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub(crate) const JSON: &str = "application/json";

/// The body and, unless the server made the JSON itself, its content type. This is a stored
/// format: nodes exchange it through Redis. The body of a write also has its key as spelled.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Row(Bytes, Option<String>, #[serde(skip)] Option<Box<str>>);

impl Row {
    pub(crate) fn json(text: impl Into<Vec<u8>>) -> Self {
        Self(text.into().into_boxed_slice().into(), None, None)
    }

    /// Copies the body, which may be a slice of a far larger read buffer.
    pub(crate) fn opaque(body: &[u8], content_type: Option<&str>) -> Self {
        let content_type = content_type.unwrap_or("application/octet-stream");
        Self(Bytes::copy_from_slice(body), Some(content_type.into()), None)
    }

    /// Notes how a writer spelled the key, so that a new row keeps its letter case and accents.
    pub(crate) fn spelled(self, key: &str) -> Self {
        Self(self.0, self.1, Some(key.into()))
    }

    pub(crate) fn spelling(&self) -> Option<&str> {
        self.2.as_deref()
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

impl PartialEq for Row {
    fn eq(&self, other: &Self) -> bool {
        (&self.0, &self.1) == (&other.0, &other.1)
    }
}

/// Whether a `Content-Type` names JSON.
pub(crate) fn is_json(content_type: &str) -> bool {
    let essence = content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
    essence == JSON || essence.ends_with("+json")
}
