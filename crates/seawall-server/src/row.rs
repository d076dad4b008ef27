//! What the server caches: a row as JSON text, or an HTTP origin's bytes.

use serde::{Deserialize, Serialize};

pub(crate) const JSON: &str = "application/json";

/// The body and, unless the server made the JSON itself, its content type. This is a stored
/// format: nodes exchange it through Redis. It is kept small, since there is one for each entry.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Row(#[serde(with = "serde_bytes")] Box<[u8]>, Option<Box<Opaque>>);

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(transparent)]
struct Opaque {
    content_type: String,
    #[serde(skip)]
    spelling: Option<Box<str>>,
}

impl Row {
    pub(crate) fn json(text: impl AsRef<[u8]>) -> Self {
        Self(text.as_ref().into(), None)
    }

    pub(crate) fn opaque(body: &[u8], content_type: Option<&str>) -> Self {
        let content_type = content_type.unwrap_or("application/octet-stream").into();
        Self(body.into(), Some(Box::new(Opaque { content_type, spelling: None })))
    }

    /// Notes how a writer spelled the key, so that a new row keeps its letter case and accents.
    pub(crate) fn spelled(mut self, key: &str) -> Self {
        self.1.iter_mut().for_each(|opaque| opaque.spelling = Some(key.into()));
        self
    }

    pub(crate) fn spelling(&self) -> Option<&str> {
        self.1.as_ref()?.spelling.as_deref()
    }

    pub(crate) fn body(&self) -> &[u8] {
        &self.0
    }

    pub(crate) fn content_type(&self) -> &str {
        self.1.as_ref().map_or(JSON, |opaque| &opaque.content_type)
    }

    /// Whether the bytes are someone else's, and so could be anything.
    pub(crate) fn is_opaque(&self) -> bool {
        self.1.is_some()
    }
}

impl PartialEq for Row {
    fn eq(&self, other: &Self) -> bool {
        (self.body(), self.content_type()) == (other.body(), other.content_type())
    }
}

/// Whether a `Content-Type` names JSON.
pub(crate) fn is_json(content_type: &str) -> bool {
    let essence = content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
    essence == JSON || essence.ends_with("+json")
}
