//! Lists a resource page by page, and keeps only a row of each object.

use usher_core::json::{Arena, Json, OwnedJson};
use usher_core::table::Columns;

use super::call::{CallError, LookupClient, Outgoing};
use super::quota::{Quota, Reservation};
use super::refresh::size;
use crate::cluster::pages::Cursor;

/// Large, since pages come one after another and all must fit into the time of one request.
const PAGE_OBJECTS: usize = 4096;
/// An aggregated server may know only the second.
const METADATA: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

struct Page {
    rows: OwnedJson,
    bytes: usize,
    /// Empty on the last page.
    next: String,
}

/// The rows of each page. Their bytes are taken from `kept`, and those of a page that is being read
/// from `quota`. The caller bounds the time.
pub async fn list(
    caller: &LookupClient,
    call: &Outgoing,
    columns: &Columns,
    quota: &Quota,
    kept: &Reservation,
    deadline: tokio::time::Instant,
) -> Result<Vec<OwnedJson>, String> {
    let mut pages = Vec::new();
    let mut cursor = Cursor::new(PAGE_OBJECTS);
    while let Some(query) = cursor.query() {
        let mut call = call.with_query(&format!("&{query}"));
        if columns.are_metadata() {
            call.accept = METADATA;
        }
        let columns = columns.clone();
        let page = match caller
            .send(&call, &quota.reserve(kept.flow()), deadline, move |list| read(list, &columns))
            .await
        {
            // Annotations can make even metadata large.
            Err(CallError::TooLarge) if cursor.shrink() => continue,
            answer => answer?.ok_or("the answer is no list")?,
        };
        kept.take(page.bytes)?;
        pages.push(page.rows);
        cursor.advance(&page.next);
    }
    Ok(pages)
}

fn read(list: Json<'_>, columns: &Columns) -> Option<Page> {
    let arena = Arena::new();
    // Kubernetes 1.30 leaves `items` out of some empty lists.
    let items =
        list.get("items").or(list.at("kind").text().ends_with("List").then_some(Json::Null))?;
    let rows = columns.rows(&arena, items.items());
    let next = Cursor::token_in(list).to_owned();
    Some(Page { rows: OwnedJson::new(rows), bytes: size(rows), next })
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::time::Duration;

    use hyper::header::ACCEPT;
    use hyper::{Request, Response};
    use kube::client::Body;
    use tokio::time::Instant;
    use usher_core::lookup::{Lookup, LookupQuery};
    use usher_core::table::{Selection, Table};
    use usher_engine::local_objects::LocalObjects;

    use super::*;
    use crate::cluster::{Cluster, Lookups, RequestLookups};

    const OBJECTS: usize = 100_000;

    /// Lists the metadata of its Secrets. It refuses watches, and the last page of ConfigMaps.
    fn answer(request: &Request<Body>) -> (u16, String) {
        let number = |key| {
            let mut pairs = request.uri().query()?.split('&');
            pairs.find_map(|pair| pair.strip_prefix(key)?.parse::<usize>().ok())
        };
        let first = number("continue=").unwrap_or(0);
        let end = OBJECTS.min(first + number("limit=").unwrap_or(OBJECTS));
        let is_metadata = request.headers().get(ACCEPT).is_some_and(|accept| accept == METADATA);
        if !is_metadata || end == OBJECTS && request.uri().path().ends_with("configmaps") {
            return (403, r#"{"message": "refused"}"#.to_owned());
        }
        let item =
            |n| format!(r#"{{"metadata": {{"namespace": "a", "name": "s{n}", "uid": "u"}}}}"#);
        let items = (first..end).map(item).collect::<Vec<_>>().join(",");
        let next = if end < OBJECTS { end.to_string() } else { String::new() };
        (200, format!(r#"{{"metadata": {{"continue": "{next}"}}, "items": [{items}]}}"#))
    }

    #[tokio::test]
    async fn a_long_list_is_whole_or_an_error() {
        let server = tower::service_fn(async |request: Request<Body>| {
            let (status, body) = answer(&request);
            let response = Response::builder().status(status).body(Body::from(body.into_bytes()));
            Ok::<_, Infallible>(response.unwrap())
        });
        let cluster = Cluster { client: kube::Client::new(server, "default") };
        let lookups = Lookups::of_cluster(&cluster);
        let local_objects = LocalObjects::default();
        let columns = &Columns::new([["metadata", "uid"]]);
        let table = |resource| Table { group: "", version: "v1", resource, kind: "Any", columns };
        let needs = [
            LookupQuery::Listed(table("secrets"), Selection::default()),
            LookupQuery::Listed(table("configmaps"), Selection::default()),
            LookupQuery::WatchedRow { table: table("secrets"), namespace: "a", name: "s99999" },
        ];
        let arena = Arena::new();
        let mut request_lookups = RequestLookups::default();
        for lookup_query in &needs {
            assert!(
                request_lookups.lookup(&lookups, &local_objects, &arena).get(lookup_query).is_err()
            );
        }
        assert!(
            request_lookups
                .fetch(
                    &lookups,
                    crate::fair::Flow::new("", ""),
                    Instant::now() + Duration::from_secs(600)
                )
                .await
        );

        let lookup = request_lookups.lookup(&lookups, &local_objects, &arena);
        let [whole, cut, row] = needs.map(|lookup_query| lookup.get(&lookup_query).unwrap());
        assert_eq!(whole.unwrap().items().len(), OBJECTS);
        assert_eq!(cut, Err("refused"));
        assert_eq!(row.unwrap().to_string(), r#"["a","s99999","u"]"#);
    }
}
