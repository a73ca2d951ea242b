//! Reading a Prometheus scrape.

/// The text of `/metrics`.
#[derive(Debug)]
pub struct Metrics(pub String);

impl Metrics {
    /// The sum of the series of that exact name that carry all these labels, or `None` if there is none.
    pub fn get(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let values = self.0.lines().filter_map(|line| {
            let (series, value) = line.strip_prefix(name)?.rsplit_once(' ')?;
            let has = |(key, value): &(&str, &str)| {
                ['{', ',']
                    .iter()
                    .any(|before| series.contains(&format!("{before}{key}=\"{value}\"")))
            };
            let is_match = (series.is_empty() || series.starts_with('{')) && labels.iter().all(has);
            is_match.then(|| value.parse::<f64>().expect("a numeric sample"))
        });
        values.reduce(|sum, value| sum + value)
    }

    /// [`Self::get`], with zero for a counter that has not been touched.
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        self.get(name, labels).unwrap_or(0.0)
    }
}
