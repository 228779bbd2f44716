//! Collects the series of one scrape, and converts values to Prometheus's base units.

use std::collections::HashMap;

use prometheus::{CounterVec, GaugeVec, Opts, Registry, Result, TextEncoder};

const NAME_PREFIX: &str = "migdeck";

/// A label's name and value.
pub type Label<'a> = (&'static str, &'a str);

#[derive(Default)]
pub struct Scrape {
    registry: Registry,
    gauges: HashMap<&'static str, GaugeVec>,
    counters: HashMap<&'static str, CounterVec>,
}

impl Scrape {
    /// Adds a series to a gauge. A value of `None` adds nothing, because unknown is not zero.
    pub fn gauge(
        &mut self,
        name: &'static str,
        help: &str,
        labels: &[Label<'_>],
        value: impl Into<Option<f64>>,
    ) -> Result<()> {
        let Some(value) = value.into() else {
            return Ok(());
        };
        let (label_names, label_values): (Vec<_>, Vec<_>) = labels.iter().copied().unzip();
        if !self.gauges.contains_key(name) {
            let gauge = GaugeVec::new(Opts::new(name, help).namespace(NAME_PREFIX), &label_names)?;
            self.registry.register(Box::new(gauge.clone()))?;
            self.gauges.insert(name, gauge);
        }
        let series = self.gauges[name].get_metric_with_label_values(&label_values)?;
        series.set(value);
        Ok(())
    }

    /// Adds a series to a counter that something else keeps. A value of `None` adds nothing.
    pub fn total(
        &mut self,
        name: &'static str,
        help: &str,
        labels: &[Label<'_>],
        value: Option<f64>,
    ) -> Result<()> {
        let Some(value) = value else {
            return Ok(());
        };
        let (label_names, label_values): (Vec<_>, Vec<_>) = labels.iter().copied().unzip();
        if !self.counters.contains_key(name) {
            let counter = self.counter(name, help, &label_names)?;
            self.counters.insert(name, counter);
        }
        let series = self.counters[name].get_metric_with_label_values(&label_values)?;
        series.inc_by(value);
        Ok(())
    }

    /// Adds a counter that has no series yet.
    pub fn counter(&mut self, name: &str, help: &str, label_names: &[&str]) -> Result<CounterVec> {
        let counter = CounterVec::new(Opts::new(name, help).namespace(NAME_PREFIX), label_names)?;
        self.registry.register(Box::new(counter.clone()))?;
        Ok(counter)
    }

    pub fn encode(&self) -> Result<String> {
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }
}

pub fn flag(value: bool) -> f64 {
    u8::from(value).into()
}

pub fn ratio(percent: u8) -> f64 {
    f64::from(percent) / 100.0
}

pub fn seconds(ms: u64) -> f64 {
    ms as f64 / 1000.0
}

pub fn bytes(mib: u64) -> f64 {
    mib as f64 * 1024.0 * 1024.0
}
