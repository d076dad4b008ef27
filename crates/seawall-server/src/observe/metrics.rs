//! Prometheus metrics, read off the node's own counts at each scrape.
//!
//! A label is a name from the config, a store's address or one of a fixed few, and never a key or
//! a client. So the number of series does not depend on the traffic.

use std::fmt;
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use seawall::{FilterState, Limits, Stats, Store};

use crate::listen::App;
use crate::node::Node;
use crate::observe::health::degraded;

pub(crate) fn render(app: Arc<App>, node: Arc<Node>) -> Result<String, fmt::Error> {
    let (mut registry, mut text) = (Registry::with_prefix("seawall"), String::new());
    registry.register_collector(Box::new(Scrape(app, node)));
    prometheus_text::encode(&mut text, &registry).map(|()| text)
}

struct Scrape(Arc<App>, Arc<Node>);

type Labels<'a> = Vec<(&'static str, &'a str)>;

/// Things of one kind, such as the caches, each with its labels. Every metric has a series for each.
struct Family<'a, 'e, T> {
    out: &'a mut DescriptorEncoder<'e>,
    members: Vec<(Labels<'a>, T)>,
}

impl Collector for Scrape {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        let (Self(app, node), out) = (self, &mut out);
        Family::named(out, "version", [(env!("CARGO_PKG_VERSION"), ())]).gauge(
            "build_info",
            "Always 1.",
            |()| 1.0,
        )?;
        let tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks();
        Family { out, members: vec![(Labels::new(), (app, node, tasks))] }
            .gauge("uptime_seconds", "Time since the node started.", |it| it.0.started.elapsed())?
            .gauge("faults", "Faults under degraded in /v1/status.", |it| degraded(it.1).len())?
            .gauge("unopened", "Caches and lists not open yet.", |it| {
                it.1.unopened.len() + it.1.unranked.len()
            })?
            .gauge("connections", "Open connections of clients.", |it| it.0.connections.len())?
            .gauge("tasks", "Tasks that are running in the process.", |it| it.2)?;
        Family { out, members: vec![(Labels::new(), app.live.status())] }
            .counter("config_reloads", "Reloads that succeeded.", |it| it.reloads)?
            .gauge("config_reload_failed", "Whether the latest reload failed.", |it| {
                it.error.is_some()
            })?;
        Family { out, members: vec![(Labels::new(), node.memory.stats())] }
            .gauge("request_memory_bytes", "Bytes of work in flight.", |it| it.used)?
            .gauge("request_memory_limit_bytes", "The bound on them.", |it| it.limit)?
            .counter("request_memory_refusals", "Times there was no room.", |it| it.refused)?;
        let caches = node.caches.iter().map(|(name, it)| (name.as_str(), it.cache.stats()));
        let stats: Vec<_> = caches.collect();
        reads(out, &stats)?;
        latency(out, node)?;
        upkeep(out, &stats)?;
        losses(out, &stats)?;
        filters(out, &stats)?;
        origins(out, node)?;
        limits(out, node)?;
        store(out, node)?;
        lists(out, node)
    }
}

fn reads(out: &mut DescriptorEncoder<'_>, stats: &[(&str, Stats)]) -> fmt::Result {
    let ends = stats.iter().flat_map(|(cache, it)| {
        [
            ("local", it.local_hits),
            ("store", it.store_hits),
            ("filter", it.rejected),
            ("stale", it.stale),
            ("shared", it.shared),
            ("origin", it.loaded - it.shared),
            ("refused", it.refused),
            ("failed", it.failed),
        ]
        .map(|(outcome, count)| (vec![("cache", *cache), ("outcome", outcome)], count))
    });
    Family { out, members: ends.collect() }
        .counter("reads", "Keys read, by where the read ended.", |count| *count)
        .map(drop)
}

fn latency(out: &mut DescriptorEncoder<'_>, node: &Node) -> fmt::Result {
    let help = "Times of one read of a single key in 32.";
    let mut metric =
        out.encode_descriptor("read_duration_seconds", help, None, MetricType::Histogram)?;
    for (name, served) in &node.caches {
        let times = served.latency.histogram();
        let count = times.counts.iter().sum();
        let bounds = times.bounds_seconds.into_iter().chain([f64::INFINITY]);
        let buckets: Vec<_> = bounds.zip(times.counts).collect();
        metric.encode_family(&[("cache", name.as_str())])?.encode_histogram::<NoLabelSet>(
            times.sum_seconds,
            count,
            &buckets,
            None,
        )?;
    }
    Ok(())
}

fn upkeep(out: &mut DescriptorEncoder<'_>, stats: &[(&str, Stats)]) -> fmt::Result {
    Family::named(out, "cache", stats.iter().map(|(name, it)| (*name, it)))
        .counter("queries", "Loads sent to the origin.", |it| it.queries)?
        .counter("query_seconds", "Time that those loads took.", |it| it.query_seconds)?
        .counter("refreshes", "Refreshes started in the background.", |it| it.refreshes)?
        .counter("writes", "Writes that reached the origin.", |it| it.writes)?
        .counter("invalidations", "Keys and tags invalidated.", |it| it.invalidations)?
        .counter("audits", "Hits compared with the origin.", |it| it.audits)?
        .counter("audit_mismatches", "Audited hits that differed.", |it| it.mismatches)?
        .gauge("cache_failing", "Whether its calls to the origin fail.", |it| it.failing.is_some())?
        .gauge("cache_breaker_open", "Whether its own breaker is open.", |it| it.breaker_open)?
        .gauge("local_entries", "Entries in the local tier.", |it| it.local_entries)?
        .gauge("local_bytes", "What they weigh against local_memory.", |it| it.local_bytes)?
        .gauge("hot_keys", "Keys that are hot on this node.", |it| it.hot_keys.len())?
        .gauge("store_in_touch", "Whether the cache's feed answers.", |it| it.contact.in_touch)?
        .gauge("unshared_invalidations", "Those that the store has not heard of.", |it| {
            it.contact.unshared_keys + u64::from(it.contact.unshared_clear)
        })
        .map(drop)
}

fn losses(out: &mut DescriptorEncoder<'_>, stats: &[(&str, Stats)]) -> fmt::Result {
    let losses = stats.iter().flat_map(|(cache, it)| {
        it.losses.iter().map(|(cause, times)| (vec![("cache", *cache), ("cause", *cause)], *times))
    });
    Family { out, members: losses.collect() }
        .counter("bulk_losses", "Times that entries were lost in bulk, by cause.", |times| *times)
        .map(drop)
}

fn filters(out: &mut DescriptorEncoder<'_>, stats: &[(&str, Stats)]) -> fmt::Result {
    let filters = stats.iter().map(|(name, it)| (*name, &it.filter));
    Family::named(out, "cache", filters.filter(|(_, it)| it.state != FilterState::Off))
        .gauge("filter_ready", "Whether a filter is in use.", |it| it.state == FilterState::Ready)?
        .gauge("filter_rejecting", "Whether the gate rejects keys.", |it| it.rejecting)?
        .gauge("filter_failing", "Whether its upkeep has an error.", |it| it.error.is_some())?
        .gauge("filter_keys", "Keys in the filter.", |it| it.keys)?
        .gauge("filter_bytes", "The filter's size.", |it| it.bytes)?
        .gauge("filter_sub_filters", "Filters that a key is looked up in.", |it| it.sub_filters)?
        .gauge("filter_fill_ratio", "The share of bits that are set.", |it| it.fill)?
        .gauge("filter_expected_fp_ratio", "False positives predicted.", |it| it.expected_fp_rate)?
        .gauge("filter_observed_fp_ratio", "False positives seen.", |it| it.observed_fp_rate)?
        .counter("filter_repairs", "Lost splits written again.", |it| it.repairs)
        .map(drop)
}

fn origins(out: &mut DescriptorEncoder<'_>, node: &Node) -> fmt::Result {
    Family::named(out, "origin", node.budgets.iter().map(|(name, it)| (name.as_str(), it.stats())))
        .gauge("budget_permits", "This node's share of concurrency.", |it| it.share)?
        .gauge("budget_limit", "The part of that share which it now uses.", |it| it.limit)?
        .gauge("budget_running", "Calls under way.", |it| it.running)?
        .gauge("budget_waiting", "Calls that wait for a permit.", |it| it.waiting)?
        .gauge("budget_nodes", "Nodes that share the budget.", |it| it.nodes)?
        .counter("budget_refusals", "Calls refused a permit.", |it| it.refused)?
        .gauge("breaker_open", "Whether the origin is sent only probes.", |it| it.breaker_open)?;
    let following = node.following();
    Family::named(out, "origin", following.iter().map(|(name, it)| (name.as_str(), it)))
        .gauge("follow_current", "Whether following is within max_lag.", |it| it.status.current)?
        .gauge("follow_leading", "Whether this is the node that follows.", |it| it.status.leading)?
        .gauge("follow_lag_seconds", "How far following is behind.", |it| it.status.lag_seconds)?
        .gauge("follow_held_bytes", "Log that the origin keeps for it.", |it| it.status.held_bytes)?
        .gauge("follow_keeps_slot", "Whether its slot outlasts the nodes.", |it| it.keeps_slot)
        .map(drop)
}

fn limits(out: &mut DescriptorEncoder<'_>, node: &Node) -> fmt::Result {
    let layers = node.limits.iter().map(Limits::stats).flat_map(|it| {
        [
            ("client", it.refused_by_client),
            ("client_misses", it.refused_by_client_misses),
            ("node", it.refused_by_node),
            ("cache", it.refused_by_cache),
            ("store", it.refused_by_store),
        ]
    });
    Family::named(out, "layer", layers)
        .counter(
            "limit_refusals",
            "Refusals by a rate limit. In a batch, each key can be one.",
            |count| *count,
        )
        .map(drop)
}

fn store(out: &mut DescriptorEncoder<'_>, node: &Node) -> fmt::Result {
    let shards: Vec<_> = node.store.iter().map(Store::status).flat_map(|it| it.shards).collect();
    Family::named(out, "shard", shards.iter().map(|shard| (shard.address.as_str(), shard)))
        .gauge("store_up", "Whether the primary answers.", |it| it.up)?
        .gauge("store_full", "Whether it refuses values for want of memory.", |it| it.full)?
        .counter("store_calls", "Calls that it has answered.", |it| it.calls)
        .map(drop)
}

fn lists(out: &mut DescriptorEncoder<'_>, node: &Node) -> fmt::Result {
    Family::named(out, "list", node.lists.iter().map(|(name, it)| (name.as_str(), it.list.stats())))
        .gauge("list_failing", "Whether its queries fail.", |it| it.failing.is_some())?
        .counter("list_reads", "Pages asked for.", |it| it.reads)?
        .counter("list_local_hits", "Pages whose order was in memory.", |it| it.local_hits)?
        .counter("list_queries", "List queries sent to the origin.", |it| it.queries)
        .map(drop)
}

impl<'a, 'e, T> Family<'a, 'e, T> {
    fn named(
        out: &'a mut DescriptorEncoder<'e>,
        label: &'static str,
        members: impl IntoIterator<Item = (&'a str, T)>,
    ) -> Self {
        let members = members.into_iter().map(|(name, it)| (vec![(label, name)], it));
        Self { out, members: members.collect() }
    }

    fn gauge<R: Reading>(
        self,
        name: &str,
        help: &str,
        read: fn(&T) -> R,
    ) -> Result<Self, fmt::Error> {
        self.metric(MetricType::Gauge, name, help, read)
    }

    fn counter<R: Reading>(
        self,
        name: &str,
        help: &str,
        read: fn(&T) -> R,
    ) -> Result<Self, fmt::Error> {
        self.metric(MetricType::Counter, name, help, read)
    }

    fn metric<R: Reading>(
        self,
        kind: MetricType,
        name: &str,
        help: &str,
        read: fn(&T) -> R,
    ) -> Result<Self, fmt::Error> {
        let mut metric = self.out.encode_descriptor(name, help, None, kind)?;
        for (labels, member) in &self.members {
            let Some(value) = read(member).value() else { continue };
            let mut series = metric.encode_family(labels)?;
            match kind {
                MetricType::Counter => series.encode_counter::<NoLabelSet, _, f64>(&value, None)?,
                _ => series.encode_gauge(&value)?,
            }
        }
        Ok(self)
    }
}

/// What a series can show. One with no value yet is left out.
trait Reading {
    fn value(self) -> Option<f64>;
}

macro_rules! readings {
    ($($kind:ty: $convert:expr;)*) => {$(
        impl Reading for $kind {
            fn value(self) -> Option<f64> {
                Some($convert(self))
            }
        }
    )*};
}

readings! {
    bool: f64::from;
    u32: f64::from;
    f64: f64::from;
    u64: |count| count as f64;
    usize: |count| count as f64;
    std::time::Duration: |span: Self| span.as_secs_f64();
}

impl<R: Reading> Reading for Option<R> {
    fn value(self) -> Option<f64> {
        self?.value()
    }
}

impl fmt::Debug for Scrape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Scrape")
    }
}
