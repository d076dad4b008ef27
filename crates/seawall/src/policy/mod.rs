//! Decisions that are pure functions of the time and a random draw.

pub(crate) mod early_refresh;
pub(crate) mod freshness;
pub(crate) mod jitter;
pub(crate) mod rate;
pub(crate) mod rules;
