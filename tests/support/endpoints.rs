//! Stands in for a Service: new connections go to the replicas that were ready a moment ago, and
//! open ones stay where they are.

use std::collections::{BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::client::Connection;
use super::process::free_address;
use super::usher::Usher;
use super::wait;

/// How long a probe's result takes to reach the endpoints.
const LAG: Duration = Duration::from_millis(700);

pub struct Endpoints {
    pub address: SocketAddr,
    ready: Arc<Mutex<BTreeSet<SocketAddr>>>,
    tasks: Mutex<JoinSet<()>>,
}

impl Endpoints {
    pub async fn start() -> Self {
        let (address, ready) = (free_address(), Arc::<Mutex<BTreeSet<SocketAddr>>>::default());
        let (listener, mut tasks) = (TcpListener::bind(address).await.unwrap(), JoinSet::new());
        let backends = Arc::clone(&ready);
        tasks.spawn(async move {
            let mut connections = JoinSet::new();
            for turn in 0.. {
                let (mut client, _) = listener.accept().await.unwrap();
                let backend = backends.lock().unwrap().iter().cycle().nth(turn % 60).copied();
                let Some(backend) = backend else { continue };
                connections.spawn(async move {
                    let mut server = TcpStream::connect(backend).await?;
                    client.set_nodelay(true).and(server.set_nodelay(true))?;
                    tokio::io::copy_bidirectional(&mut client, &mut server).await
                });
            }
        });
        Self { address, ready, tasks: tasks.into() }
    }

    /// Probes `usher` from now on.
    pub fn select(&self, usher: &Usher) {
        let (webhook, admin, ready) = (usher.webhook.address, usher.admin, Arc::clone(&self.ready));
        self.tasks.lock().unwrap().spawn(async move {
            let mut results = VecDeque::new();
            loop {
                let probe = async { Connection::plain(admin).await?.get("/readyz").await };
                let reply = probe.await;
                // Its port may be another process's by the next probe.
                let is_gone = reply.is_err();
                results.push_back((Instant::now(), reply.is_ok_and(|reply| reply.status == 200)));
                tokio::time::sleep(if is_gone { LAG } else { LAG / 7 }).await;
                while let Some((_, is_ready)) = results.pop_front_if(|(at, _)| at.elapsed() >= LAG)
                {
                    let mut ready = ready.lock().unwrap();
                    if is_ready {
                        ready.insert(webhook)
                    } else {
                        ready.remove(&webhook)
                    };
                }
                if is_gone {
                    return;
                }
            }
        });
    }

    pub async fn until_listed(&self, webhook: SocketAddr, listed: bool) {
        wait::until("the endpoints", async || {
            self.ready.lock().unwrap().contains(&webhook) == listed
        })
        .await;
    }
}
