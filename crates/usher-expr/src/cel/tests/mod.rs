//! Runs tables of expressions. A row is `expression => outcome`, where the outcome is a value as
//! JSON, the text of an error, or `refused: ` and the compiler's first message.

mod hostile;
mod kyverno;
mod language;
mod lookups;

use std::cell::RefCell;

use usher_core::budget::{Budget, Halt};
use usher_core::json::{self, Arena, Json};
use usher_core::lookup::{Call, Destination, Found, Lookup, LookupQuery};
use usher_core::program::Context;
use usher_core::request::{Draft, Operation};
use usher_core::testing::yaml;
use usher_core::time_and_seed::TimeAndSeed;

use super::{AUTHORIZER, Activation, Environment, Evaluated, Flavor, Program, Type, Value};

const OBJECT: &str = "{apiVersion: v1, kind: Sample, one: 1, half: 0.5, text: héllo, none: null, list: [3, 1, 2], map: {a: 1}}";

/// The activation of a test.
pub struct Variables<'a> {
    pub values: Vec<Value<'a>>,
    pub confined_to: Option<&'a str>,
}

impl<'a> Activation<'a> for Variables<'a> {
    fn variable(&self, position: usize) -> Evaluated<'a> {
        Ok(self.values[position])
    }

    fn confined_to(&self) -> Option<&'a str> {
        self.confined_to
    }
}

/// Records each call, and answers by the words in it.
#[derive(Default)]
pub struct Server {
    arena: Arena,
    calls: RefCell<Vec<String>>,
}

impl Lookup for Server {
    fn get<'a>(&'a self, query: &LookupQuery<'_>) -> Result<Found<'a>, Halt> {
        let LookupQuery::Call(Call { destination, body }) = query else {
            panic!("{query:?} is no call")
        };
        let address = match destination {
            Destination::ApiServer(path) => (*path).to_owned(),
            Destination::Service { url, headers, ca_bundle } => {
                format!("{url} {headers:?} {ca_bundle}")
            }
        };
        let call = format!("{} {}", address.trim(), body.unwrap_or_default());
        self.calls.borrow_mut().push(call.trim().to_owned());
        let answer = match ["slow", "broken", "absent", "teapot", "numbers", "mice"]
            .into_iter()
            .find(|word| call.contains(word))
        {
            Some("slow") => return Err(Halt::Suspended),
            Some("broken") => return Ok(Err("connection refused")),
            Some("absent") => return Ok(Err("pods \"absent\" not found")),
            Some("teapot") => return Ok(Err("HTTP 418 I'm a teapot")),
            Some("numbers") => "[1, 2]",
            Some(_) => {
                r#"{"resources": [{"name": "mice/status", "kind": "Mouse"}, {"name": "mice", "kind": "Mouse"}]}"#
            }
            None => r#"{"status": {"allowed": true, "reason": "by a role"}}"#,
        };
        Ok(Ok(json::parse(&self.arena, answer).unwrap()))
    }
}

pub fn with_context<T>(body: impl FnOnce(&Context<'_>, &Server) -> T) -> T {
    let arena = Arena::new();
    let budget = Budget::offline();
    let server = Server::default();
    let time_and_seed = TimeAndSeed::now();
    let draft = Draft {
        operation: Operation::Create,
        resource: "samples",
        user_info: yaml(&arena, "{username: dev, groups: [team], uid: u1, extra: {scope: [a]}}"),
        object: yaml(&arena, OBJECT),
        old_object: Json::Null,
    };
    let request = draft.into_request(&arena).unwrap();
    body(&Context::new(&arena, &budget, &request, &server, &time_and_seed), &server)
}

/// The outcome, and the calls that were made for it.
fn run(flavor: Flavor, confined_to: Option<&str>, source: &str) -> (String, Vec<String>) {
    let variables = vec![
        ("object".into(), Some(Type::Dyn)),
        ("authorizer".into(), Some(Type::Opaque(AUTHORIZER.into()))),
    ];
    let program = match Program::compile(
        source,
        &Environment { flavor, variables, mutation: false, homogeneous: true },
    ) {
        Ok(program) => program,
        Err(error) => {
            let error = error.to_string();
            let first = error.lines().next().unwrap().splitn(3, ": ").last().unwrap();
            return (format!("refused: {first}"), Vec::new());
        }
    };
    with_context(|cx, server| {
        let values =
            vec![cx.object.into(), Value::tagged(cx.arena, AUTHORIZER, Value::JsonMap(&[]))];
        let activation = Variables { values, confined_to };
        let json = program.evaluate(cx, &activation).0.and_then(|value| {
            super::visit(cx, &activation, value).and_then(|()| value.to_json(cx.arena))
        });
        (json.map_or_else(|error| error.to_string(), |json| json.to_string()), server.calls.take())
    })
}

fn table_of(rows: &str, outcome: impl Fn(&str) -> String) {
    let wrong = rows.lines().map(str::trim).filter(|row| !row.is_empty()).filter_map(|row| {
        let (source, expected) = row.split_once(" => ").unwrap();
        Some(outcome(source))
            .filter(|found| found != expected)
            .map(|found| format!("{row}\n  gave {found}"))
    });
    let wrong: Vec<_> = wrong.collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

fn table(flavor: Flavor, rows: &str) {
    table_of(rows, |source| run(flavor, None, source).0);
}
