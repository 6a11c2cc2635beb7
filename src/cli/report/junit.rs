//! JUnit XML, as CI systems read it.

use usher_core::text::one_line;

/// One `testcase` of a JUnit report.
pub struct Case {
    pub file: String,
    pub name: String,
    pub result: CaseResult,
}

/// How a case has ended, with its message.
pub enum CaseResult {
    Passed,
    Failed(String),
    Skipped(String),
}

/// Escapes markup, and spells out the characters that XML cannot hold at all.
fn escape(text: &str) -> String {
    let lines: Vec<String> = text
        .split('\n')
        .map(|line| {
            let line = one_line(line).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
            line.replace('&', "&amp;")
                .replace('<', "&lt;")
                .replace('>', "&gt;")
                .replace('"', "&quot;")
        })
        .collect();
    lines.join("&#10;")
}

pub fn render(suite: &str, cases: &[Case]) -> String {
    let failures = cases.iter().filter(|case| matches!(case.result, CaseResult::Failed(_))).count();
    let skipped = cases.iter().filter(|case| matches!(case.result, CaseResult::Skipped(_))).count();
    let totals = format!(
        r#"name="{suite}" tests="{}" failures="{failures}" skipped="{skipped}""#,
        cases.len()
    );
    let mut xml = format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {totals}>\n  <testsuite {totals}>\n"
    );
    for case in cases {
        xml += &format!(
            r#"    <testcase classname="{}" name="{}""#,
            escape(&case.file),
            escape(&case.name)
        );
        xml += &match &case.result {
            CaseResult::Passed => "/>\n".to_owned(),
            CaseResult::Skipped(reason) => {
                format!(">\n      <skipped message=\"{}\"/>\n    </testcase>\n", escape(reason))
            }
            CaseResult::Failed(message) => {
                let message = escape(message);
                format!(
                    ">\n      <failure message=\"{message}\">{message}</failure>\n    </testcase>\n"
                )
            }
        };
    }
    xml + "  </testsuite>\n</testsuites>\n"
}
