//! Counts and times one direction of a run.

use std::time::{SystemTime, UNIX_EPOCH};

use hdrhistogram::Histogram;

use super::report::{Percentiles, Traffic};

/// The wall clock, because due times are on it and another process may read a stamp.
pub fn now_us() -> u64 {
    let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH);
    since_epoch.unwrap_or_default().as_micros() as u64
}

/// Waiting times in microseconds, to three digits.
pub struct Waits(Histogram<u64>);

impl Default for Waits {
    fn default() -> Self {
        Self(Histogram::new_with_max(u64::MAX, 3).expect("the bounds are valid"))
    }
}

impl Waits {
    pub fn record(&mut self, from_us: u64, to_us: u64) {
        self.0.saturating_record(to_us.saturating_sub(from_us));
    }

    pub fn percentiles(&self) -> Option<Percentiles> {
        let at = |quantile| self.0.value_at_quantile(quantile) as f64 / 1000.0;
        (!self.0.is_empty()).then(|| Percentiles {
            p50: at(0.5),
            p99: at(0.99),
            p999: at(0.999),
            max: at(1.0),
        })
    }
}

pub struct Meter {
    pub count: u64,
    pub last_us: u64,
    pub latency: Waits,
    pub lateness: Waits,
    first_us: u64,
    lap: u64,
    lap_ends_us: Vec<u64>,
}

impl Meter {
    pub fn new(lap: u64) -> Self {
        Self {
            count: 0,
            last_us: 0,
            latency: Waits::default(),
            lateness: Waits::default(),
            first_us: 0,
            lap,
            lap_ends_us: Vec::new(),
        }
    }

    pub fn tick(&mut self, now_us: u64) {
        if self.count == 0 {
            self.first_us = now_us;
        }
        self.count += 1;
        self.last_us = now_us;
        if self.count == self.lap * (self.lap_ends_us.len() as u64 + 1) {
            self.lap_ends_us.push(now_us);
        }
    }

    /// What happened since `start_us`, if anything.
    pub fn traffic(&self, start_us: u64) -> Option<Traffic> {
        let seconds = |from: u64, to: u64| to.saturating_sub(from).max(1) as f64 / 1e6;
        let lap_starts = [&start_us].into_iter().chain(&self.lap_ends_us);
        let laps = lap_starts.zip(&self.lap_ends_us);
        (self.count > 0).then(|| Traffic {
            count: self.count,
            seconds: seconds(start_us, self.last_us),
            rate: self.count as f64 / seconds(start_us, self.last_us),
            lap_rates: laps
                .map(|(&from, &to)| self.lap as f64 / seconds(from, to))
                .collect(),
            first_at: self.first_us as f64 / 1e6,
            last_at: self.last_us as f64 / 1e6,
            latency_ms: self.latency.percentiles(),
            lateness_ms: self.lateness.percentiles(),
        })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_whole_lap_has_its_own_rate() {
        let mut meter = super::Meter::new(2);
        for second in [11, 12, 14, 16, 20] {
            meter.tick(second * 1_000_000);
        }
        let traffic = meter.traffic(10_000_000).unwrap();
        assert_eq!((traffic.rate, traffic.lap_rates), (0.5, vec![1.0, 0.5]));
    }
}
