//! Permits for work that takes a while. A permit that comes free goes to the tenant that has held
//! permits for the least time lately, and within that tenant to the flow that has.

use std::hash::Hash;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use foldhash::HashMap;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::{Flow, Tenant, lock};

/// After this time, half of what a tenant has used is forgotten.
const HALF_LIFE: Duration = Duration::from_secs(10);
/// A tenant is interrupted once it has used this much more than twice what a waiting one has.
const INTERRUPT_SECONDS: f64 = 2.0;

/// A number of permits, and those who wait for one. The caller bounds how many wait, and how long.
#[derive(Clone)]
pub struct Pool(Arc<Mutex<State>>);

struct State {
    permits: usize,
    holders: Vec<Holder>,
    /// In the order of their coming.
    waiters: Vec<Waiter>,
    tenants: History<Tenant>,
    flows: History<Flow>,
    last_id: u64,
}

struct Holder {
    id: u64,
    flow: Flow,
    since: Instant,
    interrupt: Arc<AtomicBool>,
}

struct Waiter {
    id: u64,
    flow: Flow,
    interrupt: Arc<AtomicBool>,
    granted: oneshot::Sender<()>,
}

/// The time for which permits were held, by tenant or by flow.
struct History<K> {
    usage: HashMap<K, Usage>,
    pruned: Instant,
}

#[derive(Clone, Copy)]
struct Usage {
    seconds: f64,
    as_of: Instant,
    /// A moving average of the time for which one permit is held.
    hold: Duration,
}

/// A permit, or a place among the waiters. Dropping it gives up either.
pub struct Permit {
    pool: Pool,
    id: u64,
    /// Set when the holder should stop. See [`Pool::interrupt_for`].
    pub interrupt: Arc<AtomicBool>,
}

impl Usage {
    fn seconds_at(&self, now: Instant) -> f64 {
        self.seconds * 0.5_f64.powf((now - self.as_of).div_duration_f64(HALF_LIFE))
    }
}

impl<K: Hash + Eq> History<K> {
    fn new() -> Self {
        Self { usage: HashMap::default(), pruned: Instant::now() }
    }

    fn seconds(&self, key: &K, now: Instant) -> f64 {
        self.usage.get(key).map_or(0.0, |usage| usage.seconds_at(now))
    }

    fn add(&mut self, key: K, held: Duration, now: Instant) {
        let seconds = self.seconds(&key, now) + held.as_secs_f64();
        let hold = self.usage.get(&key).map_or(held, |usage| (usage.hold * 7 + held) / 8);
        self.usage.insert(key, Usage { seconds, as_of: now, hold });
        if now - self.pruned > HALF_LIFE {
            self.usage.retain(|_, usage| now - usage.as_of < HALF_LIFE * 6);
            self.pruned = now;
        }
    }
}

impl State {
    /// The seconds of the flow's tenant and of the flow itself, with the permits that they hold now.
    fn usage(&self, flow: Flow, now: Instant) -> (f64, f64) {
        let mut of_tenant = self.tenants.seconds(&flow.tenant, now);
        let mut of_flow = self.flows.seconds(&flow, now);
        for holder in self.holders.iter().filter(|holder| holder.flow.tenant == flow.tenant) {
            let seconds = (now - holder.since).as_secs_f64();
            of_tenant += seconds;
            of_flow += if holder.flow == flow { seconds } else { 0.0 };
        }
        (of_tenant, of_flow)
    }

    /// Gives the free permits to waiters.
    fn grant(&mut self, now: Instant) {
        while self.holders.len() < self.permits {
            let ranked = self.waiters.iter().map(|waiter| self.usage(waiter.flow, now)).enumerate();
            let first =
                ranked.min_by(|(_, a), (_, b)| a.0.total_cmp(&b.0).then(a.1.total_cmp(&b.1)));
            let Some((position, _)) = first else { return };
            let Waiter { id, flow, interrupt, granted } = self.waiters.remove(position);
            self.holders.push(Holder { id, flow, since: now, interrupt });
            // If the waiter has gone, dropping its `Permit` gives this back.
            let _ = granted.send(());
        }
    }
}

impl Pool {
    pub fn new(permits: usize) -> Self {
        Self(Arc::new(Mutex::new(State {
            permits: permits.max(1),
            holders: Vec::new(),
            waiters: Vec::new(),
            tenants: History::new(),
            flows: History::new(),
            last_id: 0,
        })))
    }

    pub async fn acquire(&self, flow: Flow) -> Permit {
        let (granted, grant) = oneshot::channel();
        let permit = {
            let mut state = lock(&self.0);
            state.last_id += 1;
            let permit =
                Permit { pool: self.clone(), id: state.last_id, interrupt: Arc::default() };
            let interrupt = Arc::clone(&permit.interrupt);
            state.waiters.push(Waiter { id: permit.id, flow, interrupt, granted });
            state.grant(Instant::now());
            permit
        };
        // The sender stays in the pool until it is used.
        let _ = grant.await;
        permit
    }

    pub fn waiting(&self) -> usize {
        lock(&self.0).waiters.len()
    }

    /// How long the waiters of this flow would take if they had all permits.
    pub fn backlog(&self, flow: Flow) -> Duration {
        let state = lock(&self.0);
        let ahead = state.waiters.iter().filter(|waiter| waiter.flow == flow).count();
        let hold = state.flows.usage.get(&flow).map_or(Duration::ZERO, |usage| usage.hold);
        hold.mul_f64(ahead as f64 / state.permits as f64)
    }

    /// Asks the holder whose tenant has used the most to stop, if that is far more than the tenant
    /// of the waiting `flow` has used.
    pub fn interrupt_for(&self, flow: Flow) {
        let state = lock(&self.0);
        let now = Instant::now();
        let used = state.holders.iter().map(|holder| (state.usage(holder.flow, now).0, holder));
        if let Some((seconds, holder)) = used.max_by(|a, b| a.0.total_cmp(&b.0))
            && seconds > 2.0 * state.usage(flow, now).0 + INTERRUPT_SECONDS
        {
            holder.interrupt.store(true, Ordering::Relaxed);
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut state = lock(&self.pool.0);
        let Some(position) = state.holders.iter().position(|holder| holder.id == self.id) else {
            return state.waiters.retain(|waiter| waiter.id != self.id);
        };
        let Holder { flow, since, .. } = state.holders.swap_remove(position);
        let now = Instant::now();
        state.tenants.add(flow.tenant, now - since, now);
        state.flows.add(flow, now - since, now);
        state.grant(now);
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use futures::FutureExt;
    use futures::future::join_all;
    use tokio::time::{advance, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_free_permit_goes_to_the_tenant_and_then_the_flow_that_has_had_the_least() {
        let pool = Pool::new(1);
        let order = RefCell::new(Vec::new());
        let work = async |(tenant, part, millis)| {
            let _permit = pool.acquire(Flow::new(tenant, part)).await;
            order.borrow_mut().push(format!("{tenant}/{part}"));
            sleep(Duration::from_millis(millis)).await;
        };
        let flood = ("shop", "pods", 100);
        let light = ("bank", "pods", 10);
        join_all([flood, flood, flood, ("shop", "secrets", 10), light, light].map(work)).await;
        assert_eq!(
            order.take().join(" "),
            "shop/pods bank/pods bank/pods shop/secrets shop/pods shop/pods"
        );
    }

    #[tokio::test(start_paused = true)]
    async fn a_waiter_that_leaves_takes_no_permit_with_it() {
        let pool = Pool::new(1);
        let flow = Flow::new("shop", "");
        let held = pool.acquire(flow).await;
        let [mut early, mut late] = [(); 2].map(|()| Box::pin(pool.acquire(flow)));
        assert!((&mut early).now_or_never().is_none() && (&mut late).now_or_never().is_none());
        drop(late);
        assert_eq!(pool.waiting(), 1);
        drop((held, early));
        assert!(pool.acquire(flow).now_or_never().is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_long_hold_is_interrupted_and_only_for_another_tenant() {
        let pool = Pool::new(1);
        let shop = Flow::new("shop", "");
        let held = pool.acquire(shop).await;
        for (seconds, waiter, expected) in
            [(1, "bank", false), (2, "shop", false), (0, "bank", true)]
        {
            advance(Duration::from_secs(seconds)).await;
            pool.interrupt_for(Flow::new(waiter, "other"));
            assert_eq!(held.interrupt.load(Ordering::Relaxed), expected, "{waiter}");
        }
    }
}
