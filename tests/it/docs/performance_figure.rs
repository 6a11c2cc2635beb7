//! The figure in docs/reference/performance.md is drawn from the first table of that page.

use crate::support::{assert_generated, repo_path};

/// The columns that become bars, and their colours.
const BARS: [(&str, &str); 3] =
    [("Parse only", "#8c959f"), ("usher", "#0969da"), ("Upstream", "#bc4c00")];
const TICKS: [&str; 5] = ["10 µs", "100 µs", "1 ms", "10 ms", "100 ms"];

/// Where a time such as `1.5 ms` is on the logarithmic axis.
fn position(time: &str) -> f64 {
    let (number, unit) = time.split_once(' ').unwrap();
    let scale = [("µs", 1.0), ("ms", 1000.0)].iter().find(|it| it.0 == unit).unwrap().1;
    130.0 + 115.0 * (number.parse::<f64>().unwrap() * scale / 10.0).log10()
}

fn draw(page: &str) -> String {
    let lines = page.lines().skip_while(|line| !line.starts_with('|'));
    let rows = lines.take_while(|line| line.starts_with('|'));
    let rows = Vec::from_iter(rows.map(|row| Vec::from_iter(row.split('|').map(str::trim))));
    let (headings, rows, left) = (&rows[0], &rows[2..], position(TICKS[0]));
    let bottom = 40 + 72 * rows.len();
    let mut parts = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="760" height="{}" font-family="sans-serif" font-size="13">"#,
            bottom + 28
        ),
        r#"<rect width="100%" height="100%" fill="white"/>"#.to_owned(),
        r#"<text x="12" y="22" font-weight="bold">CPU time per request, on a logarithmic scale</text>"#.to_owned(),
    ];
    for tick in TICKS {
        let (x, y) = (position(tick), bottom + 18);
        parts.push(format!(r##"<path d="M{x:.0} 36V{bottom}" stroke="#e4e8ec"/>"##));
        parts.push(format!(r#"<text x="{x:.0}" y="{y}" text-anchor="middle">{tick}</text>"#));
    }
    for (row, top) in rows.iter().zip((44..).step_by(72)) {
        parts.push(format!(r#"<text x="12" y="{}">{}</text>"#, top + 31, row[1].trim_matches('`')));
        for ((heading, colour), y) in BARS.into_iter().zip((top..).step_by(19)) {
            let time = row[headings.iter().position(|it| *it == heading).unwrap()];
            let label = match heading {
                "Parse only" => "parsing alone",
                "Upstream" if row[1] == "`native-cel`" => "kube-apiserver",
                "Upstream" if row[1] == "`gatekeeper-pss`" => "Gatekeeper",
                "Upstream" => "Kyverno",
                own => own,
            };
            let (end, line) = (position(time), y + 12);
            let width = end - left;
            parts.push(format!(
                r#"<rect x="{left}" y="{y}" width="{width:.0}" height="15" fill="{colour}"/>"#
            ));
            parts.push(format!(r#"<text x="{:.0}" y="{line}">{label}, {time}</text>"#, end + 6.0));
        }
    }
    parts.join("\n") + "\n</svg>\n"
}

/// `UPDATE_DOCS=1 cargo test` draws it again.
#[test]
fn the_figure_shows_the_table() {
    let figure =
        draw(&std::fs::read_to_string(repo_path("docs/reference/performance.md")).unwrap());
    assert_generated("docs/reference/performance.svg", &figure);
}
