//! One cache's keys in Redis.

mod keys;
mod names;
pub(crate) mod revision;

pub(crate) use self::keys::{RedisKeys, invalidate};
pub(crate) use self::names::Names;
