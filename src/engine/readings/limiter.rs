//! The token bucket that every ELBv2 call and retry goes through.

use std::time::Duration;

use crate::evidence::Time;

/// However often AWS throttles, the guard goes on looking at this fraction of its rate.
const SLOWEST: f64 = 1.0 / 8.0;
/// It stays at half its rate until this many calls in a row have been throttled. Slowing further while some get through
/// would keep every hold standing, and give the account back next to nothing.
const PATIENCE: u32 = 30;
const LATELY: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub(in crate::engine) struct Limiter {
    full_rate: f64,
    rate: f64,
    burst: f64,
    tokens: f64,
    at: Time,
    /// When a call was last throttled, and how many have been since one succeeded.
    throttled: Option<(Time, u32)>,
}

impl Limiter {
    pub(in crate::engine) fn new(rate: f64, burst: f64, now: Time) -> Self {
        Self { full_rate: rate, rate, burst, tokens: burst, at: now, throttled: None }
    }

    pub(super) fn rate(&self) -> f64 {
        self.rate
    }

    pub(super) fn burst(&self) -> f64 {
        self.burst
    }

    /// Between two tokens.
    pub(super) fn interval(&self) -> Duration {
        Duration::from_secs_f64((1.0 / self.rate).min(3600.0))
    }

    pub(super) fn was_throttled_lately(&self, now: Time) -> bool {
        self.throttled.is_some_and(|(at, _)| now < at + LATELY)
    }

    fn refill(&mut self, now: Time) {
        self.tokens = self.burst.min(self.tokens + now.since(self.at).as_secs_f64() * self.rate);
        self.at = self.at.max(now);
    }

    /// How long until it holds this many tokens. Absent if it does now.
    pub(in crate::engine) fn wait_for(&mut self, tokens: f64, now: Time) -> Option<Duration> {
        self.refill(now);
        let short = tokens.min(self.burst) - self.tokens;
        (short > 0.0).then(|| Duration::from_secs_f64((short / self.rate).min(3600.0)) + Duration::from_millis(1))
    }

    /// Takes tokens whether or not they are there.
    pub(in crate::engine) fn spend(&mut self, tokens: f64, now: Time) {
        self.refill(now);
        self.tokens -= tokens;
    }

    /// The account's quota is shared with the controller whose throttling causes outages, so the guard backs off.
    pub(super) fn throttled(&mut self, now: Time) {
        self.refill(now);
        let in_a_row = self.throttled.map_or(0, |(_, count)| count).saturating_add(1);
        self.throttled = Some((now, in_a_row));
        self.rate = (self.rate / 2.0).max(self.full_rate * if in_a_row < PATIENCE { 0.5 } else { SLOWEST });
        self.tokens = self.tokens.min(0.0);
    }

    pub(super) fn succeeded(&mut self, now: Time) {
        self.refill(now);
        self.throttled = self.throttled.map(|(at, _)| (at, 0));
        self.rate = self.full_rate.min(self.rate * 2.0);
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
        (0..5).for_each(|_| limiter.throttled(Time(0)));
        assert_eq!(limiter.rate(), 0.5);
        (0..PATIENCE).for_each(|_| limiter.throttled(Time(0)));
        assert_eq!(limiter.rate(), SLOWEST);
        (0..3).for_each(|_| limiter.succeeded(Time(0)));
        assert_eq!(limiter.rate(), 1.0);
    }
}
