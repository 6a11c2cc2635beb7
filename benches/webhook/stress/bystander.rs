//! A client with 100 ordinary requests a second. It has its own thread, so that its figures are the
//! server's and not the load generator's.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use tokio::time::MissedTickBehavior;

use crate::support::client::{Endpoint, Protocol};
use crate::support::kyverno::pod;
use crate::support::review::{Answer, Review};

pub struct Bystander {
    stopped: Arc<AtomicBool>,
    thread: JoinHandle<Seen>,
}

#[derive(Default)]
pub struct Seen {
    pub times: Vec<Duration>,
    pub refused: usize,
}

impl Bystander {
    pub fn start(endpoint: &Endpoint) -> Self {
        let (endpoint, stopped) = (endpoint.clone(), Arc::<AtomicBool>::default());
        let flag = Arc::clone(&stopped);
        let thread = std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.unwrap().block_on(ask(&endpoint, &flag))
        });
        Self { stopped, thread }
    }

    pub fn stop(self) -> Seen {
        self.stopped.store(true, Ordering::Relaxed);
        self.thread.join().unwrap()
    }
}

async fn ask(endpoint: &Endpoint, stopped: &AtomicBool) -> Seen {
    let mut connection = endpoint.connect(Protocol::Http1).await.unwrap();
    let mut ticks = tokio::time::interval(Duration::from_millis(10));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut seen = Seen::default();
    for violating in [false, true].into_iter().cycle() {
        ticks.tick().await;
        if stopped.load(Ordering::Relaxed) {
            break;
        }
        let mut pod = pod("shop", "web");
        pod["spec"]["hostNetwork"] = violating.into();
        let (review, sent) = (Review::create(pod), Instant::now());
        let reply = connection.post("/validate?timeout=10s", review.bytes()).await.unwrap();
        seen.times.push(sent.elapsed());
        if reply.status == 200 {
            assert_eq!(Answer::read(&review, &reply).allowed(), !violating);
        } else {
            seen.refused += 1;
            connection = endpoint.connect(Protocol::Http1).await.unwrap();
        }
    }
    seen
}
