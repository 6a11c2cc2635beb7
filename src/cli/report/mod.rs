//! The output formats. JSON and YAML are a report's own fields; text and JUnit are views of them.

mod findings;
mod html;
mod junit;
mod sarif;

use std::fmt::Write;

pub use findings::{Annotation, Descriptions, Finding, descriptions, object_path};
pub use html::{RULE_RESULTS, Row, Table, Tone};
pub use junit::{Case, CaseResult};
pub use sarif::Sarif;
use serde::Serialize;
use usher_core::text::one_line;

/// The forms in which every report can be printed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
    Yaml,
    Junit,
}

/// For a command that can also give a page.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Form {
    Text,
    Json,
    Yaml,
    Junit,
    Html,
}

impl Form {
    /// Absent for the page.
    pub fn common(self) -> Option<Format> {
        match self {
            Self::Text => Some(Format::Text),
            Self::Json => Some(Format::Json),
            Self::Yaml => Some(Format::Yaml),
            Self::Junit => Some(Format::Junit),
            Self::Html => None,
        }
    }

    pub fn render<R: Report>(self, report: &R, table: fn(&R) -> Table) -> anyhow::Result<String> {
        self.common().map_or_else(|| table(report).render(), |format| report.render(format))
    }
}

/// What a command has found, which can be printed in each [`Format`].
pub trait Report: Serialize {
    /// The name of the JUnit suite.
    const COMMAND: &str;

    fn text(&self, page: &mut Page);

    fn cases(&self) -> Vec<Case>;

    fn render(&self, format: Format) -> anyhow::Result<String> {
        match format {
            Format::Text => {
                let mut page = Page::default();
                self.text(&mut page);
                Ok(page.0)
            }
            Format::Json | Format::Yaml => render_data(&self, format),
            Format::Junit => Ok(junit::render(Self::COMMAND, &self.cases())),
        }
    }

    fn print(&self, format: Format) -> anyhow::Result<()> {
        Ok(super::print(&self.render(format)?)?)
    }
}

/// As JSON if that is the format, and else as YAML.
pub fn render_data(data: &impl Serialize, format: Format) -> anyhow::Result<String> {
    Ok(match format {
        Format::Json => serde_json::to_string_pretty(data)? + "\n",
        _ => serde_saphyr::to_string(data)?,
    })
}

/// Text for a terminal. Nothing in a line can start another or control the terminal.
#[derive(Default)]
pub struct Page(String);

impl Page {
    pub fn line(&mut self, text: impl std::fmt::Display) {
        // Writing to a string cannot fail.
        let _ = writeln!(self.0, "{}", one_line(&text.to_string()));
    }

    pub fn into_text(self) -> String {
        self.0
    }

    /// Each column is as wide as its widest cell.
    pub fn table(&mut self, rows: &[Vec<String>]) {
        let width = |column| {
            rows.iter()
                .filter_map(|row| row.get(column))
                .map(|cell: &String| cell.chars().count())
                .max()
        };
        let widths: Vec<_> = (0..).map_while(width).collect();
        for row in rows {
            let pad = |(cell, width): (&String, &usize)| {
                cell.clone() + &" ".repeat(width + 2 - cell.chars().count())
            };
            self.line(row.iter().zip(&widths).map(pad).collect::<String>().trim_end());
        }
    }
}
