//! What admission makes of a request, and how to ask a pair of webhooks for it.

use std::cell::RefCell;
use std::fmt;

use serde_json::Value;

use crate::suite::review;
use crate::support::client::{Connection, Endpoint, Protocol};
use crate::support::review::{Answer, Review};
use crate::support::wait;

/// The answer to one request.
#[derive(Clone, Debug)]
pub enum Outcome {
    /// With the object as it would be stored, and the warnings.
    Allowed(Value, String),
    /// With the message.
    Denied(String),
    /// The webhook gave no answer that the API server could use, for this reason.
    Failed(String),
}

impl Outcome {
    /// Messages do not count. The API server denies a request whose webhook fails.
    pub fn agrees_with(&self, other: &Self) -> bool {
        match (self.object(), other.object()) {
            (Some(own), Some(other)) => differing_paths(own, other).is_empty(),
            (own, other) => own.is_none() && other.is_none(),
        }
    }

    pub fn object(&self) -> Option<&Value> {
        if let Self::Allowed(object, _) = self { Some(object) } else { None }
    }

    /// Why the request is denied, or else the warnings.
    pub fn message(&self) -> &str {
        match self {
            Self::Allowed(_, message) | Self::Denied(message) | Self::Failed(message) => message,
        }
    }

    pub fn effect(&self, sent: &Value) -> Effect {
        match self.object() {
            None => Effect::Denied,
            Some(object) if differing_paths(object, sent).is_empty() => Effect::Allowed,
            Some(_) => Effect::Patched,
        }
    }
}

/// An outcome in one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Allowed,
    Patched,
    Denied,
}

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// The JSON pointers at which two values differ. Lists of different lengths differ as a whole.
pub fn differing_paths(a: &Value, b: &Value) -> Vec<String> {
    let below = |step: &str, a: Option<&Value>, b: Option<&Value>| {
        let paths = a.zip(b).map_or_else(|| vec![String::new()], |(a, b)| differing_paths(a, b));
        let step = step.replace('~', "~0").replace('/', "~1");
        Vec::from_iter(paths.into_iter().map(|path| format!("/{step}{path}")))
    };
    match (a, b) {
        _ if a == b => Vec::new(),
        (Value::Number(a), Value::Number(b)) if a.as_f64() == b.as_f64() => Vec::new(),
        (Value::Object(a), Value::Object(b)) => {
            let keys = a.keys().chain(b.keys().filter(|key| !a.contains_key(*key)));
            keys.flat_map(|key| below(key, a.get(key), b.get(key))).collect()
        }
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
            (0..a.len()).flat_map(|at| below(&at.to_string(), a.get(at), b.get(at))).collect()
        }
        _ => vec![String::new()],
    }
}

/// A client of one webhook server. It keeps its connections, as a handshake costs more than a review.
pub struct Webhook {
    endpoint: Endpoint,
    idle: RefCell<Vec<Connection>>,
}

impl Webhook {
    pub fn new(endpoint: &Endpoint) -> Self {
        Self { endpoint: endpoint.clone(), idle: RefCell::default() }
    }

    pub fn disconnect(&self) {
        self.idle.take();
    }

    pub async fn call(&self, path: &str, review: &Review) -> Result<Answer, String> {
        let idle = self.idle.borrow_mut().pop();
        let mut connection = match idle {
            Some(connection) => connection,
            None => {
                let connected = self.endpoint.connect(Protocol::Http1).await;
                connected.map_err(|error| format!("cannot connect: {error}"))?
            }
        };
        let reply = wait::within("an answer", connection.post(path, review.bytes())).await;
        let reply = reply.map_err(|error| format!("the call failed: {error}"))?;
        if reply.status != 200 {
            return Err(format!("HTTP {}: {}", reply.status, reply.text()));
        }
        self.idle.borrow_mut().push(connection);
        Ok(Answer(reply.json()["response"].take()))
    }

    /// Sends a request to each of `paths`, with the object that the one before has left.
    pub async fn admit(&self, paths: &[String], request: &Value) -> Outcome {
        let mut object = request["object"].clone();
        let mut warnings = Vec::new();
        for path in paths {
            let answer = match self.call(path, &review(request, &object)).await {
                Ok(answer) => answer,
                Err(cause) => return Outcome::Failed(cause),
            };
            if !answer.allowed() {
                return Outcome::Denied(answer.message().to_owned());
            }
            warnings.extend(answer.warnings().into_iter().map(str::to_owned));
            let Some(patch) = answer.patch() else { continue };
            let applied = serde_json::from_value::<json_patch::Patch>(patch)
                .map_err(|error| error.to_string())
                .and_then(|it| json_patch::patch(&mut object, &it).map_err(|it| it.to_string()));
            if let Err(cause) = applied {
                return Outcome::Failed(format!("the patch does not apply: {cause}"));
            }
            if !object["metadata"]["name"].is_string() {
                return Outcome::Denied("the API server rejects an object without a name".into());
            }
        }
        Outcome::Allowed(object, warnings.join("; "))
    }
}
