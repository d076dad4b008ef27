//! Safeguards beyond the eight write rules, which tests remove one at a time to show that each is
//! needed and that they would notice its loss.
//!
//! The code that keeps one asks [`Safeguard::holds`] first. That is a constant outside this crate's
//! tests.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(not(test), allow(dead_code, reason = "some are kept only by test code"))]
pub(crate) enum Safeguard {
    /// Nothing is read from a shard whose server has changed until it has been repaired.
    ShardAwaitsRepair,
    /// A feed that is found on another server starts a roll call.
    FeedNamesServer,
    /// A new primary is left alone until every node has left the old one.
    NewPrimaryRests,
    /// A node that starts during a handover waits for it to end.
    StarterAwaitsHandover,
    /// An epoch ends if the sentinels have named its server anew since it began.
    EpochFollowsNaming,

    /// After a rollback, each node appends again what the feed has lost of its changes.
    LostChangesAreRestored,
    /// A roll call waits for every member of the roll.
    CallAwaitsMembers,
    /// It also waits for the members that the nodes know of and the roll has lost.
    CallAwaitsKnownMembers,
    /// A new member appends nothing until another knows of it.
    NewMemberIsIntroduced,
    /// A roll with nobody on it proves nothing.
    EmptyRollClears,
    /// A node answers only once its appends in flight have ended.
    AnswerAwaitsAppends,
    /// A node that has been in a later epoch or term than the store starts a new epoch.
    LaterEpochClears,
    /// So does one whose change went to another server, if no roll call or later epoch covers it.
    LateWriterEndsEpoch,
    /// The feed is padded, so that no number is used twice.
    FeedIsPadded,
    /// A shard's repair invalidates the keys that were named since its mark.
    NamedKeysAreDropped,
    /// A shard whose mark is of an earlier epoch starts a new generation.
    EarlierMarkDropsShard,
    /// A key's step is made again if a repair began before its event was appended.
    FencedStepIsRepeated,
    /// A node that hears of a new primary late invalidates again what it has named since the repair.
    LateKeysAreRepeated,
    /// It also drops its local tier, which it may have filled from the old one.
    LateReaderStartsAfresh,
    /// A new primary is taken into use only while the slot map names it in place of the old.
    SuccessorIsOnTheMap,

    /// A tag that the feed names voids the values that were loaded before.
    NamedTagVoids,
    /// A tag voids values on its own node before the store has heard of it.
    UnheardTagVoids,
    /// A stored value is suspect if its loader had not reached the soft clear.
    StoredValuesTurnSuspect,
    /// So is a stored absence.
    StoredAbsencesTurnSuspect,
    /// A node that joins the feed asks for the soft clears that it has missed.
    JoinerAsksForSoftClears,
    /// A soft clear that makes entries suspect opens the gate.
    SuspicionOpensGate,
    /// The gate learns of a replayed key before the key leaves the outbox.
    ReplayTellsGate,
    /// A list's fill takes the list's checkpoint back to where its query began.
    FillTakesCheckpointBack,
    /// A list places a row anew at the deadline of a write that never ended.
    ListAwaitsDeadlines,
    /// A node drops the pages that it keeps when it hears of another node's change.
    PagesFollowFeed,
    /// A reader who could not catch up gets no kept page by way of a new flight.
    KeptPageNeedsCatchUp,
    /// A page from an earlier reader's flight is not fresh for a reader who came after its freshness ended.
    OldWindowIsPassedOver,
    /// Hearing the feed again does not vouch for a list's flight that was joined in silence.
    ListReaderKeepsItsTrust,
    /// The gate of a followed cache rejects only while following is current.
    GateNeedsFollower,
    /// A barrier waits until the follower has reached the log's end.
    BarrierAwaitsFollower,
    /// A reader who has passed a barrier then reads the feed.
    FeedFollowsBarrier,
    /// While barriers fail, the store's entry is no answer for a reader who needs one.
    FailedBarrierNeedsQuery,
    /// In a cache with dependencies, an absence ends with any tag.
    TagsVoidAbsences,
    /// Each change is repeated once a lagging origin must show it.
    ChangesAreRepeated,
    /// A node is granted only the slots that no other node holds.
    SlotsMustBeFree,
    /// Each node mints only its own part of the rate.
    RateIsDivided,

    /// A token's fill is refused if a tag or a clear has overtaken it.
    OvertakenFillIsDiscarded,
    /// A cache that replaces another hears of the changes that are still made through that one.
    HeirHearsChanges,
    /// A node stops waiting for a lease whose holders keep filling what a tag has made void.
    PassedOverWaiterLoads,
    /// An edit is stored only over the entry that it was worked out from.
    SwapIsCompared,

    // These hold between threads, and the schedule tests remove them.
    /// What has left the local tier is freed only once the readers who may hold it have left.
    FreeingAwaitsReaders,
    /// Flights are fenced before an entry is removed.
    FencePrecedesRemoval,
    /// Flights are fenced again after it.
    FenceFollowsRemoval,
    /// A hit reads how long the feed is trusted before it looks the entry up.
    TrustPrecedesLookup,
    /// A read of the feed extends the trust before it releases those who wait for it.
    TrustPrecedesRelease,
    /// A reader picks its read of the feed before it counts itself as waiting.
    ReaderPicksRoundFirst,
    /// A read of the feed counts the waiting readers before it takes its number.
    RoundCountsReadersFirst,
    /// A waiter listens for a change before it looks at the value.
    WaiterListensFirst,
    /// A value is marked as not void under the lock that it was judged under.
    VerdictIsDatedUnderLock,
    /// A bucket's new state is stored only over the one that it was worked out from.
    UpdateIsCompared,
}

#[cfg(test)]
thread_local! {
    static REMOVED: std::cell::Cell<Option<Safeguard>> = const { std::cell::Cell::new(None) };
}

impl Safeguard {
    #[inline(always)]
    pub(crate) fn holds(self) -> bool {
        #[cfg(test)]
        return REMOVED.get() != Some(self);
        #[cfg(not(test))]
        true
    }

    /// Runs two steps whose order is the safeguard. To remove it is to swap them.
    #[inline(always)]
    pub(crate) fn in_order<A, B>(
        self,
        first: impl FnOnce() -> A,
        then: impl FnOnce() -> B,
    ) -> (A, B) {
        if self.holds() {
            (first(), then())
        } else {
            let then = then();
            (first(), then)
        }
    }

    /// Runs `test` on this thread without the safeguard.
    #[cfg(test)]
    pub(crate) fn removed<T>(self, test: impl FnOnce() -> T) -> T {
        REMOVED.set(Some(self));
        let outcome = test();
        REMOVED.set(None);
        outcome
    }
}
