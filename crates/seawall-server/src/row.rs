//! What the server caches: a row as JSON text, or the bytes of an HTTP origin or an application.

use serde::{Deserialize, Serialize, Serializer};
use serde_bytes::{ByteBuf, Bytes};

pub(crate) const JSON: &str = "application/json";

/// The body and, unless the server made the JSON itself, its content type. It is kept small, since
/// there is one for each entry.
#[derive(Debug, Clone, Deserialize)]
#[serde(from = "Stored")]
pub(crate) struct Row(Box<[u8]>, Option<Box<Opaque>>);

#[derive(Debug, Clone)]
struct Opaque {
    content_type: String,
    etag: Option<Box<str>>,
    spelling: Option<Box<str>>,
    tags: Box<[String]>,
}

/// A row as nodes exchange it through Redis. Version 1 is the body and the content type. Version 2
/// adds the origin's `ETag`, and is written only for a row that has one. Version 3 adds a computed
/// value's tags, in the same way.
#[derive(Deserialize)]
struct Stored(
    ByteBuf,
    Option<String>,
    #[serde(default)] Option<Box<str>>,
    #[serde(default)] Box<[String]>,
);

impl From<Stored> for Row {
    fn from(Stored(body, content_type, etag, tags): Stored) -> Self {
        let opaque =
            content_type.map(|content_type| Opaque { content_type, etag, spelling: None, tags });
        Self(body.into_vec().into(), opaque.map(Box::new))
    }
}

impl Serialize for Row {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (body, content_type) =
            (Bytes::new(&self.0), self.1.as_ref().map(|it| &it.content_type));
        match (self.etag(), self.tags()) {
            (None, []) => (body, content_type).serialize(serializer),
            (etag, []) => (body, content_type, etag).serialize(serializer),
            (etag, tags) => (body, content_type, etag, tags).serialize(serializer),
        }
    }
}

impl Row {
    pub(crate) fn json(text: impl AsRef<[u8]>) -> Self {
        Self(text.as_ref().into(), None)
    }

    pub(crate) fn opaque(body: impl Into<Box<[u8]>>, content_type: Option<&str>) -> Self {
        let content_type = content_type.unwrap_or("application/octet-stream").into();
        let opaque = Opaque { content_type, etag: None, spelling: None, tags: Box::default() };
        Self(body.into(), Some(Box::new(opaque)))
    }

    pub(crate) fn with_etag(mut self, etag: Option<&str>) -> Self {
        self.1.iter_mut().for_each(|opaque| opaque.etag = etag.map(Box::from));
        self
    }

    /// What an HTTP origin called this version of the value.
    pub(crate) fn etag(&self) -> Option<&str> {
        self.1.as_ref()?.etag.as_deref()
    }

    pub(crate) fn with_tags(mut self, tags: Vec<String>) -> Self {
        if let Some(opaque) = &mut self.1 {
            opaque.tags = tags.into();
        }
        self
    }

    /// The tags that a computed value was filled with.
    pub(crate) fn tags(&self) -> &[String] {
        self.1.as_ref().map_or(&[], |opaque| &opaque.tags)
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

impl seawall::Packed for Row {
    #[inline]
    fn body(&self) -> &[u8] {
        &self.0
    }

    fn is_only_body(&self) -> bool {
        !self.is_opaque()
    }

    fn from_body(body: &[u8]) -> Self {
        Self::json(body)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_stored_version_is_written_and_read_as_pinned() {
        let page = || Row::opaque(*b"x", Some("a/b"));
        for (row, stored) in [
            (Row::json("1"), &b"\x92\xc4\x011\xc0"[..]),
            (page(), b"\x92\xc4\x01x\xa3a/b"),
            (page().with_etag(Some("\"7\"")), b"\x93\xc4\x01x\xa3a/b\xa3\"7\""),
            (page().with_tags(vec!["t".into()]), b"\x94\xc4\x01x\xa3a/b\xc0\x91\xa1t"),
        ] {
            assert_eq!(rmp_serde::to_vec_named(&row).unwrap(), stored);
            let read: Row = rmp_serde::from_slice(stored).unwrap();
            assert_eq!((&read, read.etag(), read.tags()), (&row, row.etag(), row.tags()));
        }
    }
}
