//! The clock and the randomness of one request. Both are fixed, so an evaluation that starts again
//! takes the same course.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

/// What the time and random functions of policies see during one request.
#[derive(Clone, Copy)]
pub struct TimeAndSeed {
    /// When the request arrived.
    pub now: SystemTime,
    /// Secret, and different for each request. Hash it before use.
    pub seed: [u8; 32],
}

static SECRET: LazyLock<[u8; 32]> = LazyLock::new(|| {
    let mut secret = [0; 32];
    #[expect(clippy::expect_used, reason = "TLS cannot work without this source either")]
    getrandom::fill(&mut secret).expect("the system gives no random numbers");
    secret
});
static COUNT: AtomicU64 = AtomicU64::new(0);

impl TimeAndSeed {
    /// The current time, with a seed that no other request has.
    pub fn now() -> Self {
        let mut seed = *SECRET;
        let count = COUNT.fetch_add(1, Ordering::Relaxed);
        seed.iter_mut().zip(count.to_le_bytes()).for_each(|(byte, counted)| *byte ^= counted);
        Self { now: SystemTime::now(), seed }
    }
}
