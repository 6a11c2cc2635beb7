//! The output formats. JSON and YAML are a report's own fields; text and JUnit are views of them.

mod junit;

use std::fmt::Write;

pub use junit::{Case, CaseResult};
use serde::Serialize;

use crate::model::text::one_line;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
    Yaml,
    Junit,
}

pub trait Report: Serialize {
    /// The name of the JUnit suite.
    const COMMAND: &str;

    fn text(&self, page: &mut Page);

    fn cases(&self) -> Vec<Case>;

    fn print(&self, format: Format) -> anyhow::Result<()> {
        let text = match format {
            Format::Text => {
                let mut page = Page::default();
                self.text(&mut page);
                page.0
            }
            Format::Json => serde_json::to_string_pretty(self)? + "\n",
            Format::Yaml => serde_saphyr::to_string(&self)?,
            Format::Junit => junit::render(Self::COMMAND, &self.cases()),
        };
        Ok(super::print(&text)?)
    }
}

/// Text for a terminal. Nothing in a line can start another or control the terminal.
#[derive(Default)]
pub struct Page(String);

impl Page {
    pub fn line(&mut self, text: impl std::fmt::Display) {
        // Writing to a string cannot fail.
        let _ = writeln!(self.0, "{}", one_line(&text.to_string()));
    }
}
