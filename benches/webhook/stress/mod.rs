//! The workloads `overload`, `large` and `greedy`: more than the server has room for, under the
//! chart's settings, beside a client with ordinary requests.

mod bystander;
mod flood;
mod table;

use std::time::{Duration, Instant};

use bytes::Bytes;
use serde_json::Value;

use self::bystander::Bystander;
use self::flood::{Flood, Tally};
use self::table::{Row, Table};
use crate::server::Running;
use crate::support::client::Protocol;
use crate::support::greedy::{self, ordinary_policy, padded, quadratic};
use crate::support::hnc::stream;
use crate::support::usher::Usher;

pub const NAMES: [&str; 3] = ["overload", "large", "greedy"];

const LENGTH: Duration = Duration::from_secs(10);
const LARGE: usize = 6 << 20;
const CLIENTS: usize = 200;
/// The time that the allocator gets to give memory back.
const SETTLING: Duration = Duration::from_secs(3);

pub async fn run(name: &str) {
    let table = match name {
        "overload" => overload().await,
        "large" => large().await,
        _ => greedy().await,
    };
    table.print_targets();
    // That a policy is greedy shows only once it has run for a while.
    if name != "greedy" {
        table.print_refusal_target();
    }
}

async fn overload() -> Table {
    let mut table = Table::start("overload: ten times what the server can answer, for 10 s");
    for items in [250, 600] {
        let policies = [quadratic("costly")];
        let body = greedy::review("costly", items).bytes();
        let server = start(&policies).await;
        let flood = Flood::new(&server, Protocol::Http1, "/validate", &body);
        let capacity = flood.closed(4, LENGTH / 3).await.answered_per_second();
        drop(server);
        let case = format!("{items}² tests, {capacity:.0}/s");
        let offer = async |flood: &Flood| flood.open(10.0 * capacity, LENGTH).await;
        table.add(measure(case, &policies, Protocol::Http1, "/validate", &body, offer).await);
    }
    table
}

async fn large() -> Table {
    let mut table = Table::start("large: 200 clients with reviews of 6 MiB, in waves for 5 s");
    let string = format!("\"{}\"", "x".repeat((1 << 20) - 3));
    let shapes = [("6 strings", &*string), ("1.6 million numbers", "100"), ("maps", r#"{"":0}"#)];
    for (shape, item) in shapes {
        let body = padded(item, LARGE);
        for protocol in [Protocol::Http1, Protocol::Http2] {
            let offer = async |flood: &Flood| flood.waves(CLIENTS, LENGTH / 2).await;
            let case = format!("{shape}, {protocol:?}");
            table.add(measure(case, &[], protocol, "/validate", &body, offer).await);
        }
    }
    table
}

async fn greedy() -> Table {
    let mut table =
        Table::start("greedy: 200 clients whose policy takes all that it can, in waves for 2.5 s");
    for case in greedy::all() {
        let body = greedy::review(case.name, 3000).bytes();
        let offer = async |flood: &Flood| flood.waves(CLIENTS, LENGTH / 4).await;
        let name = case.name.to_owned();
        table.add(measure(name, &case.policies, Protocol::Http1, case.path, &body, offer).await);
    }
    table
}

async fn start(policies: &[Value]) -> Running {
    let policies = stream(&[policies, &[ordinary_policy()]].concat());
    Running::usher(Usher::launch().policies(&policies).args(["--max-concurrency", "4"])).await
}

/// Each case has a server of its own, so that the peak is its own.
async fn measure(
    case: String,
    policies: &[Value],
    protocol: Protocol,
    path: &str,
    body: &Bytes,
    offer: impl AsyncFnOnce(&Flood) -> Tally,
) -> Row {
    let server = start(policies).await;
    let flood = Flood::new(&server, protocol, path, body);
    let alone = flood.until_answered().await;

    let bystander = Bystander::start(&server.endpoint);
    let tally = offer(&flood).await;
    flood.until_answered().await;
    let recovery = tally.stopped.elapsed();
    let ordinary = bystander.stop();

    drop(flood);
    let (bystander, calm) = (Bystander::start(&server.endpoint), Instant::now());
    tokio::time::sleep_until((calm + SETTLING).into()).await;
    bystander.stop();
    let (peak_bytes, later_bytes) = (server.peak_bytes(), server.resident_bytes());
    Row { case, alone, tally, ordinary, recovery, peak_bytes, later_bytes }
}
