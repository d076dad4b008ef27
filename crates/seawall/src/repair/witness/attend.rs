//! Reporting to the store: staying on the roll, and answering a roll call.

use std::sync::atomic::Ordering::SeqCst;

use tokio::time::{Duration, Instant, sleep, timeout};

use super::{POLL, Witness};
use crate::feed::{Epoch, FeedCursor};
use crate::losses::Loss;
use crate::repair::journal::{Journal, Lost};
use crate::repair::store::{Membership, Report, Standing, Ticket};
use crate::safeguard::Safeguard;
use crate::store::{PAGE_LENGTH, epoch_ended};
use crate::{Error, ErrorKind};

/// The longest that a caller is held for a roll call or an introduction.
const LONGEST_HOLD: Duration = Duration::from_millis(500);

/// How many of the latest new members one report introduces.
const MOST_GREETED: usize = 64;

impl Witness {
    /// Keeps the node on the roll, greets new members, and sees a roll call to its end.
    pub(in crate::repair) async fn run(&self) {
        loop {
            let is_wanted = timeout(self.options.max_lag, self.wanted.notified()).await.is_ok();
            if !is_wanted && self.state.lock().is_resting() {
                continue;
            }
            while self.attend().await.is_err() && self.state.lock().called_at.is_some() {
                sleep(self.options.max_lag.min(20 * POLL) / 4).await;
            }
        }
    }

    pub(in crate::repair) async fn leave(&self) {
        if self.state.lock().starts > 0 {
            let _ = self.store.leave(self.member()).await;
        }
    }

    pub(super) fn hold(&self) -> Duration {
        LONGEST_HOLD.min(self.options.max_lag / 2)
    }

    /// As [`attend`](Self::attend), but it waits out the start of a roll call. One that lasts is
    /// waiting for a node that may be gone, and callers are better off with an error.
    pub(super) async fn attend_patiently(&self) -> Result<FeedCursor, Error> {
        loop {
            let outcome = self.attend().await;
            let called_at = self.state.lock().called_at;
            if outcome.is_ok() || called_at.is_none_or(|at| at.elapsed() >= self.hold()) {
                return outcome;
            }
            sleep(POLL).await;
        }
    }

    /// Reports to the store, or shares a report that was sent after this call. Gives the feed's end.
    async fn attend(&self) -> Result<FeedCursor, Error> {
        let wanted = self.reports.load(SeqCst) + 1;
        let mut attended = self.attended.lock().await;
        if attended.0 < wanted {
            *attended = (self.reports.fetch_add(1, SeqCst) + 1, self.answer_until_done().await);
        }
        attended.1.clone()
    }

    async fn answer_until_done(&self) -> Result<FeedCursor, Error> {
        let mut still = None;
        loop {
            let (sent, rest) =
                (Instant::now(), self.state.lock().begin_report(self.options.quiet()));
            let report = self.report(still.is_some(), rest);
            match self.store.attend(&report).await? {
                Standing::Member(membership) => return Ok(self.adopt(membership, sent, rest)),
                _ if still.is_none() => {
                    self.state.lock().called_at.get_or_insert(sent);
                    self.wanted.notify_one();
                    still = Some(match Safeguard::AnswerAwaitsAppends.holds() {
                        true => Some(self.changing.write().await),
                        false => None,
                    });
                }
                Standing::Restore { term, survived } => self.restore(term, survived).await?,
                Standing::Called => {
                    let message = "the nodes are checking what a change of Redis's server lost";
                    return Err(Error::new(ErrorKind::Store, message).retry_in(self.hold()));
                }
            }
        }
    }

    /// `rest` is how much longer than usual the next report may take.
    fn report(&self, answers: bool, rest: Duration) -> Report {
        let (state, patience) = (self.state.lock(), self.options.patience());
        let changed = state.changed.clone().filter(|_| Safeguard::LateWriterEndsEpoch.holds());
        let joined = state.journal.joined().take(if answers { usize::MAX } else { MOST_GREETED });
        Report {
            ticket: state.ticket,
            latest: Epoch(state.ticket.epoch.0.max(state.cleared.0)),
            changed: changed.map(|(run, sent)| (run, sent.elapsed())),
            joined: joined.collect(),
            answer: answers.then(|| state.journal.answer()),
            restores: self.options.restores_feed,
            patience,
            silence: 2 * patience + rest,
            introduction: self.hold(),
        }
    }

    async fn restore(&self, term: u64, survived: u64) -> Result<(), Error> {
        let (ticket, lost) = {
            let state = self.state.lock();
            (Ticket { term, seen: 0, appended: 0, ..state.ticket }, state.journal.lost(survived))
        };
        let lost_changes: usize = lost.iter().map(|it| it.changes.len()).sum();
        let lost = lost.iter().filter(|_| Safeguard::LostChangesAreRestored.holds());
        for Lost { changes, open_for } in lost {
            for page in changes.chunks(PAGE_LENGTH) {
                self.send(ticket, ticket.member, page, *open_for).await?.ok_or_else(epoch_ended)?;
            }
        }
        let state = &mut *self.state.lock();
        state.survived = Some((std::mem::take(&mut state.run), state.cursor(survived).position));
        // The store no longer has the node's last event, if it had nothing to append again.
        (state.ticket.term, state.ticket.appended) = (term, 0);
        let cache = &self.options.cache;
        tracing::info!(%cache, lost_changes, "Redis restarted or failed over, and this node has sent again the changes that it had lost");
        Ok(())
    }

    fn adopt(&self, membership: Membership, sent: Instant, rest: Duration) -> FeedCursor {
        let Membership { end, term, padded, fence, cause, is_founder, server, run } = membership;
        let state = &mut *self.state.lock();
        // A node that is starting has lost nothing itself, but may be the only one to see the loss.
        let saw_the_end = is_founder || (state.called_at.is_some() && term == 0);
        if state.starts == 0 && saw_the_end && cause != Loss::Flush {
            self.losses.note(&self.options.cache, cause);
        }
        if (end.epoch, term) != (state.ticket.epoch, state.ticket.term) {
            let Ticket { member, .. } = state.ticket;
            state.ticket = Ticket { member, epoch: end.epoch, term, ..Ticket::default() };
            (state.journal, state.changed, state.fence) = (Journal::default(), None, 0);
            state.starts += 1;
        }
        if state.note_fence(fence) | (state.server != server) {
            self.upset.notify_one();
        }
        state.ticket.seen = state.ticket.seen.max(end.number);
        // A call that was given up can still arrive for a while.
        if let Some(settled) = sent.checked_sub(self.options.patience()) {
            state.journal.note_settled(settled);
        }
        (state.server, state.cause, state.padded, state.called_at) = (server, cause, padded, None);
        state.run = run;
        state.rests_until = Some(sent + rest);
        state.cursor(end.number)
    }
}
