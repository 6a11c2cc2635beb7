//! Sends one request over and over, and counts what becomes of it.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::future::{join_all, try_join_all};

use crate::server::Running;
use crate::support::client::{Connection, Endpoint, Protocol};

/// As Go's client does, it dials whenever no connection is idle.
#[derive(Clone)]
pub struct Flood {
    endpoint: Arc<Endpoint>,
    protocol: Protocol,
    path: Arc<str>,
    body: Bytes,
    idle: Arc<Mutex<Vec<Connection>>>,
}

/// The status, unless the connection broke, and how long after the request was due it came.
type Ending = (Option<u16>, Duration);

pub struct Tally {
    endings: Vec<Ending>,
    first_sent: Instant,
    /// When the load stopped.
    pub stopped: Instant,
    ended: Instant,
}

impl Tally {
    fn new(endings: Vec<Ending>, first_sent: Instant, stopped: Instant) -> Self {
        Self { endings, first_sent, stopped, ended: Instant::now() }
    }

    pub fn sent(&self) -> usize {
        self.endings.len()
    }

    pub fn times(&self, status: u16) -> Vec<Duration> {
        self.endings.iter().filter(|(got, _)| *got == Some(status)).map(|(_, time)| *time).collect()
    }

    /// Those with neither a verdict nor a refusal.
    pub fn broken(&self) -> usize {
        self.sent() - self.times(200).len() - self.times(503).len()
    }

    pub fn answered_per_second(&self) -> f64 {
        self.times(200).len() as f64 / (self.ended - self.first_sent).as_secs_f64()
    }
}

impl Flood {
    pub fn new(server: &Running, protocol: Protocol, path: &str, body: &Bytes) -> Self {
        // With larger buffers this one thread would write all bodies before it read any refusal.
        let endpoint = Endpoint { send_buffer: Some(64 << 10), ..server.endpoint.clone() };
        let (endpoint, path) = (Arc::new(endpoint), format!("{path}?timeout=10s"));
        Self { endpoint, protocol, path: path.into(), body: body.clone(), idle: Arc::default() }
    }

    /// Makes sure of `count` idle connections. A generator that falls behind with its handshakes
    /// finds none idle, dials still more, and soon sends no request at all.
    async fn dial(&self, count: usize) {
        while self.idle.lock().unwrap().len() < count {
            let connection = self.endpoint.connect(self.protocol).await.unwrap();
            self.idle.lock().unwrap().push(connection);
        }
    }

    async fn exchange(&self) -> io::Result<u16> {
        let idle = self.idle.lock().unwrap().pop();
        let mut connection = match idle {
            Some(connection) => connection,
            None => self.endpoint.connect(self.protocol).await?,
        };
        let reply = connection.post(&self.path, self.body.clone()).await?;
        if !reply.headers.contains_key("connection") {
            self.idle.lock().unwrap().push(connection);
        }
        Ok(reply.status)
    }

    async fn send(self, due: Instant) -> Ending {
        (self.exchange().await.ok(), due.elapsed())
    }

    /// Returns how long the request took that got a verdict.
    pub async fn until_answered(&self) -> Duration {
        let start = Instant::now();
        loop {
            if let (Some(200), time) = self.clone().send(Instant::now()).await {
                return time;
            }
            assert!(start.elapsed() < Duration::from_secs(60), "no request gets a verdict");
        }
    }

    /// Each client sends its next request once it has the last answer.
    pub async fn closed(&self, clients: usize, length: Duration) -> Tally {
        let start = Instant::now();
        let client = async |_| {
            let mut endings = Vec::new();
            while start.elapsed() < length {
                endings.push(self.clone().send(Instant::now()).await);
            }
            endings
        };
        Tally::new(join_all((0..clients).map(client)).await.concat(), start, start + length)
    }

    /// Requests are due at a fixed `rate` a second, whatever has become of the earlier ones.
    pub async fn open(&self, rate: f64, length: Duration) -> Tally {
        let count = (rate * length.as_secs_f64()) as u32;
        self.dial(count.min(1000) as usize).await;
        let (start, mut tasks) = (Instant::now(), Vec::new());
        for due in (0..count).map(|index| start + length * index / count) {
            tokio::time::sleep_until(due.into()).await;
            tasks.push(tokio::spawn(self.clone().send(due)));
        }
        let stopped = Instant::now();
        Tally::new(try_join_all(tasks).await.unwrap(), start, stopped)
    }

    /// All clients send at the same moment, and again once each has its reply.
    pub async fn waves(&self, clients: usize, length: Duration) -> Tally {
        let (start, mut endings) = (Instant::now(), Vec::new());
        while start.elapsed() < length {
            self.dial(clients).await;
            let due = Instant::now();
            let tasks = (0..clients).map(|_| tokio::spawn(self.clone().send(due)));
            endings.extend(try_join_all(tasks).await.unwrap());
        }
        Tally::new(endings, start, Instant::now())
    }
}
