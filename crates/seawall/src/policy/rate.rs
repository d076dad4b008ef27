//! A token bucket, kept as the one time at which it will be full again.

use std::time::Duration;

use crate::clock::Moment;

/// Tokens a second, with a burst of one second's worth and at least one token.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Rate {
    interval: Duration,
    burst: Duration,
}

impl Rate {
    /// `None` for a rate that never gives a token.
    pub(crate) fn per_second(tokens: f64) -> Option<Self> {
        let interval = Duration::try_from_secs_f64(1.0 / tokens).ok()?;
        Some(Self { interval, burst: interval.max(Duration::from_secs(1)) })
    }

    /// The same rate, leaving half of the burst to callers that use the whole.
    pub(crate) fn with_half_the_burst(self) -> Self {
        Self { burst: (self.burst / 2).max(self.interval), ..self }
    }

    /// Takes a token from a bucket that is full at `full_at`. Gives the bucket's new state, or the
    /// wait until there is a token.
    pub(crate) fn take(self, full_at: Moment, now: Moment) -> Result<Moment, Duration> {
        let next = full_at.max(now) + self.interval;
        match next.since(now + self.burst) {
            Duration::ZERO => Ok(next),
            wait => Err(wait),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gives_one_burst_and_then_says_when_to_retry() {
        let rate = Rate::per_second(10.0).unwrap();
        let spent = (0..10).try_fold(Moment(0), |at, _| rate.take(at, Moment(0))).unwrap();
        assert_eq!(rate.take(spent, Moment(0)), Err(Duration::from_millis(100)));
        assert!(rate.take(spent, Moment(0).plus_millis(100)).is_ok());
        assert!(Rate::per_second(0.0).is_none());
    }
}
