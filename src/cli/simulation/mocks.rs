//! The user, the answers to calls and the global entries that a run makes up, and the lookup that
//! asks them before the documents.

use std::cell::Cell;
use std::path::Path;

use percent_encoding::percent_decode_str;
use usher_core::budget::{Budget, Halt};
use usher_core::json::{Arena, Json};
use usher_core::lookup::{Call, Destination, Found, Lookup, LookupQuery, Shared, status_failure};
use usher_core::spec::Field;
use usher_core::time_and_seed::TimeAndSeed;
use usher_engine::local_objects::{LocalObjects, Offline};
use usher_expr::jmespath::{self, Env, Expression};
use usher_kyverno::test_values::TestValues;

use super::Setup;
use super::input::{read_manifests, with_keys};

/// The user whom the requests of a run come from.
pub struct User<'a> {
    /// `userInfo` of a request. Empty where there is no user.
    pub info: Json<'a>,
    /// Where they are given, the bindings are not asked.
    roles: Option<Json<'a>>,
}

impl Default for User<'_> {
    fn default() -> Self {
        Self { info: Json::Object(&[]), roles: None }
    }
}

impl<'a> User<'a> {
    pub fn read(arena: &'a Arena, field: &Field<'a>) -> Self {
        const KEYS: [&str; 8] = [
            "apiVersion",
            "kind",
            "metadata",
            "userInfo",
            "roles",
            "clusterRoles",
            "dryRun",
            "synchronize",
        ];
        let root = with_keys(arena, field, &KEYS);
        let info = with_keys(arena, &root.get("userInfo"), &["username", "uid", "groups", "extra"]);
        info.get("username").string();
        info.get("groups").strings();
        let lists = ["roles", "clusterRoles"].map(|key| (key, root.get(key).json));
        let has_roles = lists.iter().any(|(key, _)| !root.get(key).strings().is_empty());
        // Someone with roles alone is still someone.
        let nameless = if has_roles { &[("uid", Json::String(""))][..] } else { &[] };
        Self {
            info: if info.json.members().is_empty() { Json::Object(nameless) } else { info.json },
            roles: has_roles.then(|| Json::object(arena, &lists)),
        }
    }
}

/// The answers to calls, and the global context entries, that a suite makes up.
#[derive(Default)]
pub struct Mocks<'a> {
    responses: Vec<Response<'a>>,
    globals: Vec<(&'a str, Json<'a>)>,
}

struct Response<'a> {
    address: String,
    /// Absent for either method.
    posts: Option<bool>,
    answer: Found<'a>,
}

/// Spellings of one path or URL compare equal in this form.
fn plain(address: &str) -> String {
    let decoded = percent_decode_str(address.trim()).decode_utf8_lossy();
    decoded.trim_end_matches('/').replacen("/?", "?", 1)
}

impl<'a> Mocks<'a> {
    /// From `apiCallResponses` and `globalContextEntries` of a suite, which lies in `folder`.
    pub fn read(arena: &'a Arena, suite: &Field<'a>, folder: &Path) -> Self {
        let mut mocks = Self::default();
        for item in suite.get("apiCallResponses").items() {
            let response = Response::read(arena, &item);
            let repeats = |known: &Response<'_>| {
                (&known.address, known.posts) == (&response.address, response.posts)
            };
            if mocks.responses.iter().any(repeats) {
                item.fail("an earlier entry has the same address and method");
            }
            mocks.responses.push(response);
        }
        for item in suite.get("globalContextEntries").items() {
            let (name, value) = read_global(arena, &item, folder);
            if mocks.globals.iter().any(|(known, _)| *known == name) {
                item.get("name").fail("an earlier entry has the same name");
            }
            mocks.globals.push((name, value));
        }
        mocks
    }

    /// Adds the global context entries, which a policy gets without a lookup.
    pub fn add_to(&self, values: &mut TestValues) {
        self.globals.iter().for_each(|(name, value)| values.set_global_entry(name, *value));
        values.mocks_services = !self.responses.is_empty();
    }

    fn answer(&self, call: &Call<'_>) -> Option<Found<'a>> {
        let (Destination::ApiServer(address) | Destination::Service { url: address, .. }) =
            call.destination;
        let address = plain(address);
        let fitting = self.responses.iter().filter(|response| {
            response.address == address
                && response.posts.is_none_or(|posts| posts == call.body.is_some())
        });
        Some(fitting.max_by_key(|response| response.posts.is_some())?.answer)
    }
}

impl<'a> Response<'a> {
    fn read(arena: &'a Arena, field: &Field<'a>) -> Self {
        let field = with_keys(arena, field, &["url", "urlPath", "method", "response"]);
        let url = field.get("url").string();
        let path = field.get("urlPath").string();
        if url.is_some() == path.is_some() {
            field.fail("exactly one of url and urlPath is required");
        }
        let method = field.get("method");
        let word = arena.alloc_str(&method.string().unwrap_or_default().to_ascii_uppercase());
        let methods = [("GET", Some(false)), ("POST", Some(true)), ("", None)];
        let response = with_keys(arena, &field.get("response"), &["statusCode", "body"]);
        Self {
            address: plain(url.or(path).unwrap_or_default()),
            posts: method.holding(Json::String(word)).one_of(&methods).flatten(),
            answer: match response.get("statusCode").integer() {
                None | Some(0 | 200..300) => Ok(response.get("body").json),
                Some(code) => Err(arena.alloc_str(&status_failure(code))),
            },
        }
    }
}

/// With projections, the value is a map of their results.
fn read_global<'a>(arena: &'a Arena, field: &Field<'a>, folder: &Path) -> (&'a str, Json<'a>) {
    const KEYS: [&str; 6] =
        ["name", "data", "resources", "resourceFiles", "fieldPath", "projections"];
    let field = with_keys(arena, field, &KEYS);
    let sources = ["data", "resources", "resourceFiles"].map(|key| field.get(key));
    let value = match (&sources, sources.each_ref().map(Field::is_set)) {
        ([inline, _, _], [true, false, false]) | ([_, inline, _], [false, true, false]) => {
            inline.json
        }
        ([_, _, files], [false, false, true]) => {
            let paths: Vec<_> = files.strings().iter().map(|file| folder.join(file)).collect();
            let read =
                read_manifests(arena, &paths).inspect_err(|error| files.fail(error.to_string()));
            let documents = read.unwrap_or_default();
            Json::Array(arena.alloc_slice_fill_iter(documents.iter().map(|document| document.json)))
        }
        _ => {
            field.fail("exactly one of data, resources and resourceFiles is required");
            Json::Null
        }
    };
    let path = field.get("fieldPath");
    let root = if path.json.text().is_empty() { value } else { search(arena, &path, value) };
    let project = |all: Json<'a>, item: &Field<'a>| {
        let item = with_keys(arena, item, &["name", "path"]);
        all.with(arena, item.get("name").required_string(), search(arena, &item.get("path"), root))
    };
    let projected = field.get("projections").items().iter().fold(Json::Null, project);
    (field.get("name").required_string(), if projected.is_null() { root } else { projected })
}

/// Applies the JMESPath that stands at `path`.
fn search<'a>(arena: &'a Arena, path: &Field<'_>, data: Json<'_>) -> Json<'a> {
    let budget = &Budget::offline();
    let time_and_seed = TimeAndSeed::now();
    let draws = &Cell::new(0);
    let now = time_and_seed.now;
    let seed = &time_and_seed.seed;
    let env = Env {
        arena,
        budget,
        now,
        seed,
        draws,
        redactor: &Default::default(),
        default_registry: "docker.io",
        registry_mutation: true,
    };
    let found = Expression::compile(path.required_string())
        .map_err(jmespath::Error::invalid_value)
        .and_then(|expression| Ok(expression.search(&env, data)?.copy_into(arena)));
    found.inspect_err(|error| path.fail(error.to_string())).unwrap_or_default()
}

/// All that one write can look up.
pub struct SimulatedLookup<'w> {
    pub arena: &'w Arena,
    pub local_objects: &'w LocalObjects,
    pub documents: Offline<'w>,
    pub setup: &'w Setup<'w>,
}

impl Lookup for SimulatedLookup<'_> {
    fn get<'a>(&'a self, query: &LookupQuery<'_>) -> Result<Found<'a>, Halt> {
        let mocked = match query {
            LookupQuery::Roles { .. } => self.setup.user.roles.map(Ok),
            LookupQuery::Call(call)
            | LookupQuery::Shared { source: Shared::Call { call, .. }, .. } => {
                self.setup.mocks.answer(call)
            }
            LookupQuery::Provider(query) => {
                let providers = self.setup.providers.as_ref();
                providers.map(|providers| providers.ask(self.arena, query, self.local_objects))
            }
            _ => None,
        };
        mocked.map_or_else(|| self.documents.get(query), Ok)
    }
}
