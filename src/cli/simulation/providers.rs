//! Lets a command on files ask providers. It waits for each answer in place.

use std::collections::HashMap;
use std::sync::Mutex;

use tokio::runtime::Runtime;
use usher_core::json::{Arena, Json};
use usher_core::lookup::{Found, ProviderQuery, not_asked};
use usher_engine::local_objects::LocalObjects;

use crate::cluster::Lookups;
use crate::cluster::memo::Key;
use crate::cluster::provider::{Answer, Pending};
use crate::fair::{Flow, lock};
use crate::providers::Outside;

/// The providers of one run. Each question is asked once, so a tag names one digest throughout.
pub struct BlockingProviders {
    runtime: Runtime,
    lookups: Lookups,
    answers: Mutex<HashMap<Key, Result<Answer, String>>>,
}

impl BlockingProviders {
    pub fn start(outside: Option<Outside>) -> anyhow::Result<Option<Self>> {
        let Some(outside) = outside else { return Ok(None) };
        let runtime = crate::cli::live::runtime()?;
        Ok(Some(Self { runtime, lookups: outside.into_lookups(None), answers: Mutex::default() }))
    }

    pub fn ask<'a>(
        &self,
        arena: &'a Arena,
        query: &ProviderQuery<'_>,
        documents: &LocalObjects,
    ) -> Found<'a> {
        if !self.lookups.providers.has(query.provider) {
            return Err(arena.alloc_str(&not_asked(query)));
        }
        let pending = Pending::new(query, documents);
        let fetch =
            || self.runtime.block_on(self.lookups.providers.fetch(&pending, Flow::new("", "")));
        match lock(&self.answers).entry(pending.key).or_insert_with(fetch) {
            Ok(answer) => Ok(Json::copy_into(answer.get(), arena)),
            Err(cause) => Err(arena.alloc_str(cause)),
        }
    }
}
