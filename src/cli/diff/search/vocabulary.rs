//! The names of fields and the constants in policies, in the order in which they stand. It reads all dialects as
//! text, so it may find too much, which costs the search only time.

use foldhash::{HashMap, HashSet};
use serde_json::{Value, json};
use usher_core::json::Json;

use super::constants::{neighbours, readings};

/// Below these keys of a policy, keys are the names of an object's fields.
const PATTERNS: [&str; 6] =
    ["annotations", "anyPattern", "matchLabels", "parameters", "patchStrategicMerge", "pattern"];
/// What a key or a word of a policy makes it read of an object.
const IMPLIED: [(&[&str], &str); 6] = [
    (&["namespaces", "excludedNamespaces", "namespaceSelector"], "namespace"),
    (&["names", "resourceNames"], "name"),
    (&["selector", "objectSelector", "labelSelector"], "labels"),
    (&["images", "verifyImages", "imageReferences", "matchImageReferences"], "containers image"),
    (
        &[
            "subjects",
            "username",
            "groups",
            "roles",
            "clusterRoles",
            "serviceAccountName",
            "serviceAccountNamespace",
        ],
        "userInfo",
    ),
    (
        &["podSecurity"],
        "containers initContainers ephemeralContainers securityContext privileged allowPrivilegeEscalation runAsNonRoot \
         runAsUser capabilities add 'NET_BIND_SERVICE' 'CHOWN' 'SYS_ADMIN' drop 'ALL' seccompProfile type appArmorProfile \
         seLinuxOptions user role procMount sysctls name 'kernel.shm_rmid_forced' \
         'net.ipv4.ip_local_reserved_ports' 'net.ipv4.tcp_keepalive_time' 'net.ipv4.tcp_rmem' hostNetwork hostPID hostIPC ports hostPort \
         volumes hostPath nfs windowsOptions hostProcess",
    ),
];
/// How many tokens before and after a word count as near it.
const BEFORE: usize = 3;
const AFTER: usize = 9;
const MAX_CONSTANT_BYTES: usize = 200;

struct Token {
    text: String,
    /// Empty for a word of an expression.
    values: Vec<Value>,
}

/// One step into an object.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Key {
    Field(String),
    /// Any item of a list.
    Item,
    /// Any entry of a map.
    Entry,
}

/// What some policies speak of.
#[derive(Default)]
pub struct Vocabulary {
    tokens: Vec<Token>,
    positions: HashMap<String, Vec<usize>>,
    /// The paths into an object that the policies spell out, for kinds without a schema.
    pub paths: Vec<Vec<Key>>,
    pub selects_namespaces: bool,
    /// What the variables seen so far stand for.
    variables: HashMap<String, Vec<Key>>,
}

fn is_word_part(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

impl Vocabulary {
    pub fn add(&mut self, document: Json<'_>) {
        for key in ["spec", "data"] {
            self.add_value("", document.at(key), None);
        }
    }

    pub fn has(&self, word: &str) -> bool {
        let names = |word: &str| self.positions.contains_key(word);
        // What a policy leaves out of these is where it differs from another.
        let lists = ["containers", "initContainers", "ephemeralContainers"];
        names(word)
            || lists.contains(&word) && lists.into_iter().any(names)
            || ["hostPath", "emptyDir", "nfs"].contains(&word) && names("volumes")
    }

    pub fn constants(&self) -> Vec<Value> {
        distinct(self.tokens.iter().flat_map(|it| it.values.iter().cloned()))
    }

    fn around(&self, word: &str, before: usize, after: usize) -> impl Iterator<Item = &Token> {
        let positions = self.positions.get(word).into_iter().flatten();
        positions.flat_map(move |it| {
            self.tokens.iter().take(it + 1 + after).skip(it.saturating_sub(before))
        })
    }

    /// The constants that stand near `word`, the nearest several times.
    pub fn values_near(&self, word: &str) -> Vec<Value> {
        let tokens = self.around(word, BEFORE, AFTER).chain(self.around(word, 0, 2));
        tokens.flat_map(|it| it.values.iter().cloned()).take(2000).collect()
    }

    /// The words and texts that may be keys of the map `word`.
    pub fn keys_near(&self, word: &str) -> Vec<Value> {
        let words = self.around(word, 0, 2).filter(|it| it.text != word).map(|it| json!(it.text));
        words.chain(self.values_near(word)).filter(Value::is_string).collect()
    }

    fn push(&mut self, text: &str, values: Vec<Value>) {
        self.positions.entry(text.to_owned()).or_default().push(self.tokens.len());
        self.tokens.push(Token { text: text.to_owned(), values });
    }

    fn add_constant(&mut self, text: &str) {
        if text.len() <= MAX_CONSTANT_BYTES && !text.contains(['\n', '{']) {
            let values = readings(text);
            // So that the value of a key with a wildcard is found by the key that was made of it.
            for made in values.iter().filter_map(Value::as_str).filter(|it| *it != text) {
                self.positions.entry(made.to_owned()).or_default().push(self.tokens.len());
            }
            self.push(text, values);
        }
    }

    fn imply(&mut self, word: &str) {
        for (_, implied) in IMPLIED.iter().filter(|(words, _)| words.contains(&word)) {
            for word in implied.split_whitespace() {
                match word.strip_prefix('\'') {
                    Some(text) => self.add_constant(text.trim_end_matches('\'')),
                    None => self.push(word, Vec::new()),
                }
            }
        }
    }

    /// `path` is present within a pattern.
    fn add_value(&mut self, key: &str, value: Json<'_>, path: Option<Vec<Key>>) {
        let below = |step| path.clone().map(|it| [it, vec![step]].concat());
        match value {
            _ if path.is_none()
                && ["message", "messageExpression", "description", "operations"].contains(&key) => {
            }
            Json::Object(members) => {
                if value.at("kind").text() == "ServiceAccount" {
                    let [namespace, name] = ["namespace", "name"].map(|key| value.at(key).text());
                    self.add_constant(&format!("system:serviceaccount:{namespace}:{name}"));
                }
                for (key, member) in members {
                    let bare = key
                        .strip_suffix(')')
                        .and_then(|it| it.split_once('('))
                        .map_or(*key, |(_, it)| it);
                    self.imply(bare);
                    self.selects_namespaces |= bare == "namespaceSelector";
                    let start = || PATTERNS.contains(key).then(Vec::new);
                    match below(Key::Field(bare.to_owned())) {
                        Some(_) => self.add_constant(bare),
                        None if ["annotations", "roles", "clusterRoles"].contains(key) => {
                            self.push(key, Vec::new())
                        }
                        None => {}
                    }
                    let found = self.paths.len();
                    self.add_value(key, *member, below(Key::Field(bare.to_owned())).or_else(start));
                    self.name_path(key, value, found);
                }
            }
            Json::Array(items) => {
                let path = if key == "anyPattern" { path.clone() } else { below(Key::Item) };
                items.iter().for_each(|item| self.add_value("", *item, path.clone()));
            }
            Json::String(text) => {
                let is_code = text.contains(['\n', '{', '(', '\''])
                    || ["expression", "location", "list", "jmesPath"].contains(&key);
                if is_code || key == "path" {
                    self.add_code(text);
                }
                if !is_code || !text.contains(' ') {
                    self.add_constant(text);
                }
                self.paths.extend(path);
            }
            Json::Int(_) | Json::Float(_) => {
                self.push("", neighbours(&value.to_string()));
                self.paths.extend(path);
            }
            Json::Bool(_) | Json::Null => self.paths.extend(path),
        }
    }

    /// The list of a `foreach` and the expression of a variable give a name to the first path in them.
    fn name_path(&mut self, key: &str, parent: Json<'_>, position: usize) {
        let Some(path) = self.paths.get(position).cloned() else { return };
        match (key, parent.at("name").as_str()) {
            ("list", _) => {
                self.variables.insert("element".to_owned(), [path, vec![Key::Item]].concat())
            }
            ("expression", Some(name)) => self.variables.insert(name.to_owned(), path),
            _ => None,
        };
    }

    fn add_code(&mut self, code: &str) {
        let mut rest = code;
        let mut path = None::<Vec<Key>>;
        // The path that the next word is to stand for an item of, and the word before `:=`.
        let (mut iterated, mut assigned, mut last_word) = (None::<Vec<Key>>, None::<&str>, "");
        while let Some(first) = rest.chars().next() {
            let (head, tail) = rest.split_at(first.len_utf8());
            let mut ends_path = false;
            if let Some((text, after)) = tail
                .split_once(first)
                .filter(|(text, _)| "'\"`".contains(first) && !text.contains('\n'))
            {
                let text = text.trim_matches(['"', '\'']).replace("\\\\", "\\");
                if text.contains("{{") || text.contains("Object{") {
                    self.add_code(&text);
                }
                self.add_constant(&text);
                rest = after;
            } else if is_word_part(first) {
                let (word, after) =
                    rest.split_at(rest.find(|c| !is_word_part(c)).unwrap_or(rest.len()));
                self.imply(word);
                self.push(word, neighbours(word));
                let is_call = after.starts_with('(');
                if let Some(list) = iterated.take() {
                    self.variables.insert(word.to_owned(), list);
                } else if is_call
                    && ["all", "exists", "exists_one", "filter", "map"].contains(&word)
                {
                    iterated = path.clone().map(|it| [it, vec![Key::Item]].concat());
                } else if let Some(path) = &mut path {
                    path.extend((!is_call).then(|| {
                        if word == "_" { Key::Item } else { Key::Field(word.to_owned()) }
                    }));
                } else if ["object", "oldObject"].contains(&word) {
                    path = Some(Vec::new());
                } else {
                    path = self.variables.get(word).cloned();
                }
                (rest, last_word) = (after, word);
            } else {
                if rest.starts_with(":=") {
                    assigned = Some(last_word);
                }
                path.iter_mut()
                    .filter(|_| rest.starts_with("[]"))
                    .for_each(|it| it.push(Key::Item));
                ends_path = !".?[]".contains(head);
                rest = tail;
            }
            if let Some(path) = path.take_if(|_| ends_path || rest.is_empty()) {
                self.variables.extend(assigned.take().map(|name| (name.to_owned(), path.clone())));
                self.paths.push(path);
            }
        }
    }
}

pub fn distinct<T: Clone + Eq + std::hash::Hash>(all: impl Iterator<Item = T>) -> Vec<T> {
    let mut seen = HashSet::default();
    all.filter(|it| seen.insert(it.clone())).collect()
}
