//! Expressions of JMESPath and CEL, from the rules in `jmespath.txt` and `cel.txt`.
//!
//! A line `name:` starts the alternatives of a rule, which are separated by ` ¦ ` or a line break.
//! `«name»` stands for one of them, and `«@type»` for the path of a field that can have that type.
//! The first line of a rule holds those that end a deep expression.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::Random;
use super::shape::{Shape, Step};

type Rules = HashMap<&'static str, Vec<Vec<&'static str>>>;

static JMESPATH: LazyLock<Rules> = LazyLock::new(|| read(include_str!("jmespath.txt")));
static CEL: LazyLock<Rules> = LazyLock::new(|| read(include_str!("cel.txt")));

fn read(text: &'static str) -> Rules {
    let mut rules = Rules::new();
    let mut name = "";
    for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        match line.strip_prefix("  ") {
            Some(options) => rules.entry(name).or_default().push(options.split(" ¦ ").collect()),
            None => name = line.trim_end_matches(':'),
        }
    }
    rules
}

/// An expression language.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Language {
    JmesPath,
    Cel,
}

/// What an expression can read at one place of a policy.
#[derive(Clone)]
pub struct Scope {
    language: Language,
    /// Each name with the shape of its value. A later one is likelier.
    roots: Vec<(&'static str, &'static Shape)>,
    /// Expressions that are declared here, such as context entries.
    pub variables: Vec<String>,
    /// A panic here fails one call to Kyverno. In a validation it ends the process.
    pub is_mutation: bool,
}

impl Scope {
    pub fn new(language: Language, kind: &str) -> Self {
        let root = if language == Language::Cel { "object" } else { "request.object" };
        let roots = vec![(root, Shape::of(kind))];
        Self { language, roots, variables: Vec::new(), is_mutation: false }
    }

    pub fn object(&self) -> &'static Shape {
        self.roots[0].1
    }

    /// The scope inside a `foreach`.
    pub fn with_element(&self, shape: &'static Shape) -> Self {
        let mut scope = self.clone();
        scope.roots.truncate(1);
        scope.roots.extend([("element", shape); 3]);
        scope.variables.push("elementIndex".into());
        scope
    }

    pub fn has_element(&self) -> bool {
        self.roots.len() > 1
    }

    pub fn expression(&self, random: &mut Random, rule: &str) -> String {
        let depth = random.pick(&[1, 1, 2]);
        self.accepted(self.expand(random, rule, depth))
    }

    /// One without calls of its own.
    pub fn short(&self, random: &mut Random, rule: &str) -> String {
        self.accepted(self.expand(random, rule, 0))
    }

    /// Kyverno refuses a variable that has neither a known name nor a call in it.
    fn accepted(&self, expression: String) -> String {
        let is_known = ["request", "element", "images"].iter().any(|it| expression.contains(it));
        if is_known || self.language == Language::Cel {
            return expression;
        }
        format!("not_null({expression})")
    }

    pub fn expand(&self, random: &mut Random, mut rule: &str, depth: usize) -> String {
        if let Some(wanted) = rule.strip_prefix('@') {
            return self.path(random, wanted).0;
        }
        let is_typed = ["text", "number", "list", "map", "bool"].contains(&rule);
        if is_typed && !self.variables.is_empty() && random.percent(15) {
            return random.pick(&self.variables);
        }
        let mistyped = is_typed && random.percent(2);
        if mistyped {
            rule = "any";
        }
        let rules = if self.language == Language::Cel { &CEL } else { &JMESPATH };
        let lines = &rules[rule];
        let option = random.pick(&if depth == 0 { lines[0].clone() } else { lines.concat() });
        let mut text = String::new();
        for (position, part) in option.split(['«', '»']).enumerate() {
            if position % 2 == 0 {
                text += part;
            } else {
                // A rule that only names another adds no depth.
                let is_alias = option.len() == part.len() + "«»".len();
                text += &self.expand(random, part, depth.saturating_sub(usize::from(!is_alias)));
            }
        }
        text
    }

    /// The path of a field that can be of the type `wanted`, with its shape.
    pub fn path(&self, random: &mut Random, wanted: &str) -> (String, &'static Shape) {
        let (mut root, shape) = random.pick(&self.roots);
        let found = shape.path(random, |shape| shape.can_be(wanted));
        let found = found.or_else(|| shape.path(random, |_| true));
        let (steps, shape) = found.unwrap_or((Vec::new(), shape));
        if root != "element" && random.percent(4) {
            root = match self.language {
                Language::Cel => "oldObject",
                Language::JmesPath => {
                    random.pick(&["request.oldObject", "request.oldObject", "request.\"object\""])
                }
            };
        }
        let text = match self.language {
            Language::JmesPath => jmespath(random, root, &steps, wanted),
            Language::Cel => cel(random, root, &steps, wanted),
        };
        (text, shape)
    }
}

fn jmespath(random: &mut Random, root: &str, steps: &[Step], wanted: &str) -> String {
    let mut text = root.to_owned();
    for step in steps {
        text += &match step {
            Step::Key(key) if key.contains('/') => format!(".\"{key}\""),
            Step::Key(key) => format!(".{key}"),
            Step::Item if ["list", "maps", "any"].contains(&wanted) => {
                random.pick(&["[]", "[]", "[*]", "[0]"]).to_owned()
            }
            Step::Item => random.pick(&["[0]", "[0]", "[0]", "[-1]", "[1]"]).to_owned(),
        };
    }
    text
}

fn cel(random: &mut Random, root: &str, steps: &[Step], wanted: &str) -> String {
    let default = match wanted {
        "text" => "''",
        "number" => "0",
        "bool" => "false",
        "list" | "texts" | "maps" => "[]",
        "map" | "labels" => "{}",
        _ => "",
    };
    let is_optional = !default.is_empty() && random.percent(75);
    let mut text = root.to_owned();
    for (position, step) in steps.iter().enumerate() {
        let mark = if is_optional && (position > 0 || random.percent(3)) { "?" } else { "" };
        text += &match step {
            Step::Key(key) if key.contains('/') => format!("[{mark}'{key}']"),
            Step::Key(key) => format!(".{mark}{key}"),
            Step::Item => format!("[{mark}0]"),
        };
    }
    if text.contains('?') { format!("{text}.orValue({default})") } else { text }
}
