//! A cache's part in keeping its budget's share current.
//!
//! Several caches can use one budget. One of them at a time reports to the store, and the node
//! hands its share back when the last of them shuts down.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::Budget;
use crate::store::ledger::{HEARTBEAT, Ledger};

/// The least time between two reports: while they change something, and while they do not.
const BRISK: Duration = Duration::from_millis(10);
const STEADY: Duration = Duration::from_millis(50);

pub(crate) struct Member {
    budget: Budget,
    ledger: Arc<dyn Ledger>,
    counted: bool,
}

impl Member {
    /// Makes the budget the fleet's, and asks once for a share. A store that is down is no reason
    /// not to start.
    pub(crate) async fn join(budget: &Budget, ledger: Arc<dyn Ledger>) -> Self {
        {
            let allowance = &mut budget.0.queue.lock().allowance;
            allowance.join_fleet(ledger.assumed_nodes(), budget.0.clock.now());
            allowance.share.iter_mut().for_each(|share| share.members += 1);
        }
        let member = Self { budget: budget.clone(), ledger, counted: true };
        if let Ok(_speaker) = budget.0.speaker.try_lock() {
            member.report().await;
        }
        member
    }

    /// Reports on a heartbeat, and sooner when the node is short. It never returns.
    pub(crate) async fn keep_current(&self) {
        let shared = &self.budget.0;
        let _speaker = shared.speaker.lock().await;
        loop {
            let slots = self.budget.stats().share;
            let drew = self.report().await;
            let now = self.budget.stats();
            // A report costs the store more in a larger fleet, whose nodes therefore send fewer.
            let pace = if drew || now.share != slots { BRISK } else { STEADY };
            let pause = (pace * now.nodes.div_ceil(10)).min(HEARTBEAT);
            sleep(pause).await;
            // Slots that were taken away are free for others only once the node has said so.
            if now.share == slots {
                let _ = timeout(HEARTBEAT - pause, shared.short.notified()).await;
            }
        }
    }

    /// Hands the share back, if no other cache on this node uses the budget.
    pub(crate) async fn leave(mut self) {
        if self.count_out() == 0 {
            self.report().await;
        }
    }

    /// True if the pot gave tokens and has more.
    async fn report(&self) -> bool {
        let shared = &self.budget.0;
        let sent = shared.clock.now();
        let report = {
            let mut queue = shared.queue.lock();
            let demand = queue.take_demand();
            queue.allowance.report(demand, sent)
        };
        let Some(report) = report else { return false };
        let grant = self.ledger.settle(&shared.settings.name, &report).await.ok();
        shared.queue.lock().allowance.settle(grant, sent, shared.clock.now());
        self.budget.pass_on();
        report.starved && grant.is_some_and(|grant| grant.tokens > 0 && grant.pot > 0)
    }

    /// Gives the number of members that are left.
    fn count_out(&mut self) -> u32 {
        let mut queue = self.budget.0.queue.lock();
        let Some(share) = &mut queue.allowance.share else { return 0 };
        share.members -= u32::from(std::mem::take(&mut self.counted));
        share.members
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.count_out();
    }
}
