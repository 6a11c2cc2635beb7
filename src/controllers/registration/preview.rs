//! The key in the path of the webhook for previews, by which replicas know the API server's calls.
//!
//! The stored registration is its only home. Each replica takes it from there, and a leader that
//! has never seen one makes one.

use std::sync::Arc;

use serde_json::Value;

use crate::cluster::text_at;
use crate::replica_state::{PREVIEW_PATH, ReplicaState, is_preview_key};

pub fn adopt_key(replica_state: &ReplicaState, stored: &[Value]) {
    let addresses = stored.iter().flat_map(|webhook| {
        ["/clientConfig/service/path", "/clientConfig/url"].map(|place| text_at(webhook, place))
    });
    let mut keys = addresses.filter_map(|address| Some(address.rsplit_once(PREVIEW_PATH)?.1));
    let key = match keys.find(|key| is_preview_key(key)) {
        Some(key) => Some(key.to_owned()),
        None if replica_state.preview_key.load().is_none() => new_key(),
        None => return,
    };
    replica_state.preview_key.store(key.map(Arc::new));
}

fn new_key() -> Option<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).ok()?;
    Some(format!("{:032x}", u128::from_be_bytes(bytes)))
}
