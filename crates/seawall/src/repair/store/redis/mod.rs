//! A fleet's feed with its roll, and each shard's record, in Redis.

mod events;
mod feed;
mod lookout;
mod shards;
mod waiter;

pub(crate) use self::feed::RedisFeed;
pub(crate) use self::lookout::Lookout;
pub(crate) use self::shards::RedisShards;
