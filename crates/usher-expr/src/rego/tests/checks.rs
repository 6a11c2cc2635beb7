use crate::rego::*;

fn verdict(rules: &str) -> Result<Result<(), String>, Halt> {
    let result = check(&format!("package p\n{rules}"), &Budget::offline())?;
    Ok(result.map_err(|error| error.to_string()))
}

#[test]
fn what_opa_compiles_is_accepted() {
    for rules in [
        "",
        "tier := 1",
        "default tier = \"free\"\ntier = t { t := input.tier } else = \"gold\" { input.vip }",
        "s[x] { x := 1 } { x := 2 }",
        "x := y { y := input.a -1 * .5e3 }",
        "x := a\nimport input.a",
        "x { input.a + 1 = y; y > 2 }",
        "x { y > 2; y = input.a[_] }",
        "x { input.a | input.b }",
        "x := [input.a | input.b, {1}]",
        "x := {k: [v | v := input[k][_]] | input[k]}",
        "x { not count(input.a[i]) > 0; i > 0 }",
        "x { [a, 1] = [2, b]; {\"k\": c} = {\"k\": a + b}; c }",
        "user := claims.sub { [_, claims, _] := io.jwt.decode(input.token) }",
        "x := graphql.parse_query(input.body).Operations[0].Name",
        "x { walk(input, [path, value]); count(path, n); n > value }",
        "count(a, b) := a + b\nx := count(1, data.p.count(2, 3))",
        "x := x { x := 1 }",
        "if := 1\nin := if",
        "mock(_) := 1\nx { count([]) with count as mock with input.a as `raw\n` }",
        "a.b.c := 1\na.b.d := a.b.c",
        "x { y := 1 == \"a\"; y != 1; print(z) }",
        "import future.keywords\ns contains v if { some k, v in input; k in {1, 2} }",
        "f(a[0]) { a = [1] }",
        "x { o := {set(): 1}; o[[y | y := 1]] }",
        "x { print(nope(x)) }",
        "x { y := count([1]); z := [count | count := y] }",
        "f(a) { is_string(a); lower(a) }\nf(a) { a == 1 }\nx { f([]) }",
        "f(a) { a == 1 }\nf(a) { a == \"a\" }\nx { f(\"a\") }",
        "default o := {}\no := {\"a\": 1} { input.a }\nx := o.b",
        "s := {{\"a\": 1}, {\"b\": \"c\"}}\nx { s[y]; lower(y.b) }",
        "x := concat(\",\", [count(input.a)])",
        "import future.keywords\nf(a) { every v in input { v == a.b }; lower(a) }\nx { f(1) }",
        "import future.keywords\nx { every v in input { v; lower(1) } }",
        "import rego.v1\nf(1)",
        "import rego.v1\nok if every k, v in input.m { contains(k, v) }",
    ] {
        assert_eq!(verdict(rules), Ok(Ok(())), "{rules}");
    }
}

#[test]
fn what_opa_refuses_is_refused_with_its_line() {
    for (rules, message) in [
        ("x := (1", "parse_error: unexpected end of module, expected )"),
        ("x {}", "parse_error: found empty body"),
        ("x := \"a", "parse_error: non-terminated string"),
        ("x := é", "parse_error: illegal token 'é'"),
        ("x := -input.a", "parse_error: unexpected \"input\", expected a number"),
        (
            "x { 1 in [1] }",
            "parse_error: unexpected \"in\", expected } (hint: import future.keywords.in)",
        ),
        ("import rego.v1 x { true }", "parse_error: `if` keyword is required before rule body"),
        ("default x := input.a", "parse_error: illegal default rule (value must be a constant)"),
        (
            "s[1] { true } else { true }",
            "parse_error: else keyword cannot be used on partial rules",
        ),
        ("x := nope(1)", "type_error: undefined function nope"),
        ("x := lowr(1)", "type_error: undefined function lowr; did you mean lower?"),
        ("x := strings.count(1, 2)", "type_error: undefined function strings.count"),
        ("x := lower(\"a\", 1)", "type_error: function lower has arity 1, got 2 arguments"),
        (
            "x := lower(y) y := 1",
            "type_error: lower: invalid argument(s): have number, want string",
        ),
        ("x { y := 1; y == \"a\" }", "type_error: match error: left number, right string"),
        ("x { y := 1; y.z }", "type_error: undefined ref: no such key in number"),
        ("x := 1 x[1] { true }", "type_error: conflicting rules data.p.x found"),
        ("default x := 1 default x := 2", "type_error: multiple default rules data.p.x found"),
        ("x := 1 x.y.z := 2", "type_error: rule data.p.x conflicts with data.p.x.y.z"),
        ("f(a) := a x := f", "type_error: function data.p.f used as reference, not called"),
        ("s[1] s[k] := 1 { k := 2 }", "type_error: conflicting rules data.p.s._ found"),
        ("y := 1 x := y()", "type_error: undefined function y"),
        ("x := [1.]", "parse_error: illegal number format"),
        (
            "import future.keywords import rego.v1",
            "parse_error: the `rego.v1` import implies `future.keywords`",
        ),
        (
            "x { y := {\"a\": 1}; y.b }",
            "type_error: undefined ref: no such key in object<a: number>",
        ),
        ("x := [1][1]", "type_error: undefined ref: no such key in array<number>"),
        ("x { y := {\"a\"}; y[1] }", "type_error: undefined ref: no such key in set[string]"),
        (
            "x { [1][i]; lower(i) }",
            "type_error: lower: invalid argument(s): have number, want string",
        ),
        (
            "x := sum([1, \"a\"])",
            "type_error: sum: invalid argument(s): have array<number, string>, want array[number] or set[number]",
        ),
        (
            "f(a) := a + 1 x := f(\"a\")",
            "type_error: f: invalid argument(s): have string, want number",
        ),
        (
            "x { [h, m] := time.clock(1) }",
            "type_error: match error: left array<number, number>, right array<number, number, number>",
        ),
        (
            "x { [_, claims, _] := io.jwt.decode(input.a); lower(claims) }",
            "type_error: lower: invalid argument(s): have object[any: any], want string",
        ),
        ("x { count := count(input) }", "compile_error: var count referenced above"),
        ("x { json := json.unmarshal(input) }", "compile_error: var json referenced above"),
        ("x { rem := input % 2 }", "compile_error: var rem referenced above"),
        ("f(max) := max([1])", "type_error: undefined function max: a variable has its name"),
        ("div := input / 2", "type_error: function div has arity 0, got 2 arguments"),
        ("f(input) := 1", "compile_error: args must not shadow input"),
        ("f(1 + 1) := 1", "compile_error: rule arguments cannot contain calls"),
        ("f(a.b) := 1", "unsafe_var_error: var a is unsafe"),
        ("f(input.a) := 1", "unsafe_var_error: var input is unsafe"),
        (
            "import future.keywords x { every v in input { true } }",
            "compile_error: declared var v unused",
        ),
        ("x { true with walk as 1 }", "compile_error: with keyword cannot replace walk"),
        (
            "o := {} x { o with o.a as 1 }",
            "compile_error: with keyword cannot partially replace virtual document(s)",
        ),
        ("x := y", "unsafe_var_error: var y is unsafe"),
        ("x { y := z }", "unsafe_var_error: var z is unsafe"),
        ("x { not input.a[_] }", "unsafe_var_error: var _ is unsafe"),
        ("x := [y | true]", "unsafe_var_error: var y is unsafe"),
        ("x { y := 1; y := 2 }", "compile_error: var y assigned above"),
        ("x { y > 1; y := 2 }", "compile_error: var y referenced above"),
        ("x { some y; true }", "compile_error: declared var y unused"),
        ("f(a) { a := 1 }", "compile_error: arg a redeclared"),
        (
            "a := b b := a",
            "recursion_error: rule data.p.a is recursive: data.p.a -> data.p.b -> data.p.a",
        ),
        ("f(a) := f(a)", "recursion_error: rule data.p.f is recursive: data.p.f -> data.p.f"),
        ("x := data[input.a]", "recursion_error: rule data.p.x is recursive: data.p.x -> data.p.x"),
    ] {
        assert_eq!(verdict(rules), Ok(Err(format!("line 2: rego_{message}"))), "{rules}");
    }
}

/// OPA refuses these.
#[test]
fn what_is_not_followed_is_accepted() {
    let large = format!("x := [{}][300]", "1,".repeat(300));
    for rules in [
        "o[k] := 1 { k := input } x := lower(o.a)",
        "x { lower(y); y = 1 }",
        &large,
        "x { y = [1 | y[_]] }",
        "# METADATA\n# title: [\nx := rego.metadata.rule()",
    ] {
        assert_eq!(verdict(rules), Ok(Ok(())), "{rules}");
    }
}

/// OPA lets these through by accident.
#[test]
fn a_stray_token_and_an_unbound_key_are_refused() {
    for rules in [
        "import future.keywords.if x if + true }",
        "x { object.keys({k: 1}, k) }",
        "x { y := [1]; not input[_] == [1 | y] }",
    ] {
        assert!(matches!(verdict(rules), Ok(Err(_))), "{rules}");
    }
}

#[test]
fn every_built_in_function_of_the_list_is_read() {
    let lines = include_str!("../built_in.txt").lines().filter(|line| !line.starts_with('#'));
    let listed = lines.flat_map(|line| line.split(": ").skip(1)).flat_map(|names| names.split(' '));
    assert_eq!(built_in::names(Language::V0).count(), listed.count());
    assert!(built_in::DEPRECATED.iter().all(|name| built_in::find(name, Language::V0).is_some()));
}

/// On half the stack that usher's threads have.
#[test]
fn hostile_modules_end_at_a_limit() {
    let thread = std::thread::Builder::new().stack_size(8 << 20).spawn(compile_hostile_modules);
    thread.unwrap().join().unwrap();
}

fn compile_hostile_modules() {
    let nest = |open: &str, close: &str, times| {
        format!("x := {}1{}", open.repeat(times), close.repeat(times))
    };
    let backwards: String = (0..5000).map(|n| format!("v{n} = v{};", n + 1)).collect();
    let deep = "250 levels in a Rego module";
    let steps = "50,000,000 steps";
    for (rules, limit) in [
        (nest("[", "]", 100_000), deep),
        (nest("(", ")", 100_000), deep),
        (nest("[1 | ", "]", 100_000), deep),
        (nest("", " + 1", 100_000), deep),
        (nest("f(", ")", 100_000), deep),
        (format!("x := f(){}", "()".repeat(100_000)), deep),
        (format!("import future.keywords x {{ {}", "every a in b { ".repeat(50_000)), deep),
        (nest("[1 | ", ", 2]", 60), steps),
        (format!("x {{ {backwards} v5000 = 1 }}"), steps),
        ((0..20_000).map(|n| format!("r{n} := data.p[input.a]\n")).collect(), steps),
        ("#".repeat(1 << 20), "1 MiB in a Rego module"),
    ] {
        assert_eq!(verdict(&rules), Err(Halt::Limit(limit)), "{}", rules.split_at(30).0);
    }
    assert_eq!(verdict(&nest("[", "]", 240)), Ok(Ok(())));
    let doubling: String = (0..5000).map(|n| format!("r{} := [r{n}, r{n}]\n", n + 1)).collect();
    assert_eq!(verdict(&format!("r0 := 1\n{doubling}x {{ r5000 == r5000 }}")), Ok(Ok(())));
    let chain: String = (0..20_000).map(|n| format!("r{n} := r{}\n", n + 1)).collect();
    assert_eq!(verdict(&format!("{chain}r20000 := 1")), Ok(Ok(())));
}

#[test]
fn random_tokens_never_panic() {
    let words: Vec<&str> =
        "x y _ f( count( input data.p . [ ] { } ( ) , ; : | := = == - 1 \"é\" \n \
        not some every in if contains else default with as"
            .split(' ')
            .collect();
    let mut rng = fastrand::Rng::with_seed(7);
    let mut accepted = 0;
    for _ in 0..20_000 {
        let length = rng.usize(1..8);
        let body: Vec<&str> = (0..length).map(|_| *rng.choice(&words).unwrap()).collect();
        let rules = format!("import future.keywords\nr {{ {} }}", body.join(" "));
        accepted += usize::from(verdict(&rules).unwrap().is_ok());
    }
    assert!(accepted > 100, "{accepted} modules reached the last pass");
}
