//! Expressions that are made to exhaust the stack, the memory or the time.

use super::run;
use crate::cel::Flavor;

const TOO_DEEP: &str = "refused: expression recursion limit exceeded: 250";
const TOO_COSTLY: &str = "operation cancelled: actual cost limit exceeded";
const TOO_LONG: &str = "the evaluation is past the limit of 50,000,000 steps";
const TOO_NESTED: &str = "the value is nested past the limit of 512 levels";

/// On a stack as large as that of usher's workers.
fn each_ends(cases: Vec<(String, &'static str)>) {
    let thread = std::thread::Builder::new().stack_size(16 << 20).spawn(|| {
        for (source, expected) in cases {
            assert_eq!(run(Flavor::Kyverno, None, &source).0, expected, "{source:.300}");
        }
    });
    thread.unwrap().join().unwrap();
}

fn nested(open: &str, core: &str, close: &str, levels: usize) -> String {
    format!("{}{core}{}", open.repeat(levels), close.repeat(levels))
}

/// Makes `x` from `seed` by `step` again and again, and then gives it to `last`.
fn grown(seed: &str, step: &str, times: usize, last: &str) -> String {
    format!("[{seed}]{}.map(x, {last})", format!(".map(x, {step})").repeat(times))
}

#[test]
fn deep_nesting_is_refused() {
    let shapes = [
        ("(", ")"),
        ("[", "]"),
        ("{1:", "}"),
        ("dyn(", ")"),
        ("-(", ")"),
        ("true?1:", ""),
        ("", "+1"),
        ("", ".a"),
        ("", "[0]"),
        ("[1].all(x,", ")"),
    ];
    each_ends(shapes.map(|(open, close)| (nested(open, "1", close, 5000), TOO_DEEP)).into());
    each_ends(vec![
        (nested("[1].all(x,", "true", ")", 245), "true"),
        (nested("[", "object.one", "][0]", 120), "1"),
        (nested("!", "true", "||false", 10_000), "true"),
        (
            nested("1", "", "", 100_001),
            "refused: expression code point size exceeds limit: size: 100001, limit 100000",
        ),
    ]);
}

#[test]
fn deep_values_are_not_recursed_over() {
    let wrap = nested("[", "dyn(x)", "]", 100);
    let uses = [
        "x == x",
        "x in [x]",
        "'%s'.format([x])",
        "json.marshal(x)",
        "[x, x].distinct()",
        "[x].indexOf(x)",
        "x in {x: 1}",
        "x",
    ];
    each_ends(uses.map(|last| (grown("1", &wrap, 100, last), TOO_NESTED)).into());
    each_ends(vec![(grown("1", &wrap, 100, "x.flatten(20000)"), "[[1]]")]);
}

#[test]
fn doubling_ends() {
    let shared = |last| (grown("'a'", "dyn([x, x])", 60, last), TOO_LONG);
    each_ends(vec![
        (grown("'a'", "x + x", 60, "x"), TOO_COSTLY),
        (grown("[1]", "x + x", 60, "x"), TOO_LONG),
        (grown("'aa'", "x.replace('a', x)", 60, "x"), TOO_LONG),
        (grown("'a'", "'%s%s'.format([x, x])", 60, "x"), TOO_LONG),
        (grown("'aa'", "x.split('').join(x)", 60, "x"), TOO_LONG),
        (grown("'aa'", "regex.replace(x, 'a', x)", 60, "x"), TOO_LONG),
        shared("x == x"),
        shared("x.flatten(100)"),
        shared("json.marshal(x)"),
        shared("'%s'.format([x])"),
    ]);
}

#[test]
fn loops_end() {
    each_ends(vec![
        (nested("[1, 2, 3, 4].all(x, ", "true", ")", 30), TOO_COSTLY),
        (nested("[1, 2, 3, 4].exists(x, ", "1 / 0 > 0", ") || false", 30), TOO_COSTLY),
        ("lists.range(1000000).size() > 0 || true".to_owned(), TOO_COSTLY),
        ("lists.range(2000).distinct()".to_owned(), TOO_COSTLY),
        ("sets.contains(lists.range(2000), lists.range(2000))".to_owned(), TOO_COSTLY),
        ("random('((a{1000})+)+')".to_owned(), TOO_LONG),
    ]);
}
