//! What is wrong with a running node, in sentences for people. One cause is one sentence, however
//! many caches it touches.

use std::collections::BTreeMap;

use seawall::{Stats, StoreStatus};

use crate::node::Node;

/// A sentence names at most this many caches and lists. Each one's own status has the rest.
const MOST_NAMED: usize = 5;

/// A cache's or a list's calls are failing, or its reads are being refused.
pub(super) struct Trouble {
    pub(super) kind: Kind,
    /// As `cache "products"`.
    pub(super) subjects: Vec<String>,
    pub(super) sentence: String,
}

/// The graver comes last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Refusing,
    Failing,
    /// It could not be opened when the node started.
    Unopened,
}

/// Subjects, by what they have in common.
type Groups<T> = BTreeMap<T, Vec<String>>;

/// Empty while all is well.
pub(crate) fn degraded(node: &Node) -> Vec<String> {
    let caches = node.caches.iter().map(|(name, it)| (format!("cache {name:?}"), it.cache.stats()));
    let caches: Vec<_> = caches.collect();
    let mut faults = of_store(node.store.as_ref().map(|store| store.status()), &caches);
    faults.extend(troubles(node).into_iter().map(|trouble| trouble.sentence));
    for (origin, followed) in node.following().into_iter().filter(|it| !it.1.status.current) {
        let why = followed.status.error.unwrap_or("it has not caught up".into());
        faults.push(format!(
            "following origin {origin:?} is behind, so values may be old, and keys that do not exist \
             reach the database: {why}"
        ));
    }
    faults.extend(of_upkeep(&caches));
    faults
}

pub(super) fn troubles(node: &Node) -> Vec<Trouble> {
    let opened = node.caches.iter().filter(|(name, _)| !node.unopened.contains_key(*name));
    let caches = opened.map(|(name, served)| {
        let stats = served.cache.stats();
        (format!("cache {name:?}"), &served.origin, stats.failing, stats.refusing)
    });
    let lists = node.lists.iter().map(|(name, listed)| {
        let stats = listed.list.stats();
        (format!("list {name:?}"), &listed.served.origin, stats.failing, stats.refusing)
    });
    // An origin whose breaker is open is one cause, in whatever words each cache last heard of it.
    let open = node.budgets.iter().filter(|(_, budget)| budget.stats().breaker_open);
    let mut cut_off: BTreeMap<_, _> = open.map(|(name, _)| (name, (Vec::new(), None))).collect();
    let mut others = Groups::new();
    for (kind, unopened) in [("cache", &node.unopened), ("list", &node.unranked)] {
        for (name, why) in unopened {
            others
                .entry((Kind::Unopened, why.clone()))
                .or_default()
                .push(format!("{kind} {name:?}"));
        }
    }
    for (subject, origin, failing, refusing) in caches.chain(lists) {
        match (cut_off.get_mut(origin), failing, refusing) {
            (Some((subjects, cause)), Some(error), _) => {
                subjects.push(subject);
                cause.get_or_insert(error);
            }
            (_, Some(error), _) => others.entry((Kind::Failing, error)).or_default().push(subject),
            (_, _, Some(why)) => others.entry((Kind::Refusing, why)).or_default().push(subject),
            _ => {}
        }
    }
    let cut_off = cut_off.into_iter().map(|(origin, (subjects, cause))| {
        let cause = cause.map(|cause| format!(" for {}: {cause}", named(&subjects)));
        let sentence = format!("origin {origin:?} is failing, and is sent only probes");
        Trouble { kind: Kind::Failing, sentence: sentence + &cause.unwrap_or_default(), subjects }
    });
    let others = others.into_iter().map(|((kind, cause), subjects)| {
        let what = match kind {
            Kind::Unopened => "not open yet, so readers get only what Redis holds",
            Kind::Failing => "failing, so readers get stale values or errors",
            Kind::Refusing => "short of capacity, so readers get stale values or refusals",
        };
        let verb = if subjects.len() == 1 { "is" } else { "are" };
        Trouble { kind, sentence: format!("{} {verb} {what}: {cause}", named(&subjects)), subjects }
    });
    cut_off.chain(others).collect()
}

/// The caches that are out of touch join the sentence of a server that is down, if there is one.
fn of_store(status: Option<StoreStatus>, caches: &[(String, Stats)]) -> Vec<String> {
    let Some(status) = status else { return Vec::new() };
    let mut faults = Vec::new();
    faults.extend(status.error.map(|error| format!("the store's primaries are unknown: {error}")));
    let down = status.shards.iter().filter(|shard| !shard.up);
    let down = down.map(|shard| shard.last_error.as_deref().unwrap_or_default());
    faults.extend(down.map(|error| format!("a store server is down: {error}")));
    let mut silent = Groups::new();
    for (subject, Stats { contact, .. }) in caches.iter().filter(|it| !it.1.contact.in_touch) {
        let why = contact.error.as_deref().unwrap_or("the feed is silent");
        silent.entry(faults.is_empty().then_some(why)).or_default().push(subject.clone());
    }
    for (why, subjects) in silent {
        let effect = format!("this node refuses writes to {}", named(&subjects));
        match (why, faults.last_mut()) {
            (None, Some(outage)) => *outage += &format!("; {effect}"),
            (why, _) => faults.push(format!(
                "{effect}, being out of touch with the store: {}",
                why.unwrap_or_default()
            )),
        }
    }
    let full = status.shards.iter().filter(|shard| shard.up && shard.full);
    faults.extend(full.map(|it| format!("Redis at {} is full, and takes no values", it.address)));
    faults
}

/// What follows from an outage that already has its sentence is left out.
fn of_upkeep(caches: &[(String, Stats)]) -> Vec<String> {
    let (mut filters, mut unshared) = (Groups::new(), Vec::new());
    for (subject, stats) in caches.iter().filter(|(_, stats)| stats.contact.in_touch) {
        if let Some(error) = stats.filter.error.as_ref().filter(|_| stats.failing.is_none()) {
            filters.entry(error).or_default().push(subject.clone());
        }
        if stats.contact.unshared_clear || stats.contact.unshared_keys > 0 {
            unshared.push(subject.clone());
        }
    }
    let filters = filters.into_iter();
    let filters =
        filters.map(|(error, of)| format!("the filter of {} has trouble: {error}", named(&of)));
    let unshared = (!unshared.is_empty()).then(|| {
        format!("the other nodes have yet to hear of invalidations in {}", named(&unshared))
    });
    filters.chain(unshared).collect()
}

fn named(subjects: &[String]) -> String {
    match subjects {
        [] => String::new(),
        [only] => only.clone(),
        [first @ .., last] if subjects.len() <= MOST_NAMED => {
            format!("{} and {last}", first.join(", "))
        }
        _ => format!(
            "{} and {} more",
            subjects[..MOST_NAMED].join(", "),
            subjects.len() - MOST_NAMED
        ),
    }
}
