//! Streams every key from one snapshot.

use anyhow::{Context, anyhow};
use futures_util::{FutureExt, StreamExt, stream};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Error};
use seawall::{KeyScan, OriginError};
use tokio::sync::mpsc::{Sender, channel};

use tokio::time::timeout;

use super::error::{describe, failure};
use super::{Pool, json};
use crate::key::KeySpec;
use crate::origin::custom::ensure_width;

const CHUNK: usize = 10_000;

type Chunk = Result<Vec<String>, OriginError>;

/// `sql` gives one column for each part of the key.
pub(super) fn start<'a>(pool: &'a Pool, spec: &'a KeySpec, sql: &'a str) -> KeyScan<'a, String> {
    // A result borrows its connection, so a future that owns both hands the chunks over.
    let (chunks, mut received) = channel(1);
    let whole = async move {
        let mut session = pool.long_session().await?;
        let outcome = read(session.start(), spec, sql, chunks).await;
        session.stop(&outcome);
        outcome.map_err(failure)
    };
    let received = stream::poll_fn(move |context| received.poll_recv(context));
    stream::select(received, whole.into_stream()).boxed()
}

/// Gives the keys after the last full chunk.
async fn read(
    conn: &mut Conn,
    spec: &KeySpec,
    sql: &str,
    chunks: Sender<Chunk>,
) -> Result<Vec<String>, Error> {
    let mut rows = conn.query_iter(sql).await?;
    let (mut keys, mut seen) = (Vec::new(), 0);
    while let Some(row) = rows.next().await? {
        keys.extend(json::key(spec, &row));
        seen += 1;
        if seen % CHUNK == 0 {
            let _ = chunks.send(Ok(std::mem::take(&mut keys))).await;
        }
    }
    Ok(keys)
}

pub(crate) async fn keys_by(
    pool: &Pool,
    sql: &str,
    spec: &KeySpec,
    most: usize,
) -> anyhow::Result<Vec<String>> {
    let mut session = pool.long_session().await.map_err(|error| anyhow!("{error}"))?;
    // The session is left running, so it is killed when it is dropped, and never used again.
    let (conn, mut keys) = (session.start(), Vec::new());
    let read = async {
        conn.query_drop("SET SESSION TRANSACTION READ ONLY").await?;
        // Only a single statement can be prepared.
        conn.prep(format!("SELECT 1 FROM ({sql}\n) k")).await?;
        let width = conn.prep(sql).await?.columns().len();
        let mut rows = conn.query_iter(sql).await?;
        while keys.len() < most
            && width == spec.0.len()
            && let Some(row) = rows.next().await?
        {
            keys.extend(json::key(spec, &row));
        }
        Ok(width)
    };
    let width =
        timeout(pool.timeout, read).await.context("the query took longer than `timeout`")?;
    ensure_width(width.map_err(|error| anyhow!(describe(&error)))?, spec.0.len())?;
    Ok(keys)
}
