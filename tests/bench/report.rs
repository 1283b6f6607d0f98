//! The table of figures.

use std::fmt;
use std::sync::LazyLock;
use std::time::Instant;

#[derive(Default)]
pub struct Report(Vec<String>);

impl Report {
    pub fn judge(&mut self, measure: &str, figure: impl fmt::Display, target: &str, met: bool) {
        self.add(format!("| {measure} | {figure} | {target} | {} |", if met { "met" } else { "**missed**" }));
    }

    /// A figure that has no target.
    pub fn note(&mut self, measure: &str, figure: impl fmt::Display) {
        self.add(format!("| {measure} | {figure} | | |"));
    }

    pub fn append(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    fn add(&mut self, line: String) {
        progress(&line);
        self.0.push(line);
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let models: Vec<_> = info.lines().filter_map(|line| line.strip_prefix("model name")).collect();
        let model = models.first().map_or("unknown", |model| model.trim_start_matches(['\t', ' ', ':']));
        writeln!(f, "\n{} cores of {model}\n\n| Measure | Figure | Target | |\n|---|---|---|---|", models.len())?;
        self.0.iter().try_for_each(|line| writeln!(f, "{line}"))
    }
}

pub fn progress(text: impl fmt::Display) {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    eprintln!("{:5.0}s  {text}", START.elapsed().as_secs_f64());
}

/// The value that this fraction of the values do not exceed.
pub fn quantile(values: impl IntoIterator<Item = f64>, fraction: f64) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[((values.len() as f64 * fraction).ceil() as usize).clamp(1, values.len()) - 1]
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    quantile(values, 0.5)
}
