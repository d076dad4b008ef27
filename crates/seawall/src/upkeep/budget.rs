//! Keeps the origin's budget shared with the fleet, for as long as a cache runs.

use crate::defence::limit::Member;
use crate::flow::Engine;

/// A shutdown waits for the share to be handed back, so that a restarted node finds it free.
pub(super) fn share<K, V>(engine: &Engine<K, V>, member: Member) {
    let closed = engine.closed.clone();
    engine.farewells.spawn(async move {
        closed.run_until_cancelled(member.keep_current()).await;
        member.leave().await;
    });
}
