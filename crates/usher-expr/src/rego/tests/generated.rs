//! Seeded programs, whose results must be those of the program that `OPA` names.

use fastrand::Rng;

use super::evaluation::INPUT;
use super::opa::opas_outcome;
use super::{compiled, outcome};
use crate::rego::Language;

const PROGRAMS: u64 = 1500;
/// No set has two members that are computed, since OPA may then visit them out of order or twice.
///
/// In each form, `T` is a term, `C` a collection, `B` a body, `S` a statement, and `V` a new variable.
const SCALARS: &str = r#"0;1;2;80;-1.5;"a";"b";"name";true;false;null;input.text;input.no;input.none;input.missing;input.map.a"#;
const COLLECTIONS: &str = r#"input.list;input.map;input.pods;input.pods[0];[1, 2, 1];{"a", 1};{};[T, T];({T} | {T});{"a": T};[T | B];{T | B};{"k": T | B};set;table"#;
const TERMS: &str = "C;C;C[T];C[T];count(C);(T + T);(T == T);(T < T);(T in C);f(T);g(T);value;object.get(C, T, T);sort(C);sprintf(\"%v\", [T])";
const STATEMENTS: &str = "T;not T;T == T;T != T;T > T;not T == T;V := T;V := T;some V in C;some V, V in C;V := C[_];[V, _] := C;V = C[V];\
    every V in C { B };V := T with input.list as C;V := T with data.p.value as T;not f(T)";

/// Writes one program. `set`, `table`, `value`, `f` and `g` use only those before them.
struct Writer {
    random: Rng,
    variables: Vec<String>,
    count: usize,
    /// The names that must not be used yet.
    undefined: Vec<&'static str>,
}

impl Writer {
    fn one_of(&mut self, forms: &str, depth: usize) -> String {
        let is_allowed = |form: &&str| !self.undefined.iter().any(|name| form.contains(name));
        let forms = Vec::from_iter(
            forms
                .split(';')
                .filter(is_allowed)
                .filter(|it| depth > 0 || !it.contains(['T', 'C', 'B'])),
        );
        let form = self.random.choice(forms).unwrap();
        self.filled(form, depth.saturating_sub(1))
    }

    /// The head of a comprehension or of a rule is written after its body, whose variables it may use.
    fn filled(&mut self, form: &str, depth: usize) -> String {
        let (outer, mut new) = (self.variables.len(), Vec::new());
        let mut parts = Vec::from_iter(form.chars().map(String::from));
        for letter in ["V", "C", "B", "T"] {
            for part in parts.iter_mut().filter(|it| *it == letter) {
                *part = match letter {
                    "V" => {
                        self.count += 1;
                        new.push(format!("v{}", self.count));
                        format!("v{}", self.count)
                    }
                    "C" => self.one_of(COLLECTIONS, depth),
                    "B" => {
                        let uses = String::from_iter(new.iter().map(|name| format!("[{name}]; ")));
                        self.variables.append(&mut new);
                        uses + &Vec::from_iter(
                            (0..self.random.usize(1..=3))
                                .map(|_| self.one_of(STATEMENTS, depth.max(1))),
                        )
                        .join("; ")
                    }
                    _ if !self.variables.is_empty() && self.random.bool() => {
                        self.random.choice(&self.variables).unwrap().clone()
                    }
                    _ if depth > 0 && self.random.bool() => self.one_of(TERMS, depth),
                    _ => self.one_of(SCALARS, 0),
                };
                // Most programs would not pass the check of types.
                if ["C", "T"].contains(&letter)
                    && !part.starts_with("input")
                    && self.random.u8(..12) > 0
                {
                    *part = format!("untyped({part})");
                }
                if letter == "B" && form.contains("else") {
                    self.variables.truncate(outer);
                }
            }
        }
        self.variables.truncate(outer);
        // A variable that is declared must be used.
        parts.extend(new.iter().map(|name| format!("; [{name}]")));
        self.variables.append(&mut new);
        parts.concat()
    }

    fn program(seed: u64) -> String {
        let undefined = vec!["g(", "f(", "value", "table", "set"];
        let mut writer =
            Self { random: Rng::with_seed(seed), variables: Vec::new(), count: 0, undefined };
        let mut text = "package p\nuntyped(it) := it\n".to_owned();
        for (parameter, rules) in [
            (None, "set contains T if { B }\nset contains T if { B }"),
            (None, "table[T] := 1 if { B }"),
            (None, "default value := 7\nvalue := T if { B }"),
            (Some("a"), "f(a) if { B }\nf(a) if { B }"),
            (Some("a"), "g(a) := T if { B } else := T if { B } else := a"),
            (None, "x := [set, table, value, [T | B], [T | B], [T | B]]"),
        ] {
            for rule in rules
                .split_inclusive(['\n', ']'])
                .filter(|_| rules.starts_with('x'))
                .chain(rules.lines().filter(|_| !rules.starts_with('x')))
            {
                writer.variables = Vec::from_iter(parameter.map(String::from));
                text += &writer.filled(rule, 2);
                text += if rules.starts_with('x') { "" } else { "\n" };
            }
            writer.undefined.pop();
        }
        text
    }
}

#[test]
#[ignore = "needs opa"]
fn each_program_gives_what_opa_gives() {
    let (mut evaluated, mut refused, mut accepted, mut wrong) = (0, 0, 0, Vec::new());
    let mut left_out_by_index = 0;
    for module in (0..PROGRAMS).map(Writer::program) {
        let theirs = opas_outcome(&module, Language::V1, "data.p.x");
        let ours =
            compiled(&[&module], Language::V1).map(|it| outcome(&it, &["p", "x"], INPUT).unwrap());
        match ours {
            // Of several conflicts, either may come first.
            Ok(ours)
                if ours == theirs
                    || [&ours, &theirs].iter().all(|it| it.starts_with("eval_conflict")) =>
            {
                evaluated += 1
            }
            Err(_) if theirs.starts_with("rego_") => refused += 1,
            // usher infers fewer types. No template in use is such a program.
            Ok(_) if theirs.starts_with("rego_") => accepted += 1,
            // OPA's index of rules leaves out a rule that compares an absent part of the input,
            // and with it a conflict in a statement before the comparison.
            Ok(ours) if ours.starts_with("eval_conflict") && module.contains("input.missing") => {
                left_out_by_index += 1
            }
            ours => wrong.push(format!("{module}\n  gives {ours:?}\n  not   {theirs}\n")),
        }
    }
    println!(
        "{PROGRAMS} programs: {evaluated} with the same result, {refused} refused by both, {accepted} only by opa, \
         {left_out_by_index} with a conflict that opa does not reach"
    );
    assert!(left_out_by_index <= 2);
    assert!(wrong.is_empty(), "{} differ:\n{}", wrong.len(), wrong.join("\n"));
}
