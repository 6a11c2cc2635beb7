//! The load generator: each connection sends its next request once it has the last answer.

use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::future::try_join_all;

use crate::inputs::Request;
use crate::server::Running;
use crate::support::client::Protocol;
use crate::support::review::Answer;
use crate::workloads::Verdicts;

const CONNECTIONS: usize = 16;
/// As the API server sends it.
const QUERY: &str = "?timeout=10s";

/// A request, and the answer that was found to be right.
#[derive(Clone)]
pub struct Call {
    body: Bytes,
    answer: Option<Bytes>,
}

impl Call {
    /// For a server whose answers to one request differ in order.
    pub fn accept_any_answer(&mut self) {
        self.answer = None;
    }
}

pub struct Round {
    pub requests_per_second: f64,
    pub p50: Duration,
    pub p99: Duration,
    pub cpu_per_request: Duration,
}

/// Sends each request once and checks its verdict. Under load, comparing bytes is then enough.
pub async fn verify(
    server: &Running,
    path: &str,
    requests: &[Request],
    verdicts: Verdicts,
) -> Vec<Call> {
    let mut connection = server.endpoint.connect(Protocol::Http1).await.unwrap();
    let mut calls = Vec::new();
    for Request { review, violating } in requests {
        let body = review.bytes();
        let reply = connection.post(&format!("{path}{QUERY}"), body.clone()).await.unwrap();
        let allowed = || Answer::read(review, &reply).allowed();
        let right = match verdicts {
            Verdicts::None => reply.status == 200,
            Verdicts::PatchesAll => {
                Answer::read(review, &reply).patched(review.object()) != *review.object()
            }
            Verdicts::AllowsAll => allowed(),
            Verdicts::DeniesViolations => allowed() != *violating,
        };
        assert!(right, "wrong answer {reply:?} to {}", review.0);
        calls.push(Call { body, answer: Some(Bytes::copy_from_slice(&reply.body)) });
    }
    calls
}

/// Keeps the server busy for `length`. Handshakes come before the clock starts.
pub async fn round(server: &Running, path: &str, calls: &[Call], length: Duration) -> Round {
    let connections = (0..CONNECTIONS).map(|_| server.endpoint.connect(Protocol::Http1));
    let connections = try_join_all(connections).await.unwrap();
    let shares = (0..CONNECTIONS).map(|index| {
        let mut calls = calls.to_vec();
        let offset = index * calls.len() / CONNECTIONS;
        calls.rotate_left(offset);
        calls
    });
    let clients: Vec<_> = connections.into_iter().zip(shares).collect();

    let (cpu_before, start) = (server.cpu_time(), Instant::now());
    let tasks = clients.into_iter().map(|(mut connection, calls)| {
        let path = format!("{path}{QUERY}");
        tokio::spawn(async move {
            let mut latencies = Vec::new();
            for call in calls.iter().cycle() {
                let sent = Instant::now();
                if sent - start >= length {
                    break;
                }
                let reply = connection.post(&path, call.body.clone()).await.unwrap();
                latencies.push(sent.elapsed());
                let same = call.answer.as_ref().is_none_or(|answer| *answer == reply.body);
                assert!(reply.status == 200 && same, "the answer changed under load");
            }
            latencies
        })
    });
    let latencies = try_join_all(tasks).await.unwrap();
    let (elapsed, cpu) = (start.elapsed(), server.cpu_time() - cpu_before);

    let mut latencies = latencies.concat();
    latencies.sort_unstable();
    let count = latencies.len();
    Round {
        requests_per_second: count as f64 / elapsed.as_secs_f64(),
        p50: latencies[count / 2],
        p99: latencies[count * 99 / 100],
        cpu_per_request: cpu / count as u32,
    }
}
