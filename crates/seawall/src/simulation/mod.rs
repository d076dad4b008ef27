//! A fleet of real caches on paused time, under faults drawn from a seed.
