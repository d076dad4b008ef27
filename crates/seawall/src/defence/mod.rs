//! The state behind each defence. None knows of another: `flow` puts them in order.

pub(crate) mod audit;
pub(crate) mod backlog;
pub(crate) mod contact;
pub(crate) mod copies;
pub(crate) mod echo;
pub(crate) mod flight;
pub(crate) mod gate;
pub(crate) mod heat;
pub(crate) mod layers;
pub(crate) mod lease;
pub(crate) mod limit;
pub(crate) mod local;
pub(crate) mod revision;
pub(crate) mod tags;
pub(crate) mod vouch;
