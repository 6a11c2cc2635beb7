//! Kyverno's departures from the standard, its functions, and the limits.

use std::time::{Duration, UNIX_EPOCH};

use usher_core::budget::Lane;
use usher_core::testing::yaml;

use super::*;
use crate::golang::Marshal;

pub fn with_env<T>(run: impl FnOnce(&Env<'_>) -> T) -> T {
    run(&Env {
        arena: &Arena::new(),
        budget: &Budget::offline(),
        now: UNIX_EPOCH + Duration::from_secs(1_700_000_000),
        seed: &[7; 32],
        draws: &Cell::new(0),
        redactor: &Redactor::default(),
        default_registry: "docker.io",
        registry_mutation: true,
    })
}

/// The result as JSON, or the error.
fn run(text: &str) -> String {
    with_env(|env| {
        let data = yaml(env.arena, "{a: {b: 1, s: text}, list: [{k: 2}, {}, {k: 1}], nil: null}");
        match Expression::compile(text).map(|it| it.evaluate(env, &Document(data))) {
            Ok(Ok(value)) => Marshal(value).to_string(),
            Ok(Err(error)) => error.to_string(),
            Err(error) => error.to_string(),
        }
    })
}

/// Each line is an expression, ` => `, and what it gives.
fn check(table: &str) {
    for line in table.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let (text, expected) = line.split_once(" => ").unwrap();
        assert_eq!(run(text), expected, "{text}");
    }
}

#[test]
fn only_paths_report_a_missing_key() {
    check(
        r#"
        a.x.y => Unknown key "x" in path
        x[0] => Unknown key "x" in path
        a.b && a.x => Unknown key "x" in path
        (a || nil).x => Unknown key "x" in path
        nil.x => null
        a.s.x => null
        a.x || a.y => null
        a.x && a.b => null
        a | x => null
        !(a.x) => true
        a.x == nil => true
        a.x[*] => null
        a.[x, b] => [null,1]
        {k: x, k: a.b} => {"k":1}
        list[].k => [2,1]
        list[?k > `1`] => [{"k":2}]
        not_null(x, a.b) => 1
        length(x)[] => null
        length(x)[*] => Invalid type for: <nil>, expected: []jmespath.JpType{"string", "array", "object"}
        a.*.type(@) => ["null","null","number","string"]
        "#,
    );
}

#[test]
fn syntax_errors_have_upstreams_words() {
    check(
        r#"
        a. => SyntaxError: Expected identifier, lbracket, or lbrace
        a b => SyntaxError: Unexpected token at the end of the expression: tUnquotedIdentifier
        a[0 => SyntaxError: Expected tRbracket, received: tEOF
        a || => SyntaxError: Incomplete expression
        a/b => SyntaxError: Unknown char: '/'
        'a => SyntaxError: Unclosed delimiter: '
        `a` => invalid character 'a' looking for beginning of value
        "#,
    );
}

#[test]
fn arithmetic() {
    check(
        r#"
        add('1Gi', '512Mi') => "1536Mi"
        sum(['1h', '30s']) => "1h0m30s"
        subtract('1h', '5m') => "55m0s"
        subtract('1h', '5Mi') => JMESPath function 'subtract': Types mismatch
        multiply(`1.5`, '100m') => "150m"
        divide('1Gi', '256Mi') => 4
        divide('1s', `0`) => JMESPath function 'divide': Zero divisor passed
        modulo(`7.5`, `2`) => JMESPath function 'modulo': Non-integer argument(s) passed for modulo
        add(a, `1`) => JMESPath function 'add': invalid operand
        round(`2.345`, `1`) => 2.3
        to_string(avg(`[]`)) => json: unsupported value: NaN
        "#,
    );
}

#[test]
fn text_and_collections() {
    check(
        r#"
        split('aé', '') => ["a","é"]
        replace('aaa', 'a', 'b', `2`) => "bba"
        replace_all('ab', '', '-') => "-a-b-"
        to_upper('straße') => "STRAßE"
        truncate('éab', `2`) => "éa"
        path_canonicalize('/../a//b/../c/') => "/a/c"
        regex_replace_all('(t)e', a.s, '${1}E') => "tExt"
        regex_match(a.s, 'context') => true
        regex_match('(', '') => error parsing regexp: missing closing ): `(`
        pattern_match('1*', `12`) => true
        semver_compare('1.2.3', '>1.0.0 <2.x') => true
        image_normalize('nginx') => "docker.io/nginx:latest"
        base64_decode(base64_encode('é')) => "é"
        base64_decode('YQ') => illegal base64 data at input byte 0
        md5('') => "d41d8cd98f00b204e9800998ecf8427e"
        parse_json('{"a": 1, "a": 2}') | length(@) => 1
        parse_yaml('a: [1, x]') => {"a":[1,"x"]}
        items(`{"b": 1, "a": 2}`, 'k', 'v') => [{"k":"a","v":2},{"k":"b","v":1}]
        object_from_lists(['a', `1`], [`2`]) => {"1":null,"a":2}
        lookup(list, 'k') => JMESPath function 'lookup': argument #2 is not of type Number
        label_match({b: `1`}, a) => true
        is_external_url('http://u@10.0.0.1:80/a') => false
        is_external_url('https://[2001:db8::1]') => true
        is_external_url('http://localhost') => false
        is_external_url('http://a.test') => lookup a.test: usher does not resolve host names for a policy
        x509_decode('') => failed to decode PEM block
        "#,
    );
}

#[test]
fn times() {
    check(
        r#"
        time_now_utc() => "2023-11-14T22:13:20Z"
        time_since('', '2023-11-14T21:00:00.5Z', '') => "1h13m19.5s"
        time_add('2024-02-28T23:00:00-05:00', '2h') => "2024-02-29T01:00:00-05:00"
        time_add('2024-02-28T23:00:00Z', '1d') => time: unknown unit "d" in duration "1d"
        time_parse('Mon Jan _2 3:04PM 2006 -0700', 'Tue feb  3 1:02PM 2021 +0100') => "2021-02-03T13:02:00+01:00"
        time_parse('0', '86400') => "1970-01-02T00:00:00Z"
        time_truncate('2024-01-03T10:00:00Z', '168h') => "2024-01-01T00:00:00Z"
        time_to_cron('2023-02-02T15:04:05Z') => "4 15 2 2 4"
        time_utc('2023-02-30T00:00:00Z') => parsing time "2023-02-30T00:00:00Z": day out of range
        time_utc('x') => parsing time "x" as "2006-01-02T15:04:05Z07:00": cannot parse "x" as "2006"
        "#,
    );
}

#[test]
fn certificates_are_decoded_and_damaged_ones_refused() {
    let pem = include_str!("../x509/example.pem");
    let fields = "[Subject.CommonName, DNSNames, IPAddresses, IsCA, PublicKey.E]";
    assert_eq!(
        run(&format!("x509_decode('{pem}').{fields}")),
        r#"["example",["example.test"],["10.0.0.1"],true,65537]"#
    );
    let bytes = pem::parse(pem).unwrap().into_contents();
    let decode = |bytes: &[u8]| {
        run(&format!("x509_decode('{}')", pem::encode(&pem::Pem::new("CERTIFICATE", bytes))))
    };
    for index in 1..bytes.len() {
        assert_eq!(decode(&bytes[..index]), "x509: malformed certificate");
        let mut damaged = bytes.clone();
        damaged[index] ^= 0x81;
        decode(&damaged);
    }
}

#[test]
fn random_follows_its_pattern_and_its_seed() {
    assert_eq!(run("regex_match('^[a-f]{8}-(x|yz)$', random('[a-f]{8}-(x|yz)'))"), "true");
    assert_eq!(run("random('[a-z]{20}') == random('[a-z]{20}')"), "false");
    assert_eq!(run("random('[a-z]{20}')"), run("random('[a-z]{20}')"));
}

#[test]
fn names_and_problems_are_known_before_running() {
    let text = "lenght(a.b[?c].d) || map(&e, f | g) || regex_match('[', a) || trim(h)";
    let expression = Expression::compile(text).unwrap();
    let _: &(dyn Send + Sync) = &expression;
    assert_eq!(expression.root_names(), ["a", "f", "h"]);
    assert_eq!(
        expression.problems(),
        [
            "unknown function: lenght; did you mean length?",
            "regex_match: error parsing regexp: missing closing ]: `[`",
            "incorrect number of args: trim takes 2, found 1",
        ]
    );
}

#[test]
fn nothing_absorbs_a_failed_load() {
    struct Broken;
    impl<'a> Root<'a> for Broken {
        fn get(&self, name: &str) -> Result<Option<Json<'a>>, Error> {
            Err(Error::Load(name.to_owned()))
        }
        fn whole(&self) -> Result<Json<'a>, Error> {
            Err(Error::Load("a".to_owned()))
        }
    }
    for text in ["a || `1`", "a[]", "a[?b]", "a.*", "*", "!a", "[a]", "a | b", "not_null(a)"] {
        let error = with_env(|env| Expression::compile(text).unwrap().evaluate(env, &Broken).err());
        assert_eq!(error, Some(Error::Load("a".to_owned())), "{text}");
    }
}

#[test]
fn growth_is_charged() {
    let doubled = format!("a{}", " | [@, @]".repeat(60));
    for text in [
        doubled.clone(),
        format!("{doubled} | to_string(@)[]"),
        format!("({doubled}) == ({doubled})"),
        format!("{doubled} | abs(@)"),
        format!("a{}", " | [@, @][]".repeat(40)),
        format!("'ab'{}", " | join(@, [@, @])".repeat(40)),
        format!("'ab'{}", " | replace_all(@, '', @)".repeat(9)),
        format!("'ab'{}", " | regex_replace_all('', @, @)".repeat(9)),
        "random('((a{9,}b)*c)*')".to_owned(),
    ] {
        let error = with_env(|env| {
            let env = Env { budget: &Budget::new(Lane::Inline, None), ..*env };
            Expression::compile(&text).unwrap().search(&env, yaml(env.arena, "{a: 1}")).err()
        });
        assert_eq!(error, Some(Error::Halt(Halt::Move(Lane::Blocking))), "{text}");
    }
}

#[test]
fn depth_is_bounded() {
    let too_deep = "SyntaxError: nesting is past the limit of 128 levels";
    for piece in ["(", "[", "!", "a[*].", "a[?", "a | ", "a && ", "abs(", "{a: "] {
        assert_eq!(run(&format!("{}a", piece.repeat(50_000))), too_deep, "{piece}");
    }
    assert_eq!(run(&format!("{}a.b", "x || ".repeat(5000))), "1");
    let wrapped = format!(" | {}@{}", "[".repeat(100), "]".repeat(100));
    assert_eq!(
        run(&format!("a{}", wrapped.repeat(6))),
        "the evaluation is past the limit of 512 levels of nesting"
    );
}
