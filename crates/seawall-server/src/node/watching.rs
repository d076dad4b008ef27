//! Joins a cache to the tables whose changes must reach it, in its own origin and in any other.

use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::open::{Opened, Origins};
use crate::config::CacheConfig;
use crate::origin::follow::Enrolled;
use crate::origin::watch::{Plan, Tagger};
use crate::origin::{Connection, Findings, Rows};
use crate::suggest::nearest;

pub(super) struct Watching {
    pub(super) tagger: Tagger,
    pub(super) is_followed: bool,
    /// Following names every new key, so the gate may reject the others.
    pub(super) guards_gate: bool,
}

/// `origin` is the cache's own. The findings go to `rows`. `None` if an origin that the cache depends
/// on has a fault of its own.
pub(super) async fn watch(
    (name, config): (&str, &CacheConfig),
    origin: &str,
    origins: &mut Origins<'_>,
    mut rows: Rows,
) -> Result<Option<(Rows, Watching)>> {
    let mut plan = Plan::new(name, config, origin, &rows.key);
    if !make_plan(&mut plan, config, origin, origins, &mut rows.findings).await? {
        return Ok(None);
    }
    let (mut is_followed, mut guards_gate, mut lag) = (false, false, Duration::ZERO);
    let max_lag = config.max_lag.map(|span| span.into_inner());
    for (other, opened) in
        origins.iter_mut().filter_map(|(it, opened)| Some((*it, opened.as_mut()?)))
    {
        let is_watched = plan.watches_any_of(other);
        plan.join(other, &mut opened.watched);
        if is_watched || other == origin {
            lag = lag.max(opened.replica_lag);
        }
        let is_dependency =
            |it: &crate::config::DependsConfig| it.origin.as_deref().unwrap_or(origin) == other;
        match &mut opened.following {
            // Nothing says what a computed value was made from, unless its cache watches a table.
            Some(following) if is_watched || (other == origin && !config.computed) => {
                let enrolled;
                (rows.builder, enrolled) = following.enrol(&plan, max_lag, rows.builder).await?;
                let (findings, left_out) = (&mut rows.findings, |why| format!("is not followed: {why}"));
                match enrolled {
                    Enrolled::Followed { guards_gate: by_it } => {
                        (is_followed, guards_gate) = (true, guards_gate || by_it);
                    }
                    Enrolled::Unlogged(why) => findings.notes.insert(0, left_out(why)),
                    Enrolled::Refused(why) => findings.faults.push(left_out(why)),
                }
            }
            None if config.depends.iter().any(is_dependency) => rows.findings.notes.push(format!(
                "origin {other:?} is not followed, so `depends` hears only of writes through Seawall"
            )),
            _ => {}
        }
    }
    rows.builder = rows.builder.replica_lag(lag).tags_void_absences(plan.tags_void_absences());
    Ok(Some((rows, Watching { tagger: plan.tagger, is_followed, guards_gate })))
}

/// False if an origin that it needs has a fault.
async fn make_plan(
    plan: &mut Plan<'_>,
    config: &CacheConfig,
    origin: &str,
    origins: &Origins<'_>,
    findings: &mut Findings,
) -> Result<bool> {
    let own = origins.get(origin).and_then(Option::as_ref);
    match own {
        Some(Opened { connection: Connection::Http(_), .. }) if !config.tables.is_empty() => {
            findings.faults.push(
                "`tables` does nothing for an HTTP origin; use `depends`, with the database's `origin`".into(),
            );
        }
        Some(Opened { connection, following, .. }) => match plan.add_tables(connection).await {
            // Only following cannot do without them.
            Err(fault) if following.is_none() => findings.faults.push(format!("{fault:#}")),
            added => added?,
        },
        None => {}
    }
    for depends in &config.depends {
        let wanted = depends.origin.as_deref().unwrap_or(origin);
        let added = match origins.get(wanted) {
            Some(Some(Opened { connection: Connection::Http(_), .. })) => {
                bail!("`depends` on {}: set its `origin` to the database's", depends.table)
            }
            Some(Some(opened)) => plan.add_dependency(depends, wanted, &opened.connection).await,
            Some(None) => return Ok(false),
            None => {
                let cure = nearest(wanted, origins.keys().copied());
                bail!("`depends` on {}: there is no origin {wanted:?}; {cure}", depends.table)
            }
        };
        added.with_context(|| format!("`depends` on {}", depends.table))?;
    }
    if let Some(Opened { connection, following, .. }) = own {
        following.iter().for_each(|following| following.offer_rows(plan));
        findings.extend(plan.review(connection, following.is_some()).await?);
    }
    Ok(true)
}
