//! The token bucket that every ELBv2 call and retry goes through.

use std::time::Duration;

use crate::evidence::Time;

/// However often AWS throttles, the guard goes on looking at this fraction of its rate.
const SLOWEST: f64 = 1.0 / 8.0;

#[derive(Clone, Debug)]
pub(super) struct Limiter {
    full_rate: f64,
    rate: f64,
    burst: f64,
    tokens: f64,
    at: Time,
}

impl Limiter {
    pub(super) fn new(rate: f64, burst: f64, now: Time) -> Self {
        Self { full_rate: rate, rate, burst, tokens: burst, at: now }
    }

    pub(super) fn rate(&self) -> f64 {
        self.rate
    }

    pub(super) fn burst(&self) -> f64 {
        self.burst
    }

    fn refill(&mut self, now: Time) {
        self.tokens = self.burst.min(self.tokens + now.since(self.at).as_secs_f64() * self.rate);
        self.at = self.at.max(now);
    }

    /// How long until it holds this many tokens. Absent if it does now.
    pub(super) fn wait_for(&mut self, tokens: f64, now: Time) -> Option<Duration> {
        self.refill(now);
        let short = tokens.min(self.burst) - self.tokens;
        (short > 0.0).then(|| Duration::from_secs_f64((short / self.rate).min(3600.0)) + Duration::from_millis(1))
    }

    /// Takes tokens whether or not they are there.
    pub(super) fn spend(&mut self, tokens: f64, now: Time) {
        self.refill(now);
        self.tokens -= tokens;
    }

    /// The account's quota is shared with the controller whose throttling causes outages, so the guard backs off.
    pub(super) fn throttled(&mut self, now: Time) {
        self.refill(now);
        self.rate = (self.rate / 2.0).max(self.full_rate * SLOWEST);
        self.tokens = self.tokens.min(0.0);
    }

    pub(super) fn succeeded(&mut self, now: Time) {
        self.refill(now);
        self.rate = (self.rate * 2.0).min(self.full_rate);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_greedy_caller_gets_the_burst_and_then_the_rate() {
        let (mut limiter, mut now, mut calls) = (Limiter::new(2.0, 10.0, Time(0)), Time(0), 0);
        while now < Time::from_secs(30) {
            match limiter.wait_for(1.0, now) {
                Some(wait) => now = now + wait,
                None => (limiter.spend(1.0, now), calls += 1).0,
            }
        }
        assert!((68..=70).contains(&calls), "{calls}");
    }

    #[test]
    fn throttling_halves_the_rate_and_success_restores_it() {
        let mut limiter = Limiter::new(1.0, 10.0, Time(0));
        limiter.throttled(Time(0));
        assert_eq!((limiter.rate(), limiter.wait_for(1.0, Time(0)).unwrap().as_secs()), (0.5, 2));
        (0..20).for_each(|_| limiter.throttled(Time(0)));
        (0..3).for_each(|_| limiter.succeeded(Time(0)));
        assert_eq!(limiter.rate(), 1.0);
    }
}
