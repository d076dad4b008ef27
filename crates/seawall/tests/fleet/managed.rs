//! Fleets behind a relay that imitates managed services.

use std::ops::Range;

use seawall::List;
use seawall_testkit::{Connections, Managed, Service};

use super::filter::{gates_shut, insert, options};
use super::*;

/// Rows that are cached, and never change.
const WARM: Range<u64> = 0..200;

/// A service's address, with a primary and a replica behind it.
struct Hosted {
    relay: Managed,
    primary: Redis,
    replica: Redis,
}

impl Hosted {
    async fn start(service: Service) -> Self {
        let options = match service {
            Service::Serverless => Redis::options().valkey(),
            Service::Enterprise | Service::Dragonfly => Redis::options(),
        };
        let primary = options.clone().start().await;
        let replica = options.config(format!("replicaof 127.0.0.1 {}", primary.port)).start().await;
        eventually("it replicates", async || replica.says("INFO", "master_link_status:up").await)
            .await;
        Self { relay: Managed::start(service, primary.port).await, primary, replica }
    }

    /// Makes the replica a primary, with all that was written so far and nothing later.
    async fn detach_replica(&self) {
        let offset = async |server: &Redis| -> u64 {
            let info: redis::InfoDict = server.query("INFO replication").await;
            info.get("master_repl_offset").unwrap()
        };
        let written = offset(&self.primary).await;
        eventually("it catches up", async || offset(&self.replica).await >= written).await;
        self.replica.run("REPLICAOF NO ONE").await;
    }

    fn switch(&mut self, connections: Connections) {
        self.relay.fail_over(self.replica.port, connections);
        self.primary.kill();
    }

    /// A node may work around an error, so the answers alone would not show one.
    fn assert_nothing_refused(&self) {
        let mut refusals = self.relay.refusals();
        // This is how a list's own script declines during a roll call.
        refusals.retain(|error| !error.contains("the feed is starting afresh"));
        assert_eq!(refusals, [""; 0]);
    }
}

fn filtered(node: Builder) -> Builder {
    node.filter(options())
}

fn best(cache: &Rows, table: &Table) -> List<u64, String> {
    cache.list("best", table.clone()).keep(5).build().unwrap()
}

async fn top(list: &List<u64, String>) -> Vec<u64> {
    list.page("a", 3).await.unwrap().items.iter().map(|item| item.key).collect()
}

async fn assert_serves_the_table(node: &Rows, table: &Table, keys: Range<u64>) {
    // In parts, so that no lease lapses on a busy machine.
    for keys in Vec::from_iter(keys).chunks(500) {
        for (key, value) in keys.iter().zip(node.get_many(keys).await.unwrap()) {
            assert_eq!(value.as_deref(), table.row(*key).as_ref(), "key {key}");
        }
    }
}

/// Waits until the node has the row as it is now from the cache, which a node in doubt has not.
async fn caches(node: &Rows, table: &Table, key: u64) {
    eventually("the row is cached", async || {
        let found = node.lookup(&key).await.unwrap();
        found.source() != Source::Origin
            && !found.is_stale()
            && found.into_value().as_deref() == table.row(key).as_ref()
    })
    .await;
}

async fn loads_and_writes_are_shared(service: Service) {
    let (hosted, table) = (Hosted::start(service).await, Table::with_rows([1]));
    let nodes: [_; 3] = fleet(&hosted.relay.url(), &table, |node| node).await;
    table.set_delay(20);
    for reader in join_all((0..200).map(|turn| spawn_read(&nodes[turn % 3], 1))).await {
        assert_eq!(reader.unwrap().unwrap().unwrap(), "v1");
    }
    assert_eq!(table.queries(), 1);

    nodes[0].put(&1, "v2".into()).await.unwrap();
    join_all(nodes.iter().map(|node| shows(node, 1, "v2"))).await;
    assert_eq!(table.queries(), 1);
    nodes[1].delete(&1).await.unwrap();
    eventually("the row is gone", async || read(&nodes[2], 1).await.is_none()).await;
    hosted.assert_nothing_refused();
}

async fn five_thousand_keys_are_invalidated_at_once(service: Service) {
    let (hosted, table) = (Hosted::start(service).await, Table::with_rows(0..5100));
    let [a, b] = fleet(&hosted.relay.url(), &table, |node| node).await;
    assert_serves_the_table(&b, &table, 0..5100).await;
    let changed = Vec::from_iter(0..5000);
    changed.iter().for_each(|key| table.set(*key, "v2"));
    a.invalidate_many(&changed).await.unwrap();
    assert_serves_the_table(&a, &table, 0..5100).await;
    let heard = async || changed.iter().all(|key| b.lookup_local(key).is_none());
    eventually("the other node hears", heard).await;
    assert_serves_the_table(&b, &table, 0..5100).await;
    assert_eq!(table.batches().iter().sum::<usize>(), 5100 + 5000);
    hosted.assert_nothing_refused();
}

async fn a_tag_voids_its_rows_and_no_others(service: Service) {
    let (hosted, table) = (Hosted::start(service).await, Table::with_rows([1, 2]));
    table.set(3, "other");
    let tagged = |node: Builder| node.tags_with(|_, value| vec![value.clone()]);
    let [a, b] = fleet(&hosted.relay.url(), &table, tagged).await;
    assert_serves_the_table(&b, &table, 1..4).await;
    table.set(1, "v2");
    table.set(2, "v2");
    a.invalidate_tags(&["v1"]).await.unwrap();
    shows(&b, 1, "v2").await;
    assert_serves_the_table(&a, &table, 1..4).await;
    assert_eq!(table.batches(), [3, 1, 1]);
    hosted.assert_nothing_refused();
}

async fn a_list_is_loaded_once_and_follows_writes(service: Service) {
    let (hosted, table) = (Hosted::start(service).await, Table::default());
    (1..=4).for_each(|key| table.set(key, &format!("a:{}", key * 10)));
    let nodes: [_; 2] = fleet(&hosted.relay.url(), &table, |node| node).await;
    let [on_a, on_b] = nodes.each_ref().map(|node| best(node, &table));
    assert_eq!([top(&on_a).await, top(&on_b).await], [[4, 3, 2]; 2]);
    nodes[0].put(&5, "a:35".into()).await.unwrap();
    assert_eq!(top(&on_a).await, [4, 5, 3]);
    eventually("the other node shows it", async || top(&on_b).await == [4, 5, 3]).await;
    assert_eq!(table.list_queries(), 1);
    hosted.assert_nothing_refused();
}

async fn the_filter_is_built_once_and_spares_the_origin(service: Service) {
    let (hosted, table) = (Hosted::start(service).await, Table::with_rows(0..100));
    let url = hosted.relay.url();
    let nodes = filter::trio(options(), async || node(&url, &table).await).await;
    insert(&nodes[1], 100).await;
    gates_shut(&nodes, 0..101).await;
    let before = table.queries();
    for key in 1000..1300 {
        assert_eq!(read(&nodes[key as usize % 3], key).await, None);
    }
    // The filter's seed is random, so a false positive can happen.
    assert!(table.queries() - before < 3, "{} queries", table.queries() - before);
    assert_eq!(table.scans(), 1);
    hosted.assert_nothing_refused();
}

async fn the_budget_holds_for_the_fleet(service: Service) {
    let (hosted, table) = (Hosted::start(service).await, Table::with_rows(0..100));
    let budget = || Budget::builder("db").concurrency(6).wait(PATIENT).timeout(PATIENT).build();
    let (url, budgets) = (hosted.relay.url(), [budget().unwrap(), budget().unwrap()]);
    let a = start(node(&url, &table).await.budget(budgets[0].clone())).await;
    let b = start(node(&url, &table).await.budget(budgets[1].clone())).await;
    let shares = || budgets.each_ref().map(|budget| budget.stats().share);
    eventually("the budget is split", async || shares() == [3, 3]).await;
    table.set_delay(20);
    for read in join_all((0..100).map(|key| spawn_read([&a, &b][key as usize % 2], key))).await {
        assert_eq!(read.unwrap().unwrap().unwrap(), "v1");
    }
    assert!(table.peak() <= 6, "{}", table.peak());
    b.shutdown().await;
    eventually("the share comes back", async || shares() == [6, 0]).await;
    hosted.assert_nothing_refused();
}

async fn lose_nothing(service: Service, connections: Connections) {
    let (mut hosted, table) = (Hosted::start(service).await, Table::with_rows(WARM));
    (1..=4).for_each(|key| table.set(key, &format!("a:{key}")));
    let nodes: [_; 2] = fleet(&hosted.relay.url(), &table, filtered).await;
    let list = best(&nodes[0], &table);
    assert_eq!(top(&list).await, [4, 3, 2]);
    nodes[0].put(&0, "v2".into()).await.unwrap();
    caches(&nodes[1], &table, 0).await;
    for node in &nodes {
        assert_serves_the_table(node, &table, WARM).await;
    }

    hosted.primary.run("CLIENT PAUSE 600000 WRITE").await;
    hosted.detach_replica().await;
    hosted.switch(connections);
    // A write that each node passes to the other shows that both are on the new server.
    for (writer, reader, key) in [(0, 1, WARM.end), (1, 0, WARM.end + 1)] {
        insert(&nodes[writer], key).await;
        caches(&nodes[reader], &table, key).await;
    }

    let before = table.queries();
    let [later] = fleet(&hosted.relay.url(), &table, filtered).await;
    for node in nodes.iter().chain([&later]) {
        assert_serves_the_table(node, &table, WARM).await;
    }
    assert_eq!([top(&list).await, top(&best(&later, &table)).await], [[4, 3, 2]; 2]);
    assert_eq!((table.queries() - before, table.list_queries(), table.scans()), (0, 1, 1));
    gates_shut(&nodes, 0..WARM.end + 2).await;
    hosted.assert_nothing_refused();
}

/// A fleet that has made changes which the replica lacks.
struct Ahead {
    service: Service,
    hosted: Hosted,
    table: Table,
    /// The last has no local tier and no mirror, so it shows what the store holds.
    nodes: [Rows; 3],
}

impl Ahead {
    /// Rows that are updated, invalidated, deleted or inserted, ten of each.
    const CHANGED: Range<u64> = WARM.end..WARM.end + 40;
    /// The row that is written last. It is read only to see whether the rollback was noticed.
    const PROBE: u64 = Self::CHANGED.end;

    async fn start(service: Service) -> Self {
        let (hosted, first) = (Hosted::start(service).await, Self::CHANGED.start);
        let table = Table::with_rows((0..first + 30).chain([Self::PROBE]));
        (0..3).for_each(|rank| table.set(first + rank, &format!("a:{rank}")));
        let url = hosted.relay.url();
        let [a, b] = fleet(&url, &table, filtered).await;
        let [bare] = fleet(&url, &table, Self::bare).await;
        for node in [&a, &b] {
            assert_serves_the_table(node, &table, 0..Self::PROBE + 1).await;
        }
        assert_eq!(top(&best(&a, &table)).await, [first + 2, first + 1, first]);
        hosted.detach_replica().await;

        for key in first..first + 10 {
            a.put(&key, format!("a:{}", 1000 - key)).await.unwrap();
            table.set(key + 10, "v2");
            b.invalidate(&(key + 10)).await.unwrap();
            a.delete(&(key + 20)).await.unwrap();
            b.put(&(key + 30), "new".into()).await.unwrap();
        }
        a.put(&Self::PROBE, "v2".into()).await.unwrap();
        shows(&b, Self::PROBE, "v2").await;
        // An absence waits for the feed, so this node has now heard the other's changes too.
        assert_eq!(read(&a, u64::MAX).await, None);
        Self { service, hosted, table, nodes: [a, b, bare] }
    }

    fn bare(node: Builder) -> Builder {
        node.local_memory(0).filter(options().mirror(false))
    }

    /// Gives the number of unchanged rows that were loaded again.
    async fn roll_back(mut self, connections: Connections) -> usize {
        let shows_no_change =
            matches!(connections, Connections::Kept) || self.service == Service::Serverless;
        self.hosted.switch(connections);
        let Self { hosted, table, nodes, .. } = &self;
        caches(&nodes[2], table, Self::PROBE).await;
        // Where connecting shows nothing, a node may take old values until it next reads the feed, as
        // it does for an absence.
        for node in nodes.iter().filter(|_| shows_no_change) {
            assert_eq!(read(node, u64::MAX).await, None);
        }

        let [later] = fleet(&hosted.relay.url(), table, filtered).await;
        let everyone = || [&later].into_iter().chain(nodes);
        for node in everyone() {
            assert_serves_the_table(node, table, Self::CHANGED).await;
        }
        assert_eq!(top(&best(&later, table)).await, table.ranked("a")[..3]);
        gates_shut(nodes, Self::CHANGED.end - 10..Self::CHANGED.end).await;

        let loaded = || table.batches().iter().sum::<usize>();
        let before = loaded();
        for node in everyone() {
            assert_serves_the_table(node, table, WARM).await;
        }
        hosted.assert_nothing_refused();
        loaded() - before
    }
}

async fn a_failover_that_loses_nothing_costs_no_query(service: Service) {
    lose_nothing(service, Connections::Closed).await;
}

async fn a_hidden_failover_that_loses_nothing_costs_no_query(service: Service) {
    lose_nothing(service, Connections::Kept).await;
}

async fn a_rollback_leaves_no_old_value_and_hides_no_row(service: Service) {
    let reloaded = Ahead::start(service).await.roll_back(Connections::Closed).await;
    if service != Service::Serverless {
        assert_eq!(reloaded, 0, "with a replication id, only what was lost is loaded again");
    }
}

async fn a_hidden_rollback_leaves_no_old_value_and_hides_no_row(service: Service) {
    Ahead::start(service).await.roll_back(Connections::Kept).await;
}

/// The feed is no shorter than the witnesses remember it, but has other events under their numbers.
#[tokio::test]
async fn with_no_replication_id_a_rollback_is_noticed_after_the_feed_has_grown_back() {
    let ahead = Ahead::start(Service::Serverless).await;
    let other_proxy = Managed::start(Service::Serverless, ahead.hosted.replica.port).await;
    let [stranger] = fleet(&other_proxy.url(), &ahead.table, |node| node).await;
    for key in 10_000..10_200 {
        stranger.invalidate(&key).await.unwrap();
    }
    stranger.shutdown().await;
    ahead.roll_back(Connections::Kept).await;
}

/// Makes a test of each function for each service.
macro_rules! on_every_service {
    ($($test:ident),+ $(,)?) => {
        on_every_service!(enterprise, Enterprise: $($test)+);
        on_every_service!(serverless, Serverless: $($test)+);
        on_every_service!(dragonfly, Dragonfly: $($test)+);
    };
    ($module:ident, $service:ident: $($test:ident)+) => {
        mod $module {$(
            #[tokio::test]
            async fn $test() {
                super::$test(super::Service::$service).await;
            }
        )+}
    };
}

on_every_service!(
    loads_and_writes_are_shared,
    five_thousand_keys_are_invalidated_at_once,
    a_tag_voids_its_rows_and_no_others,
    a_list_is_loaded_once_and_follows_writes,
    the_filter_is_built_once_and_spares_the_origin,
    the_budget_holds_for_the_fleet,
    a_failover_that_loses_nothing_costs_no_query,
    a_hidden_failover_that_loses_nothing_costs_no_query,
    a_rollback_leaves_no_old_value_and_hides_no_row,
    a_hidden_rollback_leaves_no_old_value_and_hides_no_row,
);
