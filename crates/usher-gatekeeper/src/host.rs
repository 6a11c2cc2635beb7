//! Answers what the Rego of a template asks besides its input.

use std::cell::Cell;

use usher_core::budget::Halt;
use usher_core::json::Json;
use usher_core::lookup::Found;
use usher_core::program::Context;
use usher_expr::rego::{Host, InventorySelection};

use crate::inventory::Inventory;
use crate::provider::Providers;
use crate::rego::RegoCode;
use crate::service;

/// What all constraints may read besides the request.
pub struct Sources {
    pub inventory: Inventory,
    pub providers: Providers,
}

/// The host of one evaluation.
pub struct RegoHost<'h> {
    pub cx: Context<'h>,
    pub code: &'h RegoCode,
    pub sources: &'h Sources,
    /// Why usher could not give something. Rego would take it for undefined, so its result must not count.
    pub failure: Cell<Option<&'h str>>,
}

impl<'h> RegoHost<'h> {
    fn unless_failed<T>(&self, result: Result<T, &'h str>) -> Option<T> {
        result.inspect_err(|cause| self.failure.set(self.failure.get().or(Some(cause)))).ok()
    }

    fn answer(&self, found: Found<'h>) -> Option<Json<'h>> {
        self.unless_failed(found).filter(|it| !it.is_null())
    }
}

impl Host for RegoHost<'_> {
    fn inventory<'a>(&'a self, selection: InventorySelection<'_>) -> Result<Json<'a>, Halt> {
        let search =
            selection.search.and_then(|(index, keys)| Some((self.code.indexes.get(&index)?, keys)));
        let found = self.sources.inventory.select(&self.cx, selection.keys, search)?;
        Ok(self.unless_failed(found).unwrap_or(Json::Object(&[])))
    }

    fn http_send<'a>(&'a self, request: Json<'a>) -> Result<Option<Json<'a>>, Halt> {
        Ok(self.answer(service::http_send(&self.cx, request)?))
    }

    fn external_data<'a>(&'a self, request: Json<'a>) -> Result<Option<Json<'a>>, Halt> {
        Ok(self.answer(self.sources.providers.external_data(&self.cx, request)?))
    }
}
