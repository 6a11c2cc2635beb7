use super::*;

fn read(text: &str) -> Result<Vec<String>, String> {
    let arena = Arena::new();
    let documents = parse(&arena, "f.yaml", text).map_err(|error| error.to_string())?;
    let line = |document: &Document<'_>| document.place.as_ref().unwrap().line_of("a");
    Ok(documents.iter().map(|document| format!("{} {}", line(document), document.json)).collect())
}

#[test]
fn reads_files_as_people_save_them() {
    for (text, expected) in [
        ("", &[][..]),
        ("---\n# only a comment\n---\n\n---\nnull\n", &[]),
        ("a: 1\r\n--- # two\r\n\r\na: 2\r\n", &[r#"1 {"a":1}"#, r#"4 {"a":2}"#]),
        ("%YAML 1.1\n--- {a: 1}\n...\n---\n\u{feff}a: 2", &[r#"2 {"a":1}"#, r#"5 {"a":2}"#]),
        ("{\n\t\"a\": \"\\ud83d\\ude00\"\n}\n{\"a\": 2}", &[r#"2 {"a":"😀"}"#, r#"4 {"a":2}"#]),
        (
            "kind: List\nitems:\n- {kind: A}\n- kind: B\n  a: 1",
            &[r#"3 {"kind":"A"}"#, r#"5 {"kind":"B","a":1}"#],
        ),
        (
            "apiVersion: v1\nkind: PodList\nitems: [{a: 1}]",
            &[r#"3 {"a":1,"apiVersion":"v1","kind":"Pod"}"#],
        ),
        (
            "a: [yes, off, 0644, 1.0, '1', 1e3, 2024-01-01, ~]",
            &[r#"1 {"a":[true,false,420,1,"1",1000,"2024-01-01",null]}"#],
        ),
        ("b: &b {80: x}\na: {<<: *b}", &[r#"2 {"b":{"80":"x"},"a":{"80":"x"}}"#]),
    ] {
        assert_eq!(read(text).unwrap(), expected, "{text}");
    }
}

#[test]
fn errors_name_the_line_in_the_file() {
    let error = read("a: 1\n---\nb: 1\nb: c: 2\n").unwrap_err();
    assert!(error.starts_with("f.yaml:4: invalid YAML: mapping values are not allowed"), "{error}");
    let error = read(&"[".repeat(100_000)).unwrap_err();
    assert!(error.starts_with("f.yaml:1: invalid YAML: "), "{error}");
    for (last, expected) in [
        ("{\n\"a\": [1,", "f.yaml:6: invalid JSON: unexpected end of text"),
        ("{\n\"a\": x}", "f.yaml:6: invalid JSON: expected a value"),
    ] {
        assert_eq!(read(&format!("a: 1\n---\n{{}}\n{{}}\n{last}")).unwrap_err(), expected);
    }
}

/// The JSON of the value `text`, or the cause of the error.
fn value(text: &str) -> String {
    let arena = Arena::new();
    match parse_yaml(&arena, &format!("v: {text}")) {
        Ok(document) => document.at("v").to_string(),
        Err((_, cause)) => cause,
    }
}

/// The expected values in the next tests are those of kubectl 1.34.
#[test]
fn plain_scalars_are_read_as_by_kubectl() {
    let texts = "7e41902 1e400 0x 0xG 0b2 _1 1:30 190:20:30 . .e3 ._5 1.2.3 .iNf inf -inf +infinity
        -nan 0x1p3 0xFFFFFFFFFFFFFFFFF 2001-12-14 2001-12-14T21:59:43.10-05:00 yEs oN tRUE nULL = <<
        + -_ --1 1e 1,000 a#b a:b a!,b";
    for text in texts.split_whitespace() {
        assert_eq!(value(text), format!("{text:?}"));
    }
    let typed =
        "1e3=1000 1E+3=1000 1e-3=0.001 1e-400=0 12e03=12000 0x1F=31 0X1f=31 -0x1F=-31 0x_1=1
        0o17=15 017=15 -017=-15 08=8 09.5=9.5 0_7=7 00=0 +1=1 0b101=5 -0b101=-5 1_000=1000 1__0=10
        1_=1 +_1=1 1_0.5=10.5 .5=0.5 -.5=-0.5 5.=5 .5_5=0.55 1.e3=1000 1.10=1.1
        9223372036854775807=9223372036854775807 -9223372036854775808=-9223372036854775808
        0xFFFFFFFFFFFFFFFF=1.8446744073709552e+19 18446744073709551616=1.8446744073709552e+19
        y=true Y=true n=false NO=false on=true Off=false True=true ~=null NULL=null";
    for (text, expected) in typed.split_whitespace().map(|pair| pair.split_once('=').unwrap()) {
        assert_eq!(value(text), expected, "{text}");
    }
}

#[test]
fn quotes_tags_keys_and_merges_are_read_as_by_kubectl() {
    for (text, expected) in [
        (r#""it\'s""#, r#""it's""#),
        (r#"["a\\'b", "a\\\'b", a\'b, 'a\''']"#, r#"["a\\'b","a\\'b","a\\'b","a\\'"]"#),
        (r#""\x41\u00e9\e\ ""#, r#""Aé\u001b ""#),
        ("\"8080\"# public", r#""8080""#),
        ("[a]#c", r#"["a"]"#),
        ("|#c\n  it\\'s !a,b:,\n", r#""it\\'s !a,b:,\n""#),
        ("|\n  a", r#""a""#),
        ("|\n  a\n  ", r#""a\n""#),
        ("\"a\nb\"", r#""a b""#),
        ("[a,\nb\n]", r#"["a","b"]"#),
        ("[a:, b:c, d:]", r#"["a:","b:c","d:"]"#),
        ("['a !b', c]", r#"["a !b","c"]"#),
        ("[!!str 1, !!int '1', !!bool 'on', !own 1, !!binary aGk=]", r#"["1",1,true,"1","hi"]"#),
        ("!!timestamp 2001-12-14", r#""2001-12-14""#),
        ("{n: 1, on: 2, 0x10: 3, 1.0: 4}", r#"{"false":1,"true":2,"16":3,"1":4}"#),
        ("{1e6: a, 1.5: b, .inf: c}", r#"{"1e+06":"a","1.5":"b",".inf":"c"}"#),
        ("{a: {b: 1}, 'a': {c: 2}}", r#"{"a":{"c":2}}"#),
        ("{<<: {a: 2}, a: 1}", r#"{"a":1}"#),
        ("{a: 1, <<: {a: 2}}", r#"{"a":2}"#),
        ("{<<: [{a: 1}, {a: 2, b: 2}]}", r#"{"b":2,"a":1}"#),
        ("{'<<': {a: 1}}", r#"{"<<":{"a":1}}"#),
        ("[&a 1, &a 2, *a]", "[1,2,2]"),
    ] {
        assert_eq!(value(text), expected, "{text}");
    }
}

#[test]
fn what_json_cannot_hold_is_an_error() {
    let mut doubling = "[&a0 [x, x]".to_owned();
    (1..30).for_each(|n| doubling += &format!(", &a{n} [*a{0}, *a{0}]", n - 1));
    let deep = format!("[&a {0}{1}, {0}*a{1}]", "[".repeat(200), "]".repeat(200));
    for (text, cause) in [
        (".inf", "JSON has no infinity and no NaN; put the value in quotes"),
        ("[.nan]", "JSON has no infinity and no NaN; put the value in quotes"),
        ("!!int a", "the value does not fit its tag !!int"),
        ("{~: a}", "a key cannot be null"),
        ("{[a]: b}", "a key cannot be a list"),
        ("{<<: 1}", "the merge key << takes a map or a list of maps"),
        ("&a [*a]", "an alias names no earlier anchor"),
        ("a\u{1b}", "control characters are not allowed"),
        (&doubling, "aliases are past the limit of 1,000,000 values or 64 MiB"),
        (&deep, "nesting is past the limit of 256 levels"),
    ] {
        assert_eq!(value(text), format!("invalid YAML: {cause}"), "{text}");
    }
}

#[test]
fn a_repeated_key_is_named_with_the_line_that_counts() {
    for (text, expected) in [
        ("a: 1\n---\nb:\n- c: 1\n  c: 2\n", &["f:5: duplicate mapping key b[0].c"][..]),
        ("{\"a\": 1,\n\"a\": 2}", &["f:2: duplicate mapping key a"]),
        ("kind: List\nitems:\n- a: 1\n- a: 1\n  a: 2", &["f:5: duplicate mapping key a"]),
        ("a: &a {b: 1}\nc: {<<: *a, b: 2}", &[]),
    ] {
        let arena = Arena::new();
        let documents = parse(&arena, "f", text).unwrap();
        let repeated = documents.iter().flat_map(Document::repeated_keys);
        assert_eq!(repeated.map(|key| key.to_string()).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn any_text_gives_a_value_without_marks_or_an_error_within_it() {
    let pieces = [
        "a", "1", " ", "\n", "\n  ", "\t", "\r", ": ", ":", ",", "[", "]", "{", "}", "- ", "? ",
        "!", "!!str", "!<", ">", "|", "+", "&a", "*a", "'", "\"", "\\", "\\x", "\\u", "#", "%",
        "%C3", "%TAG ", "%YAML ", "---", "...", "<<", "\u{85}", "\u{2028}", "\u{feff}", "\u{f000}",
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..200_000 {
        let text: String = (0..rng.usize(1..9)).map(|_| rng.choice(pieces).unwrap()).collect();
        match parse_yaml(&Arena::new(), &text) {
            Ok(value) => assert!(!value.to_string().contains('\u{10fffd}'), "{text:?}"),
            Err((line, _)) => assert!(line <= text.len(), "{text:?}"),
        }
    }
}

#[test]
fn an_error_names_what_is_hard_to_see() {
    for (text, hint) in [
        ("a:\n\tb: 1\n", "; indent with spaces, not tabs"),
        ("```yaml\na: 1\n```\n", "; remove the Markdown fence"),
        ("a:\u{a0}1\nb: 2\n", "; a colon is followed by a no-break space"),
    ] {
        let error = read(text).unwrap_err();
        assert!(error.ends_with(hint), "{error}");
    }
}
