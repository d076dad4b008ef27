//! Short names for long texts, the same on every node and in every release.

use ring::digest::{SHA256, digest};

pub(crate) fn short_hash(text: &str) -> String {
    data_encoding::HEXLOWER.encode(&digest(&SHA256, text.as_bytes()).as_ref()[..8])
}
