//! The budget store's arithmetic in Rust, for fleets that run on paused time. A property test keeps
//! it the same as `share.lua`, which says what each step is for.

use std::collections::BTreeMap;

use super::{Grant, Report, SILENCE, TOKEN};
use crate::safeguard::Safeguard;

const PAUSE_MS: u64 = 600;
const MUSTER_MS: u64 = 2000;
const PLAN_LIFE_MS: u64 = 200;
const SILENCE_MS: u64 = SILENCE.as_millis() as u64;

#[derive(Clone, Default)]
pub(crate) struct BudgetModel {
    run: u64,
    last: u64,
    expected: u32,
    pot: u64,
    /// The server of the last exchange, and of the next.
    server: u64,
    next_server: u64,
    holders: BTreeMap<u64, Holder>,
    /// When the plan was made, if there is one to follow.
    planned_at: Option<u64>,
    fleet: Fleet,
}

/// The limits that the last survey found, and the sums over all nodes.
#[derive(Clone, Copy, Default)]
struct Fleet {
    nodes: u32,
    concurrency: u32,
    rate: u32,
    slots: u32,
    mint: u64,
    room: u64,
    starved: u32,
}

/// One node's part of the plan.
#[derive(Clone, Copy, Default)]
struct Part {
    rank: u32,
    slots: u32,
    /// What the node wanted then.
    want: u32,
}

#[derive(Clone)]
struct Holder {
    seen: u64,
    /// With the most that the node may now hold, in place of what it said that it held.
    report: Report,
    grant: Grant,
    part: Part,
}

impl BudgetModel {
    /// Says which server, by its replication id, the next exchange is on.
    pub(crate) fn on(&mut self, server: u64) -> &mut Self {
        self.next_server = server;
        self
    }

    pub(crate) fn exchange(&mut self, report: &Report, now: u64) -> Grant {
        if let Some(own) = self.holders.get(&report.node)
            && own.report.number >= report.number
        {
            return own.grant;
        }
        let brand_new = self.run == 0 && report.number == 1;
        if std::mem::replace(&mut self.server, self.next_server) != self.server {
            (self.run, self.pot) = (0, 0);
        }
        if self.run == 0 || now.abs_diff(self.last) > PAUSE_MS {
            (self.run, self.expected, self.planned_at) = (now, 0, None);
        }
        self.last = now;
        if report.run != self.run {
            self.expected = self.expected.max(report.nodes);
            self.pot = if report.run == 0 { self.pot } else { 0 };
        }
        let before = self.holders.remove(&report.node);
        let (part, planned, mustering) =
            match before.filter(|it| self.may_follow_plan(it, report, now)) {
                Some(Holder { report: before, part, .. }) => {
                    self.fleet.subtract(&before);
                    let more = if part.want <= part.slots {
                        report.want.saturating_sub(part.slots)
                    } else {
                        0
                    };
                    (part, part.slots + more.min((self.fleet.concurrency / 16).max(1)), false)
                }
                None => {
                    let (part, mustering) = self.survey(report, now);
                    (part, part.slots, mustering)
                }
            };
        let Fleet { nodes, concurrency, rate, starved: rivals, .. } = self.fleet;
        let Fleet { slots: slots_taken, mint: mint_taken, room: room_taken, .. } = self.fleet;
        let whole = u64::from(rate) * TOKEN as u64;
        let equal_slots = concurrency / nodes + u32::from(part.rank < concurrency % nodes);

        let target = match report.slots {
            _ if !mustering => planned,
            0 if report.run == 0 => equal_slots,
            held => held.min(concurrency),
        };
        let within = |target: u64, held: u64, limit: u64, taken: u64| match report.leaving {
            true => 0,
            false => target.min(held.max(limit.saturating_sub(taken))),
        };
        let slots_taken = if Safeguard::SlotsMustBeFree.holds() { slots_taken } else { 0 };
        let slots =
            within(target.into(), report.slots.into(), concurrency.into(), slots_taken.into())
                as u32;
        let mint = within(whole / u64::from(nodes), report.mint, whole, mint_taken);
        let mint = if Safeguard::RateIsDivided.holds() { mint } else { whole };

        self.pot = if brand_new { whole } else { self.pot + report.give };
        let spare = whole.saturating_sub(room_taken);
        let tokens = if report.leaving { 0 } else { report.ask.min(self.pot).min(spare) };
        let room = report.room + tokens;
        self.pot = (self.pot - tokens).min(spare.saturating_sub(room));

        let (run, pot) = (self.run, self.pot);
        let grant =
            Grant { run, nodes, concurrency, rate, slots, equal_slots, mint, tokens, pot, rivals };
        let (slots, mint) = (slots.max(report.slots).max(report.running), mint.max(report.mint));
        let want = if report.leaving { report.running } else { report.want };
        let report = Report { slots, mint, room, want, ..*report };
        self.fleet.add(&report);
        self.holders.insert(report.node, Holder { seen: now, report, grant, part });
        grant
    }

    fn may_follow_plan(&self, before: &Holder, report: &Report, now: u64) -> bool {
        let life = PLAN_LIFE_MS.min(self.fleet.nodes.into());
        let holds =
            |at: u64| (at..at + life).contains(&now) && at.abs_diff(before.seen) <= SILENCE_MS;
        self.planned_at.is_some_and(holds)
            && report.run == self.run
            && !(report.leaving || before.report.leaving)
            && (report.concurrency, report.rate) == (before.report.concurrency, before.report.rate)
    }

    /// Makes a new plan, with the sums of the other nodes. Gives the caller's part, and whether some nodes
    /// that are expected are missing.
    fn survey(&mut self, report: &Report, now: u64) -> (Part, bool) {
        self.holders
            .retain(|_, it| now.abs_diff(it.seen) <= SILENCE_MS + it.report.longest_call_ms);
        let (mut live, mut fleet) = (vec![*report], Fleet::default());
        for Holder { seen, report: other, .. } in self.holders.values() {
            if other.leaving || now.abs_diff(*seen) > SILENCE_MS {
                fleet.slots += other.slots.min(other.want);
            } else {
                live.push(*other);
                fleet.add(other);
            }
        }
        live.sort_by_key(|it| it.node);
        fleet.concurrency = live.iter().map(|it| it.concurrency).min().unwrap_or(0);
        fleet.rate = live.iter().map(|it| it.rate).filter(|rate| *rate > 0).min().unwrap_or(0);
        let present = live.iter().filter(|it| it.run == self.run).count() as u32;
        let mustering = now.abs_diff(self.run) < MUSTER_MS && present < self.expected;
        fleet.nodes = (live.len() as u32).max(if mustering { self.expected } else { 0 });
        (self.fleet, self.planned_at) = (fleet, (!mustering && !report.leaving).then_some(now));

        let mut own = Part::default();
        for ((it, slots), rank) in live.iter().zip(divide(fleet.concurrency, &live, now)).zip(0..) {
            let part = Part { rank, slots, want: it.want };
            *self.holders.get_mut(&it.node).map_or(&mut own, |holder| &mut holder.part) = part;
        }
        (own, mustering)
    }
}

impl Fleet {
    fn add(&mut self, node: &Report) {
        (self.slots, self.mint) = (self.slots + node.slots, self.mint + node.mint);
        (self.room, self.starved) = (self.room + node.room, self.starved + u32::from(node.starved));
    }

    fn subtract(&mut self, node: &Report) {
        (self.slots, self.mint) = (self.slots - node.slots, self.mint - node.mint);
        (self.room, self.starved) = (self.room - node.room, self.starved - u32::from(node.starved));
    }
}

fn divide(concurrency: u32, live: &[Report], now: u64) -> Vec<u32> {
    let count = live.len();
    let least = u32::from(concurrency as usize >= count);
    let crowded = live.iter().filter(|it| it.want > 0).count() > concurrency as usize;
    let (most, turn) = if crowded { (1, (now / 250) as usize) } else { (concurrency, 0) };
    let want = |rank: usize| live[rank].want.clamp(least, most);
    let mut order: Vec<usize> = (0..count).collect();
    order.sort_by_key(|&rank| (want(rank), (rank + turn) % count));
    let (mut shares, mut left) = (vec![0; count], concurrency);
    for (served, &rank) in order.iter().enumerate() {
        shares[rank] = want(rank).min(left.div_ceil((count - served) as u32));
        left -= shares[rank];
    }
    left = left.saturating_sub(concurrency / 16);
    for (rank, share) in shares.iter_mut().enumerate() {
        let extra = left.div_ceil((count - rank) as u32);
        *share += extra;
        left -= extra;
    }
    shares
}
