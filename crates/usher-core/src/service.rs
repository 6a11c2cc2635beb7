//! The question to the provider that calls services, for a policy that reads more of an answer than its JSON.
//!
//! The answer has `status` and `headers`, and then `body` if that is JSON and else `text`. If the service
//! gives none in time, the answer has only `error`. A call that is not allowed fails as a lookup.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The name of the provider, which is also the flag without which a command asks it nothing.
pub const PROVIDER: &str = "allow-service";

/// One HTTP request.
#[derive(Serialize, Deserialize)]
pub struct ServiceRequest {
    /// Such as `GET`.
    pub method: String,
    /// It must be on the allow-list.
    pub url: String,
    /// Names and values.
    pub headers: Vec<(String, String)>,
    /// Empty for none.
    pub body: String,
    /// The CAs to trust, in PEM. Empty for those of the system.
    pub ca_bundle: String,
    /// For the whole exchange.
    pub timeout: Duration,
}
