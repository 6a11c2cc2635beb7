//! The messages and verdicts in the tables are those of Go 1.26.

use regex_automata::meta::Regex;
use regex_automata::nfa::thompson;

use super::{Matcher, parse};

#[track_caller]
fn assert_refused(pattern: &str, problem: &str, fragment: &str) {
    let message = Matcher::new(pattern).err().map(|error| error.to_string());
    assert_eq!(message, Some(format!("error parsing regexp: {problem}: `{fragment}`")));
}

#[test]
fn refuses_in_the_words_of_go() {
    let cases = [
        ("(", "missing closing )", "("),
        ("^(?:a(b)$", "missing closing )", "^(?:a(b)$"),
        ("a)b", "unexpected )", "a)b"),
        ("x[a-", "missing closing ]", "[a-"),
        ("[]", "missing closing ]", "[]"),
        ("[z-a]", "invalid character class range", "z-a"),
        ("[[:foo:]]", "invalid character class range", "[:foo:]"),
        (r"\pX1", "invalid character class range", r"\pX"),
        (r"\p{L", "invalid character class range", r"\p{L"),
        (r"\p{Latn}", "invalid character class range", r"\p{Latn}"),
        (r"\p{Alphabetic}", "invalid character class range", r"\p{Alphabetic}"),
        (r"a\", "trailing backslash at end of expression", ""),
        (r"(a)\18", "invalid escape sequence", r"\1"),
        (r"\xZ12", "invalid escape sequence", r"\xZ1"),
        (r"\x{110000}", "invalid escape sequence", r"\x{110000"),
        (r"\Z", "invalid escape sequence", r"\Z"),
        (r"\é", "invalid escape sequence", r"\é"),
        (r"[\b]", "invalid escape sequence", r"\b"),
        (r"[a-\d]", "invalid escape sequence", r"\d"),
        ("*.example.com", "missing argument to repetition operator", "*"),
        ("a|{2}?", "missing argument to repetition operator", "{2}?"),
        ("a**?", "invalid nested repetition operator", "**?"),
        ("a{2}{3}", "invalid nested repetition operator", "{2}{3}"),
        ("a{1001}?", "invalid repeat count", "{1001}"),
        ("a{2,1}", "invalid repeat count", "{2,1}"),
        ("a{99999999999}", "invalid repeat count", "{99999999999}"),
        ("((a{100})*){11}?", "invalid repeat count", "{11}?"),
        ("(?=a)", "invalid or unsupported Perl syntax", "(?="),
        ("(?x)", "invalid or unsupported Perl syntax", "(?x"),
        ("(?i-:a)", "invalid or unsupported Perl syntax", "(?i-:"),
        ("(?P<", "invalid or unsupported Perl syntax", "(?P"),
        ("(?<=a)b", "invalid named capture", "(?<=a)b"),
        ("(?P<a-b>c)", "invalid named capture", "(?P<a-b>"),
    ];
    for (pattern, problem, fragment) in cases {
        assert_refused(pattern, problem, fragment);
    }
}

#[test]
fn matches_what_go_matches() {
    // A pattern, a text that it matches and one that it does not.
    let cases = [
        (r"^(?:https://a\.io/t-1/.*)$", "https://a.io/t-1/é", "https://a.io/t-1/\n"),
        (r"^(?:a.io/[a-z-]+(\.git)?)$", "a世io/x.git", "a.io/x.gi"),
        (r"a\.io/t1", "a.io/a.io/t12", "a.io/t2"),
        ("^(?:a)|(b)$", "ax", "xa"),
        ("^ab+c", "abbc", "ac"),
        ("(^ab)+c", "abc", "ababc"),
        ("a$", "a", "a\n"),
        (r"(?m)^b$", "a\nb\nc", "a\rb"),
        (r"(?ms)\Aa.\z", "a\n", "a\n\n"),
        (r"\d", "1", "٣"),
        (r"\w", "_", "é"),
        (r"\s", "\x0C", "\x0B"),
        (r"a\b", "aé", "ab"),
        (r"\B", "é", "aéa"),
        (r"^\Qa.\E+\Q(", "a..(", "ab("),
        ("^a{,2}{01}{$", "a{,2}{01}{", "aa"),
        ("^a{2,3}$", "aaa", "aaaa"),
        ("^(a{100}){10}$", &"a".repeat(1000), &"a".repeat(999)),
        ("^((a{100}){0}){11}$", "", "a"),
        ("^a*(?i)*$", "aa", "A"),
        ("[a&&b~~c]", "&", "d"),
        ("^[a[b]]$", "[]", "b"),
        (r"^[]\d-a]+$", "]-1a", "_"),
        ("[[:^alpha:][:upper:]]", "A", "a"),
        (r"^\pL\p{^Greek}\P{^ decimal-number}$", "αa٣", "αα٣"),
        (r"\p{Zl}|\p{Cs}", "\u{2028}", "\u{2029}"),
        (r"^\101\0\x41\x{4e16}\_$", "A\0A世_", "A0A世_"),
        (r"\x{d800}|[\x{d900}-\x{e000}]", "\u{e000}", "\u{d7ff}"),
        (r"a|[^\x00-\x{d7ff}\x{e000}-\x{10ffff}]", "a", "\u{e000}"),
        ("(?i)k", "\u{212A}", "x"),
        (r"(?i)\W", "é", "\u{212A}"),
        ("(a(?i)b|c)d", "Cd", "CD"),
        ("(?P<n>a)(?<n>b)", "ab", "ba"),
    ];
    for (pattern, hit, miss) in cases {
        let matcher = Matcher::new(pattern).unwrap();
        assert!(matcher.is_match(hit), "{pattern} should match {hit:?}");
        assert!(!matcher.is_match(miss), "{pattern} should not match {miss:?}");
    }
}

#[test]
fn the_tree_keeps_groups_and_greediness() {
    let hir = parse("(?U)(?<x>a+)(?:(a+?))(?P<x>b)?").unwrap();
    let regex = Regex::builder().build_from_hir(&hir).unwrap();
    let mut groups = regex.create_captures();
    regex.captures("aaaab", &mut groups);
    assert_eq!(groups.get_group_by_name("x").unwrap().range(), 0..1);
    assert_eq!(groups.get_group(2).unwrap().range(), 1..4);
    assert_eq!(groups.get_group(3), None);
}

#[test]
fn depth_is_limited_to_what_a_stack_holds() {
    let nested = |open: &str, close: &str, n| format!("{}a{}", open.repeat(n), close.repeat(n));
    let deep = nested("(", ")", 998);
    for pattern in [
        nested("(", ")", 999),
        nested("(?:", ")*", 999),
        nested("(?:", ")", 50_000),
        nested("(?:b|c?", ")", 499),
        // Branches that begin alike are compared recursively.
        format!("{0}b|{0}c", nested("(?:", ")*", 997)),
        format!("{deep}|{deep}"),
    ] {
        assert!(Matcher::new(&pattern).unwrap().is_match("ab"));
    }
    for pattern in [nested("(", ")", 1000), nested("(?:", ")*", 1000), nested("(", ")", 50_000)] {
        assert_refused(&pattern, "expression nests too deeply", &pattern);
    }
}

#[test]
fn size_is_limited() {
    let repeated = |length| format!("(?:{}){{1000}}", "a".repeat(length));
    assert!(parse(&repeated(3355)).is_ok());
    for pattern in [repeated(3356), format!("{}{}", "(?:a".repeat(10_000), ")".repeat(10_000))] {
        assert_refused(&pattern, "expression too large", &pattern);
    }
}

#[test]
fn ambiguity_does_not_backtrack() {
    assert!(!Matcher::new("(a*)*(a|aa)+b").unwrap().is_match(&"a".repeat(50_000)));
}

#[test]
fn matchers_are_small_and_shareable() {
    fn shareable(_: &(impl Send + Sync)) {}
    for (pattern, bytes) in [
        (r"^(?:https://git\.example\.com/team-123/.*)$", 200),
        (r"^(?:https://github.com/org-77/[a-z0-9-]+(\.git)?)$", 350),
        (r"(?i)^https://git\.example\.com/team-123/.*$", 450),
    ] {
        let matcher = Matcher::new(pattern).unwrap();
        shareable(&matcher);
        assert!(matcher.footprint() <= bytes, "{pattern} takes {}", matcher.footprint());
    }
}

/// This is why [`Matcher`] exists beside `regex_automata`. Fleet keeps patterns for each of
/// thousands of namespaces, and a policy may have 4 MiB of them.
#[test]
fn the_smallest_engine_of_regex_automata_is_too_large_for_fleet() {
    let sizes = |pattern| {
        let config = thompson::Config::new().which_captures(thompson::WhichCaptures::None);
        let nfa =
            thompson::Compiler::new().configure(config).build_from_hir(&parse(pattern).unwrap());
        (Matcher::new(pattern).unwrap().footprint(), nfa.unwrap().memory_usage())
    };
    let (ours, theirs) = sizes(r"^(?:https://git\.example\.com/team-123/.*)$");
    assert!(theirs > 8 * ours, "{ours} and {theirs} bytes");
    // Go compiles it, so a Policy with it must load.
    let (ours, theirs) = sizes(r"^\pL{1,300}$");
    assert!(ours < 16 << 10 && theirs > 4 << 20, "{ours} and {theirs} bytes");
}

fn random_pattern(rng: &mut fastrand::Rng, depth: u32) -> String {
    // No `\B`: `regex_automata` also tries it between the bytes of a character.
    const ATOMS: [&str; 14] =
        ["a", "a", "b", "ab", "é", ".", "[ab]", "[^a]", r"\w", r"\n", "^", "$", r"\b", r"\z"];
    const OPENERS: [&str; 5] = ["(", "(?:", "(?i:", "(?m:", "(?s:"];
    const REPEATS: [&str; 8] = ["*", "+", "?", "*?", "{0}", "{2}", "{2,}", "{1,3}"];
    let mut pattern = String::new();
    for _ in 0..rng.u32(..5) {
        if depth > 0 && rng.u32(..4) == 0 {
            let branches: Vec<_> =
                (0..rng.u32(1..4)).map(|_| random_pattern(rng, depth - 1)).collect();
            pattern += &format!("{}{})", rng.choice(OPENERS).unwrap(), branches.join("|"));
        } else {
            pattern += rng.choice(ATOMS).unwrap();
        }
        if rng.u32(..3) == 0 {
            pattern += rng.choice(REPEATS).unwrap();
        }
    }
    pattern
}

#[test]
fn agrees_with_regex_automata() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        let (open, close) = rng.choice([("", ""), ("^", ""), ("^(?:", ")$")]).unwrap();
        let pattern = format!("{open}{}{close}", random_pattern(&mut rng, 2));
        let matcher = Matcher::new(&pattern).unwrap();
        let reference = Regex::builder().build_from_hir(&parse(&pattern).unwrap()).unwrap();
        for _ in 0..30 {
            let letters = ['a', 'a', 'b', 'A', 'é', ' ', '\n'];
            let text: String = (0..rng.u32(..7)).map(|_| rng.choice(letters).unwrap()).collect();
            assert_eq!(matcher.is_match(&text), reference.is_match(&text), "{pattern} on {text:?}");
        }
    }
}
