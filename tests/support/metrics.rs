//! Reading a Prometheus scrape.

/// The text of one scrape.
#[derive(Debug)]
pub struct Metrics(pub String);

impl Metrics {
    /// The value of each series of `name` that has all of `labels`.
    pub fn values(&self, name: &str, labels: &[(&str, &str)]) -> Vec<f64> {
        let value = |line: &str| {
            let (series, value) = line.rsplit_once(' ')?;
            let (found, pairs) = series.split_once('{').unwrap_or((series, ""));
            let has = |(label, value): &(&str, &str)| {
                let wanted = format!("{label}=\"{value}\"");
                pairs.trim_end_matches('}').split(',').any(|pair| pair == wanted)
            };
            (found == name && labels.iter().all(has)).then(|| value.parse().unwrap())
        };
        self.0.lines().filter_map(value).collect()
    }

    /// The sum of [`Self::values`], for counts.
    pub fn count(&self, name: &str, labels: &[(&str, &str)]) -> u64 {
        self.values(name, labels).iter().sum::<f64>() as u64
    }
}
