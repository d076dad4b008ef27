//! The `Cache-Status` of RFC 9211.

use std::time::Duration;

use seawall::Source;

pub(super) fn status_of(
    source: Source,
    fresh_for: Duration,
    stale_for: Option<Duration>,
) -> String {
    let ttl = match stale_for {
        Some(span) => -(span.as_secs() as i64) - 1,
        None => fresh_for.as_secs() as i64,
    };
    match source {
        Source::Filter => "seawall; hit; detail=filter".into(),
        Source::Local => format!("seawall; hit; ttl={ttl}; detail=local"),
        Source::Store => format!("seawall; hit; ttl={ttl}; detail=store"),
        _ => format!("seawall; fwd=miss; ttl={ttl}; detail=origin"),
    }
}
