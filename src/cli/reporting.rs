//! The flags for the scans and reports of `usher serve --register`.

use std::time::Duration;

use clap::{Args, value_parser};

use crate::controllers::reports::{Form, Options};

/// The flags of reports, scans and Events.
#[derive(Args)]
#[command(next_help_heading = "Reports")]
pub struct ReportArgs {
    /// What findings are written as: reports, openreports, violations, events. With '' nothing is scanned
    #[arg(long, value_name = "FORM", env = "USHER_REPORT", value_delimiter = ',', default_value = "reports,events", value_parser = ["reports", "openreports", "violations", "events", ""], hide_possible_values = true)]
    report: Vec<String>,
    /// The results that reports list
    #[arg(long, value_name = "RESULT", env = "USHER_REPORT_RESULT", value_delimiter = ',', default_value = "pass,fail,warn,error,skip", value_parser = ["pass", "fail", "warn", "error", "skip"], hide_possible_values = true)]
    report_result: Vec<String>,
    /// The time between scans while no policy changes; 0s for none
    #[arg(long, value_name = "DURATION", env = "USHER_SCAN_INTERVAL", default_value = "1h", value_parser = humantime::parse_duration)]
    scan_interval: Duration,
    /// How many reports and violations may be stored
    #[arg(long, value_name = "N", env = "USHER_MAX_REPORTS", default_value = "50000")]
    max_reports: u32,
    /// How large they may be together
    #[arg(long, value_name = "MIB", env = "USHER_MAX_REPORT_MIB", default_value = "256")]
    max_report_mib: u16,
    /// How many of them one replica writes in a second
    #[arg(long, value_name = "N", env = "USHER_REPORT_RATE", default_value = "50", value_parser = value_parser!(u32).range(1..=10_000))]
    report_rate: u32,
}

impl ReportArgs {
    pub fn into_options(self) -> Options {
        let wants = |word: &str| self.report.iter().any(|given| given == word);
        let forms = [
            ("reports", Form::Report),
            ("openreports", Form::OpenReport),
            ("violations", Form::Violation),
        ];
        Options {
            forms: forms.into_iter().filter(|(word, _)| wants(word)).map(|it| it.1).collect(),
            events: wants("events"),
            results: self.report_result,
            interval: self.scan_interval,
            max_reports: self.max_reports as usize,
            max_bytes: usize::from(self.max_report_mib) << 20,
            writes_per_second: self.report_rate,
        }
    }
}
