//! What a node says about itself.

pub(crate) mod dashboard;
pub(crate) mod health;
pub(crate) mod log;
pub(crate) mod losses;
pub(crate) mod metrics;
pub(crate) mod watch;
