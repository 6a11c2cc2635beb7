//! Reads a request body within limits of size, of time, and of the bytes that all requests hold.
//! Namespaces share those bytes fairly.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use http_body_util::BodyExt;
use memchr::memmem;
use tokio::time::{Instant, timeout_at};

use super::refusal::Refusal;
use crate::fair::{Allowance, Claim, Flow};

const MAX_BODY: usize = 16 << 20;
/// A larger review is parsed and evaluated off the async workers.
pub const LARGE_BODY: usize = 256 << 10;
/// A smaller review counts toward the share of its namespace only once it turns out to be costly.
const SMALL_BODY: usize = 32 << 10;
/// The start of a review, which names the resource and the namespace.
const HEAD: usize = 2 << 10;
const HELD_BY_ALL: usize = 80 << 20;
const STALL: Duration = Duration::from_secs(5);

/// The bytes of the bodies that are being read, waiting or being evaluated.
pub struct Bodies(Arc<Allowance>);

/// A body, which counts until it is dropped.
pub struct BufferedBody {
    pub bytes: Bytes,
    claim: Claim,
}

impl Default for Bodies {
    fn default() -> Self {
        Self(Allowance::new(HELD_BY_ALL))
    }
}

impl BufferedBody {
    pub fn flow(&self) -> Flow {
        self.claim.flow().unwrap_or_else(|| flow_of(&self.bytes))
    }

    /// Counts the body toward the share of its namespace, for a request that is about to wait.
    pub fn may_wait(&mut self) -> Result<Flow, Refusal> {
        let flow = self.flow();
        let refusal = Refusal::Overloaded("the requests that wait hold too many bytes");
        self.claim.assign(flow).map_err(|_| refusal)?;
        Ok(flow)
    }
}

impl Bodies {
    /// The declared length is claimed as soon as the namespace is known, before the rest is read.
    pub async fn read(&self, mut body: Body, deadline: Instant) -> Result<BufferedBody, Refusal> {
        let declared = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
        if declared > MAX_BODY {
            return Err(Refusal::TooLarge);
        }
        let mut claim = self.0.claim(None);
        let mut joined = Vec::new();
        while !body.is_end_stream() {
            let next = timeout_at(deadline.min(Instant::now() + STALL), body.frame());
            let Some(frame) = next.await.map_err(|_| Refusal::Stalled)? else { break };
            let frame = frame
                .map_err(|error| Refusal::Malformed(format!("cannot read the body: {error}")))?;
            let Ok(data) = frame.into_data() else { continue };
            // Most bodies are one frame, and are never copied.
            if joined.is_empty() && data.len() == declared {
                claim_for(&mut claim, &data, declared)?;
                return Ok(BufferedBody { bytes: data, claim });
            }
            joined.extend_from_slice(&data);
            let length =
                if joined.len() < HEAD { joined.len() } else { joined.len().max(declared) };
            claim_for(&mut claim, &joined, length)?;
            joined.reserve(length - joined.len());
        }
        Ok(BufferedBody { bytes: joined.into(), claim })
    }
}

/// Grows `claim` to `length` bytes, for a body that starts with `head`.
fn claim_for(claim: &mut Claim, head: &[u8], length: usize) -> Result<(), Refusal> {
    if length > MAX_BODY {
        return Err(Refusal::TooLarge);
    }
    if length > SMALL_BODY && claim.flow().is_none() {
        claim.assign(flow_of(head)).map_err(|_| Refusal::NoRoom)?;
    }
    claim.grow(length.saturating_sub(claim.amount())).map_err(|_| Refusal::NoRoom)
}

/// The namespace and the resource of a review that is not parsed yet. The API server writes both
/// before `userInfo` and the objects. A quote in a string is escaped, so a name cannot imitate them.
fn flow_of(body: &[u8]) -> Flow {
    let head = body.get(..HEAD).unwrap_or(body);
    let end = memmem::find(head, br#""userInfo":"#);
    let head = end.and_then(|end| head.get(..end)).unwrap_or(head);
    let member = |key: &str| {
        memmem::find_iter(head, key).find_map(|at| {
            let value = head.get(at + key.len()..)?.trim_ascii_start().strip_prefix(b"\"")?;
            str::from_utf8(value.get(..memchr::memchr(b'"', value)?)?).ok()
        })
    };
    // A very long name hides the namespace. Such a review must not count as a cluster-scoped one.
    let otherwise = if end.is_some() { "" } else { "?" };
    let namespace = member(r#""namespace":"#).unwrap_or(otherwise);
    Flow::new(namespace, member(r#""resource":"#).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn review(name: &str, namespace: &str, length: usize) -> String {
        let namespace = if namespace.is_empty() {
            String::new()
        } else {
            format!(r#""namespace":"{namespace}","#)
        };
        let name = serde_json::to_string(name).unwrap();
        let review = format!(
            r#"{{"request":{{"resource":{{"resource":"pods"}},"name":{name},{namespace}"userInfo":{{}},"object":{{"namespace":"bank"}}}}}}"#
        );
        review.clone() + &" ".repeat(length.saturating_sub(review.len()))
    }

    #[test]
    fn no_name_and_no_object_can_put_a_review_into_another_namespace() {
        for (name, namespace, expected) in [
            ("a", "shop", "shop"),
            ("a", "", ""),
            (r#"","namespace":"bank"#, "shop", "shop"),
            (r#"","userInfo":"#, "shop", "shop"),
            (&"a".repeat(HEAD), "shop", "?"),
        ] {
            let flow = flow_of(review(name, namespace, 0).as_bytes());
            assert_eq!(flow, Flow::new(expected, "pods"), "{name}");
        }
    }

    #[tokio::test]
    async fn the_bodies_of_one_namespace_leave_room_for_those_of_another() {
        let bodies = Bodies::default();
        let deadline = Instant::now() + STALL;
        let read = |namespace, length| bodies.read(review("a", namespace, length).into(), deadline);
        let mut held = Vec::new();
        while let Ok(body) = read("shop", 1 << 20).await {
            held.push(body);
        }
        assert_eq!(held.len(), 60);
        assert_eq!(read("bank", 4 << 20).await.unwrap().bytes.len(), 4 << 20);
        loop {
            let mut small = read("shop", SMALL_BODY).await.unwrap();
            let Ok(_) = small.may_wait() else { break };
            held.push(small);
        }
        assert!(read("bank", SMALL_BODY).await.unwrap().may_wait().is_ok());
        held.clear();
        assert_eq!(read("shop", MAX_BODY + 1).await.err(), Some(Refusal::TooLarge));
        assert_eq!(bodies.0.used(), 0);
    }
}
