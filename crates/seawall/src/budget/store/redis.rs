//! An origin's budget in Redis: one hash, and one script that does all the arithmetic.

use async_trait::async_trait;

use super::{BudgetStore, Grant, Report};
use crate::Error;
use crate::redis::Store;
use crate::redis::script::scripts;

scripts! {
    SHARE: "share", needs_room = false;
}

type Reply = (u64, u32, u32, u32, u32, u32, u64, u64, u64, u32);

#[async_trait]
impl BudgetStore for Store {
    fn assumed_nodes(&self) -> u32 {
        self.nodes
    }

    async fn exchange(&self, name: &str, report: &Report) -> Result<Grant, Error> {
        let key = format!("{}:{{{name}}}:budget:1", self.prefix);
        Ok(grant(self.router.script(&SHARE, &[&key], arguments(report)).await?))
    }
}

fn arguments(report: &Report) -> Vec<u64> {
    vec![
        report.node,
        report.number,
        report.run,
        report.nodes.into(),
        report.concurrency.into(),
        report.rate.into(),
        report.longest_call_ms,
        report.slots.into(),
        report.running.into(),
        report.want.into(),
        report.mint,
        report.room,
        report.give,
        report.ask,
        report.starved.into(),
        report.leaving.into(),
    ]
}

fn grant(reply: Reply) -> Grant {
    let (run, nodes, concurrency, rate, slots, equal_slots, mint, tokens, pot, rivals) = reply;
    Grant { run, nodes, concurrency, rate, slots, equal_slots, mint, tokens, pot, rivals }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;
    use proptest::strategy::ValueTree;
    use proptest::test_runner::TestRunner;
    use seawall_testkit::Redis;

    use super::*;
    use crate::budget::store::TOKEN;
    use crate::budget::store::model::BudgetModel;
    use crate::rate::MAX_RATE;

    #[derive(Debug, Clone)]
    struct Step {
        /// Negative when a failover brings a slower clock.
        elapsed: i64,
        /// The fault that this report meets. Most meet none.
        mishap: u8,
        report: Report,
    }

    fn steps() -> impl Strategy<Value = Vec<Step>> {
        let limits = (prop_oneof![1..6u32, 6..64u32, Just(100_000)], 0..4usize);
        limits.prop_flat_map(|(concurrency, scale)| {
            let rate = [0, 7, 2000, MAX_RATE][scale];
            let tokens = || prop_oneof![Just(0), 0..=u64::from(rate) * TOKEN as u64 / 2];
            let slots = || prop_oneof![Just(0), 0..=concurrency];
            let elapsed =
                prop_oneof![30 => 0..3i64, 30 => 0..150i64, 2 => 500..2500i64, 1 => -900..0i64];
            let holds = (slots(), slots(), tokens(), tokens(), tokens(), any::<bool>());
            let step = (elapsed, 0..40u8, 1..6u64, holds).prop_map(move |drawn| {
                let (elapsed, mishap, node, (running, want, room, give, ask, starved)) = drawn;
                let lower = u32::from(node == 5) + 1;
                let report = Report {
                    node: (1 << 52) - node * 1_000_003,
                    concurrency: concurrency.div_ceil(lower),
                    rate: if node == 4 { 0 } else { rate / lower },
                    longest_call_ms: 60_000 / node.pow(3),
                    running,
                    want,
                    room,
                    give,
                    ask,
                    starved,
                    leaving: mishap == 0,
                    ..Report::default()
                };
                Step { elapsed, mishap, report }
            });
            prop::collection::vec(step, 1..120)
        })
    }

    async fn agree(redis: Redis) {
        let store = Store::builder(redis.url()).timeout(Duration::from_secs(60));
        let store = store.connect().await.unwrap();
        // The script as it is, but for its clock, its server and for a key that outlives a slow test.
        let script =
            SHARE.rewritten("local now = ", "local now = 0 + table.remove(ARGV, #ARGV - 2) or ");
        let script = script.rewritten("local run = ", "table.remove(ARGV)\nlocal run = ");
        let script = script.rewritten("MUSTER + book.longest", "3600000 + book.longest");
        let mut runner = TestRunner::deterministic();
        for case in 0..60 {
            let (mut model, mut now, mut key) =
                (BudgetModel::default(), 1 << 41, format!("{case}"));
            let mut nodes = std::collections::BTreeMap::<u64, (u64, Grant)>::new();
            let mut server = 0;
            for step in steps().new_tree(&mut runner).unwrap().current() {
                now = u64::saturating_add_signed(now, step.elapsed);
                let (number, held) = nodes.entry(step.report.node).or_default();
                match step.mishap {
                    1 => (model, key) = (BudgetModel::default(), key + "flushed"),
                    2 | 3 => {}
                    _ => *number += 1,
                }
                server += u64::from(step.mishap == 5);
                let Grant { run, nodes, slots, mint, .. } = *held;
                let (number, nodes) = (*number, nodes.max(1));
                let report = Report { number, run, nodes, slots, mint, ..step.report };
                let given = (arguments(&report), server, now);
                let reply = store.router.script(&script, &[&key], given).await;
                let granted = grant(reply.unwrap());
                assert_eq!(
                    granted,
                    model.on(server).exchange(&report, now),
                    "case {case}: {report:?}"
                );
                // Otherwise the reply is lost.
                if step.mishap != 4 {
                    *held = granted;
                }
            }
        }
    }

    #[tokio::test]
    async fn the_script_and_the_model_agree_on_redis() {
        agree(Redis::start().await).await;
    }

    #[tokio::test]
    async fn the_script_and_the_model_agree_on_valkey() {
        agree(Redis::options().valkey().start().await).await;
    }
}
