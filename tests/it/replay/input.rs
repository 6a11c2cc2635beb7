//! Logs as they reach people: compressed, joined, copied while written, or the wrong file.

use std::io::Write;

use flate2::write::GzEncoder;

use super::*;

async fn two_lines() -> String {
    record(&[], &[], &BARE[1..], &["a", "é"].map(|name| Review::create(pod("shop", name)))).await
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn every_form_of_a_log_gives_the_same_rows() {
    let (log, policy) = (two_lines().await, [requiring("team")]);
    let (first, second) = log.split_once('\n').unwrap();
    let expected =
        ["a", "é"].map(|it| format!("newlyDenied ClusterPolicy require-team Pod shop/{it}"));
    let indented = String::from_iter(log.lines().map(|line| format!("{:#}\n", yaml(line))));
    let wide = format!("\u{feff}{log}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (form, lines) in [
        (log.trim_end().into(), [1, 2]),
        (format!("\u{feff}{first}\r\n\r\n \n\u{feff}{second}\n").into(), [1, 4]),
        ([gzip(&format!("{first}\n")), gzip(second)].concat(), [1, 2]),
        (wide, [1, 2]),
        (indented.clone().into(), [1, 1 + indented.lines().count() / 2]),
    ] {
        let output = replay(form, &policy, "-o json");
        assert_eq!(rows(&output), expected);
        let report = output.json();
        assert_eq!(json!([report["rows"][0]["line"], report["rows"][1]["line"]]), json!(lines));
        assert_eq!(report["logProblems"], json!([]));
    }

    let scratch = Scratch::new().file("old", first).file("p.yaml", stream(&policy));
    let report = scratch.pipe(second, "replay old - --policies p.yaml -o json").json();
    assert_eq!([&report["rows"][0]["file"], &report["rows"][1]["file"]], ["old", "-"]);
}

#[tokio::test]
async fn a_gap_and_a_cut_end_are_told_and_fail_nothing() {
    let log = two_lines().await;
    let gap = r#"{"version":1,"time":"2026-03-02T09:41:07.204518830Z","dropped":12}"#;
    let output = replay(format!("{gap}\n{log}{:.90}", log), &[], "");
    let expected = "Problems in the log:
  log:1: a gap: the server dropped 12 of its decisions
  log:4: the last line is cut off

2 decisions: 2 unchanged, 0 newly denied, 0 newly allowed, 0 patched differently, 0 undecided; \
12 decisions missing from the log\n";
    assert_eq!((output.code, &*output.stdout), (0, expected));
}

#[tokio::test]
async fn whole_records_on_the_last_line_do_not_pass_for_a_cut_end() {
    let log = two_lines().await;
    for separator in ["\r", "", ","] {
        let output = replay(format!("{log}{}", log.replace('\n', separator)), &[], "");
        let expected = "log:3: invalid JSON: expected the end of the text at column";
        assert!(output.stdout.contains(expected), "{}", output.stdout);
        assert_eq!(output.code, 1);
    }
}

#[tokio::test]
async fn a_bad_line_is_named_and_the_rest_replayed() {
    let log = two_lines().await;
    let edited = |pointer: &str, value: Value| {
        let mut line = yaml(log.lines().next().unwrap());
        line["patch"] = json!([]);
        *line.pointer_mut(pointer).unwrap() = value;
        line.to_string().into_bytes()
    };
    let cases = [
        (b"{\"version\":1,".into(), "invalid JSON: unexpected end of text at column 14"),
        (b"\xff".into(), "invalid utf-8 sequence of 1 bytes from index 0"),
        (
            "[".repeat(300).into(),
            "invalid JSON: nesting is past the limit of 256 levels at column 257",
        ),
        (b"[]".into(), "expected a decision of usher or a Kubernetes audit event"),
        (edited("/version", json!("1")), "version must be a whole number from 1"),
        (edited("/time", json!("noon")), "time must be an RFC 3339 time"),
        (edited("/phase", json!("background")), "phase must be mutate or validate"),
        (edited("/allowed", json!(null)), "allowed must be true or false"),
        (edited("/policies", json!({})), "policies must be a list"),
        (edited("/review", json!({})), "the review has no request"),
        (
            edited("/patch", json!([{"op": "remove", "path": "/x"}])),
            "the patch does not apply to the object",
        ),
    ];
    let lines = cases.iter().map(|(line, _)| line.clone()).chain([log.clone().into()]);
    let text = Vec::from_iter(lines).join(&b'\n');
    let output = replay(&text, &[], "-o json");
    let problem = |(line, (_, message)): (u8, &(_, &str))| json!({"file": "log", "line": line, "message": message});
    assert_eq!(output.json()["logProblems"], Value::from_iter((1..).zip(&cases).map(problem)));
    let summary = &output.json()["summary"];
    assert_eq!((&summary["unreadable"], &summary["unchanged"]), (&json!(cases.len()), &json!(2)));
    assert_eq!([output.code, replay(&text, &[], "--allow-undecided").code], [1, 0]);
}

#[tokio::test]
async fn what_cannot_be_replayed_is_refused() {
    let log = two_lines().await;
    let later = log.repeat(200) + &"{\"version\":2}\n".repeat(30_000);
    let whole = gzip(&log);
    let scratch = Scratch::new()
        .file("p/p.yaml", requiring("team").to_string())
        .file("later", later)
        .file("empty", "")
        .file("cut.gz", &whole[..whole.len() / 2]);
    for (logs, error) in [
        (
            "later",
            "later:401: the log has format version 2, and this usher reads up to 1; upgrade it",
        ),
        ("empty", "the logs hold nothing that can be replayed"),
        ("p/p.yaml", "the logs hold nothing that can be replayed"),
        ("cut.gz", "cut.gz: "),
        ("empty absent", "absent: No such file"),
        ("p", "p: a folder; name the logs in it"),
        ("- --context-file -", "standard input can give only one of the inputs"),
    ] {
        let output = scratch.run(&format!("replay {logs} --policies p"));
        assert!(
            output.code == 2 && output.stderr.starts_with(&format!("error: {error}")),
            "{output:?}"
        );
    }
}
