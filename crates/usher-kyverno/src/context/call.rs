//! An `apiCall`: to a path of the API server, or to a service.

use usher_core::json::Json;
use usher_core::lookup::{Call, Destination, LookupQuery};
use usher_core::text::REDACTED;
use usher_expr::api_path;

use crate::fault::Result;
use crate::spec::{CallSpec, Service};
use crate::variables::Scope;

impl CallSpec {
    /// The call with its variables filled in, if the policy may make it.
    pub fn prepare<'a>(
        &'a self,
        scope: &Scope<'_, 'a>,
        confined_to: Option<&str>,
    ) -> Result<Call<'a>> {
        let arena = scope.cx().arena;
        let address = self.address.text(scope)?;
        let destination = match &self.service {
            None => {
                let checked = api_path::check(address, confined_to)
                    .inspect_err(|_| scope.subject.memo.lookup_failed.set(true));
                let path = &*arena.alloc_str(&checked?);
                // The check may have escaped a secret part.
                if scope.cx().redactor.is_derived(address) {
                    scope.cx().redactor.add_value(Json::String(path));
                }
                Destination::ApiServer(path)
            }
            Some(Service { headers, ca_bundle }) => {
                let headers =
                    headers.iter().map(|(key, value)| Ok((key.text(scope)?, value.text(scope)?)));
                let headers = arena.alloc_slice_copy(&headers.collect::<Result<Vec<_>>>()?);
                Destination::Service { url: address, headers, ca_bundle: ca_bundle.text(scope)? }
            }
        };
        let Some(data) = &self.data else { return Ok(Call { destination, body: None }) };
        let members = data.iter().map(|(key, value)| Ok((key.text(scope)?, value.render(scope)?)));
        let body = Json::object(arena, &members.collect::<Result<Vec<_>>>()?);
        scope.cx().budget.charge_for(body)?;
        Ok(Call { destination, body: Some(arena.alloc_str(&body.to_string())) })
    }

    /// The inner error is that of a call that was made, which a `default` may stand in for.
    pub fn send<'a>(&'a self, scope: &Scope<'_, 'a>) -> Result<Result<Json<'a>, String>> {
        let call = self.prepare(scope, scope.subject.confined_to)?;
        let method = if call.body.is_some() { "POST" } else { "GET" };
        let (Destination::ApiServer(address) | Destination::Service { url: address, .. }) =
            call.destination;
        let mut found = scope.cx().lookup.get(&LookupQuery::Call(call))?;
        // A server may quote any part of an address.
        if scope.cx().redactor.is_derived(address) {
            found = found.or(Err(REDACTED));
        }
        Ok(found.map_err(|cause| match call.destination {
            Destination::ApiServer(path) => {
                format!("failed to {method} resource with raw url: {path}: {cause}")
            }
            Destination::Service { .. } => format!("failed to execute HTTP request: {cause}"),
        }))
    }
}
