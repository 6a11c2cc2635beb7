//! Comparisons with the program that `OPA` names. `make differential-rego` runs them.

use std::process::Command;

use serde_json::Value;

use super::evaluation::{Case, INPUT, cases};
use super::{compiled, outcome};
use crate::golang::Marshal;
use crate::rego::{Language, built_in, library};

/// In the form of [`outcome`], and for a mistake in the module its code.
pub fn opas_outcome(module: &str, language: Language, query: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("p.rego"), module).unwrap();
    std::fs::write(folder.path().join("input.json"), INPUT).unwrap();
    let mut command = Command::new(std::env::var("OPA").expect("OPA is not set"));
    command.current_dir(&folder).args(["eval", "--data=p.rego", "--input=input.json", query]);
    let printed =
        command.args((language == Language::V0).then_some("--v0-compatible")).output().unwrap();
    let text = String::from_utf8(printed.stdout).unwrap();
    let arena = usher_core::json::Arena::new();
    let answer = usher_core::json::parse(&arena, &text)
        .unwrap_or_else(|_| panic!("{:.300}", String::from_utf8_lossy(&printed.stderr)));
    match (answer.at("errors").items(), answer.at("result").items()) {
        ([error, ..], _) if error.at("code").text().starts_with("eval") => {
            format!("{}: {}", error.at("code").text(), error.at("message").text())
        }
        ([error, ..], _) => error.at("code").text().to_owned(),
        (_, [result]) => Marshal(result.at("expressions").items()[0].at("value")).to_string(),
        _ => "undefined".to_owned(),
    }
}

/// With `UPDATE_DOCS=1` it writes OPA's results into the file.
#[test]
#[ignore = "needs opa"]
fn the_cases_hold_opas_results() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/src/rego/tests/cases.txt");
    let mut results = cases().map(|Case { language, rules, .. }| {
        opas_outcome(&format!("package p\n{rules}"), language, "data.p.x")
    });
    let stored = include_str!("cases.txt");
    let line = |line: &str| match line.rsplit_once(" => ").map_or(line, |(rules, _)| rules) {
        _ if line.is_empty() || line.starts_with('#') => format!("{line}\n"),
        rules => format!("{rules} => {}\n", results.next().unwrap()),
    };
    let fresh = String::from_iter(stored.lines().map(line));
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, &fresh).unwrap();
    } else {
        fresh.lines().zip(stored.lines()).for_each(|(fresh, stored)| assert_eq!(fresh, stored));
    }
}

/// Any argument is one of these.
const COMMON: &str = r#"null, true, 0, 1, -1, 2, 7, 2.5, -0.5, "", "a", "b", "ab a", "é", [], [1], [2, 1, 2], ["a", "b"], [[1], 2],
    set(), {1, 2}, {"a"}, {{1, 2}, {2}}, {}, {"a": 1}, {"a": {"b": ["a"]}, "b": "a"}, {1: 2}"#;

/// Further ones, for the functions whose names start with one of the words.
const PARTICULAR: [(&str, &str); 16] = [
    (
        "json.filter json.remove json.patch",
        r#"{"a": [{"b": 1, "c": 2}, 3], "d/e": {"f", "g"}}, ["a/0/b", "/d~1e/f"], [["a", "1"], ["a", 0]], ["a/b/0"], [""],
        [{"op": "add", "path": "/a/-", "value": 1}], [{"op": "add", "path": ["a", 0], "value": {}}], [{"op": "add", "path": "", "value": 1}],
        [{"op": "remove", "path": "a/0"}], [{"op": "replace", "path": "/a", "value": 2}], [{"op": "remove", "path": "/d~1e/f"}],
        [{"op": "move", "from": "/a", "path": "/b"}, {"op": "copy", "from": "/b", "path": "/c"}], [{"op": "test", "path": "/a", "value": 1}],
        [{"op": "add", "path": "/01", "value": 1}], [{"op": "add", "path": "/b", "value": "b"}]"#,
    ),
    (
        "time.format time.diff",
        r#"1706702400120000000, 1711843199000000000, [1706745000000000000, "Asia/Kolkata"], [951782400000000000, "America/New_York", "RFC822Z"],
        [1706702400120000000, "", "Monday Jan _2 __2 002 3:4:5 pm PM 06 1/2 .000 ,99 MST -07 Z0700 -07:00:00"], [0, "Asia/Kolkata", "RFC1123"]"#,
    ),
    (
        "io.jwt",
        r#""e30.eyJhIjoxfQ.YQ", "e30.e30.", "e30.MQ.", "e30.e30", "eyJhbGciOiJIUzI1NiJ9.e30.bEionjP7X5J_VkgbZPrgfmAbNskfY4eG97AIRGA5kGg""#,
    ),
    (
        "plus minus mul div rem round ceil floor abs format_int lt",
        "0.1, 0.2, 3, 10, 16, -2.5, 1000, 9007199254740993, 0.001",
    ),
    ("to_number", r#""1e3", "-1.50", "0x1", "inf", "NaN", " 1", "1x""#),
    (
        "units",
        r#""1Ki", "1.5Gi", "100m", "100M", "10mb", "1e3", "2E", "1 K", "5KiB", "1b", "-1k", "k", "0.5", "\"1k\"", "1mi""#,
    ),
    ("semver", r#""1.0.0", "1.0.0-a.1", "1.0.0-a.b", "v1.2.3", "1.2", "01.2.3", "1.0.0+x""#),
    ("regex re_match", r#""a*", "(a)(x)?", "^", "[", "\\s+", "baab", "${1}-$0", "(?i)A""#),
    (
        "glob",
        r#""*", "**", "a.b", "a.*", "?.b", "{a,b}", "[a-c]", "[!a]", "[ab]", "\\*", "[", ["."], ["a"]"#,
    ),
    (
        "base64 hex urlquery",
        r#""YQ==", "YQ", "w6k=", "-_8", "Pz8+", "6162", "a=1&a=2&b", "a+b%20%C3%A9", "%", "~*/", {"k y": ["1", "2"]}"#,
    ),
    ("json yaml", r#""{\"a\": [1, 2.50]}", "a: [yes, 1]", "[1", "1 2", "<&>", "null""#),
    (
        "net",
        r#""10.0.0.0/30", "10.0.0.1", "10.0.0.2/31", "10.0.1.0/29", "fd00::/126", "fd00::1", "::ffff:10.0.0.1", "10.0.0.0/33""#,
    ),
    (
        "time.parse",
        r#""2024-02-29T12:00:00.5+01:00", "RFC3339", "2006-01-02", "2024-13-01", "2024-03-01", "1h30m", "2d", "1.5w1h", "-1y", "1dd", "9999-01-01""#,
    ),
    (
        "time.date time.clock time.week time.add",
        r#"1706702400000000000, [1706745000000000000, "America/New_York"], [0, "Mars"], 13"#,
    ),
    (
        "sprintf",
        r#""%v %s", "%d|%5.2f", "%q", "%-4v|%04d", "%t %x", "%[2]v %[1]v", "100%", "%%%e", "%+d %T", "%.1s%g", [2.5], ["é", {"a": {1}}], [-3, 1000000000000000000000], [1234567.5, true]"#,
    ),
    (
        "upper lower trim split strings",
        r#""ßΣ", " a\n", "aaa", {"a": "b", "": "-"}, {"ab": "1", "a": "2"}"#,
    ),
];

/// The starts of the calls for which OPA is wrong. It rounds -0.5 the wrong way, splits characters for an
/// empty text to replace, and has two slips about what is empty.
const WRONG_IN_OPA: [&str; 7] = [
    // It caches a template without its delimiters.
    "regex.template_match[\"ab a\"",
    "ceil[-0.5]",
    "floor[-0.5]",
    r#"replace["é", "","#,
    r#"strings.replace_n[{"": "-""#,
    "object.subset[[], set()]",
    r#"glob.match["[!a]""#,
];

fn is_close(a: &Value, b: &Value) -> bool {
    let floats = a.as_f64().zip(b.as_f64()).filter(|_| a.is_f64() || b.is_f64());
    a == b || floats.is_some_and(|(a, b)| (a - b).abs() <= a.abs() * 1e-15)
}

/// Each function, on every choice of arguments, or on a seeded sample where those are too many.
#[test]
#[ignore = "needs opa"]
fn each_function_gives_what_opas_gives() {
    const MOST_CALLS: usize = 4000;
    let (mut calls, mut wrong) = (0, Vec::new());
    for name in library::all().filter(|it| !it.is_of_host()).map(|it| it.name) {
        // The cases have template strings.
        if ["time.now_ns", "internal.template_string"].contains(&name) {
            continue;
        }
        let is_for_it =
            |(words, _): &&(&str, &str)| words.split(' ').any(|word| name.starts_with(word));
        let further = PARTICULAR.iter().filter(is_for_it).map(|(_, values)| *values);
        let pool = Vec::from_iter([COMMON].into_iter().chain(further)).join(", ");
        let sized = compiled(&[&format!("package p\nx := count([{pool}])")], Language::V0).unwrap();
        let size: usize = outcome(&sized, &["p", "x"], "").unwrap().parse().unwrap();
        let arity = built_in::find(name, Language::V0).unwrap().1.parameters.len() as u32;
        let mut choices = Vec::from_iter(0..size.pow(arity));
        fastrand::Rng::with_seed(1).shuffle(&mut choices);
        choices.truncate(MOST_CALLS * arity.saturating_sub(2).max(1).pow(2) as usize);
        let indexes = |choice: &usize| {
            Vec::from_iter((0..arity).map(|place| choice / size.pow(place) % size))
        };
        let arguments =
            Vec::from_iter((0..arity).map(|place| format!("pool[it[{place}]]"))).join(", ");
        let module = format!(
            "package p\npool := [{pool}]\nchoices := json.unmarshal(\"{:?}\")\n\
             x := {{sprintf(\"%v\", [[{arguments}]]): r | it := choices[_]; r := [y | {name}({arguments}, y)]}}",
            Vec::from_iter(choices.iter().map(indexes))
        );
        let ours = outcome(&compiled(&[&module], Language::V0).unwrap(), &["p", "x"], "").unwrap();
        let [ours, theirs] = [ours, opas_outcome(&module, Language::V0, "data.p.x")].map(|text| {
            serde_json::from_str::<serde_json::Map<String, Value>>(&text)
                .unwrap_or_else(|_| panic!("{name}: {text}"))
        });
        calls += theirs.len();
        let differing = theirs.iter().filter(|(key, results)| {
            let own = ours.get(*key).and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
            let results = results.as_array().unwrap();
            !ours.contains_key(*key)
                || own.len() != results.len()
                || !own.iter().zip(results).all(|(a, b)| is_close(a, b))
        });
        let described = differing.map(|(key, results)| {
            format!(
                "{name}{key}: {:.120}, not {:.120}",
                Value::from(ours.get(key).cloned()).to_string(),
                results.to_string()
            )
        });
        let is_unknown = |call: &String| !WRONG_IN_OPA.iter().any(|start| call.starts_with(start));
        wrong.extend(described.filter(is_unknown).take(4));
    }
    println!("{} functions, {calls} calls", library::all().count());
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
