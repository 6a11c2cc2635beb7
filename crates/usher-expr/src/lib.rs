//! The expression languages and value syntaxes that usher's dialects share.

pub mod api_path;
pub mod cel;
pub mod cel_policy;
pub mod duration;
pub mod encoding;
pub mod golang;
pub mod image;
pub mod jmespath;
pub mod json_patch;
pub mod merge_keys;
pub mod names;
pub mod pod_controller;
pub mod pod_security;
pub mod promql;
pub mod quantity;
pub mod reads;
pub mod regex;
pub mod rego;
pub mod schema;
pub mod selector;
pub mod semver;
pub mod time;
pub mod url;
pub mod wildcard;
pub mod x509;
