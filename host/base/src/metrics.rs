//! The process's Prometheus metrics. Each module declares its own in a `static LazyLock`.

mod process;

use std::any::Any;
use std::collections::HashMap;
use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;

use parking_lot::Mutex;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::{TypedMetric, gauge};
pub use prometheus_client::metrics::{counter::Counter, histogram::Histogram};
use prometheus_client::{encoding, registry};

pub type Gauge = gauge::Gauge<f64, AtomicU64>;
pub type CounterVec = MetricVec<Counter>;
pub type GaugeVec = MetricVec<Gauge>;
pub type HistogramVec = MetricVec<Histogram>;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// From a plugin call to a Node that waits for its cloud.
const SECONDS: [f64; 16] =
    [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1., 2.5, 5., 10., 30., 60., 300., 1800.];

struct Metrics {
    registry: registry::Registry,
    by_name: HashMap<String, Box<dyn Any + Send>>,
}

static METRICS: LazyLock<Mutex<Metrics>> = LazyLock::new(|| {
    let mut registry = registry::Registry::default();
    registry.register_collector(Box::new(process::Process::new()));
    Mutex::new(Metrics { registry, by_name: HashMap::new() })
});

type Labels = Vec<(&'static str, String)>;

/// The series of one metric, by label values.
#[derive(Clone)]
pub struct MetricVec<M> {
    labels: Vec<&'static str>,
    family: Family<Labels, M>,
}

impl<M: Clone> MetricVec<M> {
    pub fn with(&self, values: &[&str]) -> M {
        self.family.get_or_create_owned(&self.labelled(values))
    }

    pub fn remove(&self, values: &[&str]) {
        self.family.remove(&self.labelled(values));
    }

    fn labelled(&self, values: &[&str]) -> Labels {
        debug_assert_eq!(self.labels.len(), values.len(), "values for {:?}", self.labels);
        self.labels.iter().zip(values).map(|(label, value)| (*label, (*value).into())).collect()
    }
}

/// `name` is the whole name, with its `_total`.
pub fn counter(name: &str, help: &str, labels: &[&'static str]) -> CounterVec {
    register(name.trim_end_matches("_total"), help, labels, Counter::default)
}

pub fn gauge(name: &str, help: &str, labels: &[&'static str]) -> GaugeVec {
    register(name, help, labels, Gauge::default)
}

/// A histogram of seconds.
pub fn histogram(name: &str, help: &str, labels: &[&'static str]) -> HistogramVec {
    register(name, help, labels, || Histogram::new(SECONDS))
}

/// A name that is declared twice is one metric, since a scraper refuses duplicates.
fn register<M>(name: &str, help: &str, labels: &[&'static str], new: fn() -> M) -> MetricVec<M>
where
    M: registry::Metric + TypedMetric + Clone,
{
    let mut metrics = METRICS.lock();
    if let Some(known) = metrics.by_name.get(name).and_then(|any| any.downcast_ref()) {
        return MetricVec::clone(known);
    }
    let metric = MetricVec { labels: labels.to_vec(), family: Family::new_with_constructor(new) };
    metrics.registry.register(name, help.trim_end_matches('.'), metric.family.clone());
    metrics.by_name.insert(name.to_owned(), Box::new(metric.clone()));
    metric
}

/// Every metric, in the format of [`CONTENT_TYPE`].
pub fn render() -> String {
    let mut text = String::new();
    // Writing to a `String` cannot fail.
    let _ = encoding::text::encode(&mut text, &METRICS.lock().registry);
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_declared_twice_is_one_metric_and_values_stay_text() {
        for _ in 0..2 {
            counter("twice_total", "Help.", &["name"]).with(&["a\"\n"]).inc();
        }
        assert!(render().contains("\ntwice_total{name=\"a\\\"\\n\"} 2\n"), "{}", render());
        counter("twice_total", "Help.", &["name"]).remove(&["a\"\n"]);
        assert!(!render().contains("twice_total{"));
    }

    #[test]
    fn the_process_reports_its_cpu_and_memory() {
        let text = render();
        let value = |name: &str| -> f64 {
            text.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim().parse().unwrap()
        };
        assert!(value("process_resident_memory_bytes") > 1e6);
        assert!(value("process_open_fds") >= 3.0);
        assert!((0.0..1e5).contains(&value("process_cpu_seconds_total")));
    }
}
