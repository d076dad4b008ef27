//! Streams every key from one snapshot.

use futures_util::{StreamExt, TryFutureExt, stream};
use seawall::{KeyScan, OriginError};

use super::pool::{Pool, failure};
use crate::key::KeySpec;
use crate::origin::table::list;

/// The query that spells the keys of `select`, which gives one column for each part.
pub(super) fn statement(spec: &KeySpec, select: &str) -> String {
    let names = list(&spec.0, ", ", |i, _| format!("c{i}"));
    let spelled = list(&spec.0, ", ", |i, _| format!("c{i}::text"));
    format!("SELECT {spelled} FROM ({select}\n) k({names}) WHERE ({names}) IS NOT NULL")
}

pub(super) fn start<'a>(pool: &'a Pool, spec: &'a KeySpec, sql: &'a str) -> KeyScan<'a, String> {
    let opened = async move {
        let session = pool.long_session().await?;
        let rows = session.query_raw(sql, std::iter::empty::<&str>()).await.map_err(failure)?;
        let chunks = rows.ready_chunks(10_000).boxed();
        Ok::<_, OriginError>(stream::try_unfold(
            (session, chunks),
            move |(session, mut chunks)| async move {
                let Some(chunk) = chunks.next().await else {
                    session.done();
                    return Ok(None);
                };
                let mut keys = Vec::with_capacity(chunk.len());
                for row in chunk {
                    let row = row.map_err(failure)?;
                    let parts: Vec<&str> = (0..row.len()).map(|i| row.get(i)).collect();
                    // A row whose key is not of the key type cannot be asked for.
                    keys.extend(spec.join(&parts));
                }
                Ok(Some((keys, (session, chunks))))
            },
        ))
    };
    opened.try_flatten_stream().boxed()
}
