//! One page that needs nothing else: totals, charts, and a table of results.
//!
//! The rows are data, which a script puts into the page as text, one page of them at a time. The
//! page's own policy lets no other script run and nothing be loaded.

use std::fmt::Write;

use base64::Engine;
use serde::Serialize;
use usher_core::text::{one_line, with_commas};

const SCRIPT: &str = include_str!("page.js");
const STYLE: &str = include_str!("page.css");
const CONTROLS: &str = include_str!("controls.html");

/// The colour that a result has on the page.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Tone {
    Bad,
    Broken,
    Doubtful,
    Changed,
    Good,
    Plain,
}

/// The results of rules, the worst first.
pub const RULE_RESULTS: &[(&str, Tone)] = &[
    ("fail", Tone::Bad),
    ("error", Tone::Broken),
    ("warn", Tone::Doubtful),
    ("pass", Tone::Good),
    ("skip", Tone::Plain),
];

/// One result on the page.
#[derive(Default)]
pub struct Row<'r> {
    pub result: &'r str,
    pub policy: &'r str,
    pub rule: &'r str,
    pub namespace: &'r str,
    pub resource: &'r str,
    pub user: &'r str,
    pub message: &'r str,
    pub explanation: &'r [String],
}

/// All that the HTML report shows.
#[derive(Serialize)]
pub struct Table {
    #[serde(skip)]
    title: String,
    #[serde(skip)]
    pub totals: Vec<(usize, &'static str, Tone)>,
    #[serde(skip)]
    pub notes: Vec<String>,
    /// What the result of a row can be, in the order in which rows are listed.
    results: &'static [(&'static str, Tone)],
    /// Each distinct text once.
    texts: Vec<String>,
    #[serde(skip)]
    positions: foldhash::HashMap<String, usize>,
    /// Positions in `texts`: the fields of a [`Row`], and then the lines of its explanation.
    rows: Vec<Vec<usize>>,
}

impl Table {
    pub fn new(title: impl Into<String>, results: &'static [(&'static str, Tone)]) -> Self {
        let (totals, notes, texts, positions, rows) = Default::default();
        Self { title: title.into(), totals, notes, results, texts, positions, rows }
    }

    pub fn add(&mut self, row: Row<'_>) {
        let Row { result, policy, rule, namespace, resource, user, message, explanation } = row;
        let fields = [result, policy, rule, namespace, resource, user, message];
        let texts = fields.into_iter().chain(explanation.iter().map(String::as_str));
        let row = texts.map(|text| self.position(&one_line(text))).collect();
        self.rows.push(row);
    }

    fn position(&mut self, text: &str) -> usize {
        if let Some(known) = self.positions.get(text) {
            return *known;
        }
        self.positions.insert(text.to_owned(), self.texts.len());
        self.texts.push(text.to_owned());
        self.texts.len() - 1
    }

    pub fn render(&self) -> anyhow::Result<String> {
        // No `<` may stand in a script element, where even a string could end it.
        let data = serde_json::to_string(self)?.replace('<', "\\u003c");
        let (title, [script, style]) = (escape(&self.title), [SCRIPT, STYLE].map(allowance));
        let mut page = format!(
            "<!doctype html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
             <meta http-equiv=\"Content-Security-Policy\" \
             content=\"default-src 'none'; script-src {script}; style-src {style}\">\n\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
             <title>{title}</title>\n<style>{STYLE}</style>\n</head>\n<body>\n\
             <h1>{title}</h1>\n<ul id=\"totals\">\n"
        );
        for (number, label, tone) in &self.totals {
            let tone = serde_json::to_string(if *number == 0 { &Tone::Plain } else { tone })?;
            writeln!(page, "<li class={tone}><b>{}</b> {label}</li>", with_commas(*number as u64))?;
        }
        page += "</ul>\n<ul id=\"notes\">";
        self.notes.iter().try_for_each(|note| write!(page, "<li>{}</li>", escape(note)))?;
        write!(
            page,
            "</ul>\n{CONTROLS}<script id=\"data\" type=\"application/json\">{data}</script>\n\
             <script>{SCRIPT}</script>\n</body>\n</html>\n"
        )?;
        Ok(page)
    }
}

fn escape(text: &str) -> String {
    one_line(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// What lets exactly this inline text through a content security policy. A browser reads CRLF as LF.
fn allowance(text: &str) -> String {
    let hash = ring::digest::digest(&ring::digest::SHA256, text.replace("\r\n", "\n").as_bytes());
    format!("'sha256-{}'", base64::engine::general_purpose::STANDARD.encode(hash))
}
