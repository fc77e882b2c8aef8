//! The result of a run, for people and as JSON.

use std::fmt;

use serde::Serialize;

use super::Error;
use super::audit::Faults;

#[derive(Debug, Serialize)]
pub struct Report {
    pub(super) sent: Option<Traffic>,
    pub(super) received: Option<Traffic>,
    /// The earliest due time, in epoch milliseconds.
    pub(super) first_due_ms: Option<u64>,
    pub(super) retried: u64,
    /// Sends that the broker had not accepted when the run gave up.
    pub(super) unsent: u64,
    /// Deliveries that had not come when the run gave up.
    pub(super) missing: u64,
    #[serde(flatten)]
    pub(super) faults: Faults,
}

#[derive(Debug, Serialize)]
pub struct Traffic {
    pub count: u64,
    pub seconds: f64,
    /// Messages a second.
    pub rate: f64,
    pub lap_rates: Vec<f64>,
    /// In epoch seconds.
    pub first_at: f64,
    pub last_at: f64,
    pub latency_ms: Option<Percentiles>,
    pub lateness_ms: Option<Percentiles>,
}

#[derive(Debug, Serialize)]
pub struct Percentiles {
    pub p50: f64,
    pub p99: f64,
    pub p999: f64,
    pub max: f64,
}

impl Report {
    /// Fails with a list of the checks that failed.
    pub fn check(&self) -> Result<(), Error> {
        let counts = [
            (self.unsent, "not accepted"),
            (self.missing, "missing"),
            (self.faults.duplicates, "duplicated"),
            (self.faults.out_of_order, "out of order"),
            (self.faults.early, "early"),
            (self.faults.unselected, "not matching the selector"),
        ];
        let failed: Vec<String> = counts
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, fault)| format!("{count} {fault}"))
            .collect();
        if failed.is_empty() {
            return Ok(());
        }
        Err(Error::Checks(failed.join(", ")))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for (verb, traffic) in [("sent", &self.sent), ("received", &self.received)] {
            if let Some(traffic) = traffic {
                write!(out, "{verb} {traffic}")?;
            }
        }
        if self.retried > 0 {
            writeln!(out, "retried {}", self.retried)?;
        }
        let verdict = self.check().map_or("failed", |()| "passed");
        write!(out, "checks {verdict}")
    }
}

impl fmt::Display for Traffic {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (count, seconds, rate) = (self.count, self.seconds, self.rate);
        writeln!(out, "{count} in {seconds:.3} s: {rate:.0} a second")?;
        if self.lap_rates.len() > 1 {
            writeln!(out, "  each lap     {:.0?}", self.lap_rates)?;
        }
        for (name, waits) in [
            ("latency, ms ", &self.latency_ms),
            ("lateness, ms", &self.lateness_ms),
        ] {
            if let Some(waits) = waits {
                writeln!(
                    out,
                    "  {name} p50 {:.2}  p99 {:.2}  p99.9 {:.2}  max {:.2}",
                    waits.p50, waits.p99, waits.p999, waits.max
                )?;
            }
        }
        Ok(())
    }
}
