//! Sends a request again when the server has asked for that with `Retry-After`, as client-go does.

use std::time::Duration;

use hyper::header::{HeaderMap, RETRY_AFTER};
use hyper::{Response, StatusCode};
use tokio::time::{Instant, sleep_until};

const MAX_RETRIES: usize = 10;

/// The last answer. A pause that would not end before `deadline` is not begun, so the caller gets
/// the server's refusal at once.
pub async fn with_retries<B, E, F>(
    deadline: Instant,
    mut send: impl FnMut() -> F,
) -> Result<Response<B>, E>
where
    F: Future<Output = Result<Response<B>, E>>,
{
    for _ in 0..MAX_RETRIES {
        let response = send().await?;
        let status = response.status();
        let is_busy = status == StatusCode::TOO_MANY_REQUESTS || status.is_server_error();
        let pause = retry_after(response.headers()).filter(|_| is_busy);
        let again = pause.and_then(|pause| Instant::now().checked_add(pause));
        let Some(again) = again.filter(|again| *again < deadline) else { return Ok(response) };
        drop(response);
        sleep_until(again).await;
    }
    send().await
}

/// The pause that a server asks for, if it gives it in seconds.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    Some(Duration::from_secs(headers.get(RETRY_AFTER)?.to_str().ok()?.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_refusal_is_retried_as_told_and_within_the_deadline() {
        // The status, Retry-After, how often the server refuses, the requests sent, the seconds taken.
        for (status, header, refusals, requests, seconds) in [
            (429, "1", 2, 3, 2),
            (503, "2", 1, 2, 2),
            (429, "2", 99, 3, 4),
            (429, "5", 99, 1, 0),
            (429, "0", 99, 11, 0),
            (429, "18446744073709551615", 99, 1, 0),
            (429, "soon", 99, 1, 0),
            (403, "1", 99, 1, 0),
        ] {
            let started = Instant::now();
            let mut sent = 0;
            let send = || {
                sent += 1;
                let status = if sent > refusals { 200 } else { status };
                std::future::ready(
                    Response::builder().status(status).header(RETRY_AFTER, header).body(()),
                )
            };
            let answer = with_retries(started + Duration::from_secs(5), send).await.unwrap();
            assert_eq!((sent, started.elapsed().as_secs()), (requests, seconds), "{header}");
            assert_eq!(answer.status() == 200, refusals < requests);
        }
    }
}
