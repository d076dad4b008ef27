//! The demo's traffic: shoppers who like some products more than others, and every half minute a
//! flood of keys that do not exist, and then a sale.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, MissedTickBehavior, interval};

use crate::client::Who;
use crate::listen::App;
use crate::node::Served;
use crate::row::{JSON, Row};

const TICK: Duration = Duration::from_millis(10);
const ROUND_SECONDS: f64 = 30.0;
const PRODUCTS: u32 = 10_000;
const ON_SALE: [u32; 4] = [4242, 1007, 360, 9001];

/// Sends up to about 12,000 reads a second, and fewer if the machine cannot, until the node drains.
pub(super) async fn shop(app: Arc<App>) {
    let node = app.live.node();
    let (products, categories) = (&node.caches["products"], &node.caches["categories"]);
    let (started, mut ticks) = (Instant::now(), interval(TICK));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    while !app.draining.is_cancelled() {
        let seconds = (ticks.tick().await - started).as_secs_f64();
        let at = seconds % ROUND_SECONDS;
        let times = |rate: f64| 0..(rate * TICK.as_secs_f64() + fastrand::f64()) as u32;
        let browsing = 3600.0 + 400.0 * (seconds / 2.3).sin() + 200.0 * (seconds * 1.3).sin();
        let mut keys: Vec<_> = times(browsing).map(|_| popular()).collect();
        let flood = 60.0 + 6000.0 * swell(at, 4.0, 15.0);
        keys.extend(times(flood).map(|_| fastrand::u32(10 * PRODUCTS..)));
        for (rank, key) in (2..).zip(ON_SALE) {
            keys.extend(times(5200.0 / f64::from(rank) * swell(at, 17.0, 30.0)).map(|_| key));
        }
        let reads = keys.into_iter().map(|key| (products, key));
        let reads = reads.chain(times(200.0).map(|_| (categories, fastrand::u32(1..=5))));
        futures_util::future::join_all(reads.map(|(served, key)| read(served, key))).await;
        for _ in times(5.0) {
            let stock = format!(r#"{{"stock": {}}}"#, fastrand::u32(..120));
            let (key, row) = (popular().to_string(), Row::opaque(stock.as_bytes(), Some(JSON)));
            // As with a read, a failure shows on the dashboard.
            let _ = products.cache.put(&key, row).await;
        }
    }
}

async fn read(served: &Served, key: u32) {
    let _ = served.lookup(Who::ANYONE, &key.to_string()).await;
}

/// A few hundred products have nearly all the reads.
fn popular() -> u32 {
    let rank = 20.0 * (1.0 - fastrand::f64()).powf(-1.0 / 1.1) - 20.0;
    1 + rank as u32 % PRODUCTS
}

/// Rises from 0 to 1 after `from`, and has fallen back by `to`.
fn swell(at: f64, from: f64, to: f64) -> f64 {
    let edge = ((at - from).min(to - at) / 3.0).clamp(0.0, 1.0);
    edge * edge * (3.0 - 2.0 * edge)
}
