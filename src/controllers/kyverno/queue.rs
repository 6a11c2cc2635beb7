//! The work queue of the controller. A name waits in it at most once, and never runs twice at a
//! time.
//!
//! Tenants take turns, and none gets all slots. Work that turns out to be large moves to slots of
//! its own, so small work never waits behind it.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};
use usher_core::reference::Reference;

use crate::cluster::KeyedBackoff;
use crate::fair::{self, Flow, Tenant};

const FIRST_RETRY: Duration = Duration::from_millis(25);
const LONGEST_RETRY: Duration = Duration::from_secs(300);
const LARGE_SLOTS: usize = 8;
const LARGE_SLOTS_OF_TENANT: usize = 2;

/// The longest pause of a [`loop_backoff`].
pub const LONGEST_LOOP_PAUSE: Duration = Duration::from_secs(30);

/// Slows down work that keeps causing itself: a fight over an object, or a rule that its own writes
/// trigger.
pub fn loop_backoff() -> KeyedBackoff {
    KeyedBackoff::new(Duration::from_millis(10), LONGEST_LOOP_PAUSE)
}

/// The name of a record or a policy in a [`Queue`], and the tenant whose work it is.
#[derive(Clone)]
pub struct Key {
    pub name: String,
    pub flow: Flow,
}

impl Key {
    /// For work on a policy as it is displayed. The tenant is the namespace of a namespaced policy,
    /// and a cluster-wide policy is its own. `place` tells apart the work of a cluster-wide one.
    fn new(name: &str, policy: &str, place: &str) -> Self {
        let namespace = policy.split_once(' ').and_then(|(_, name)| name.split_once('/'));
        let flow = match namespace {
            Some((namespace, _)) => Flow::new(namespace, policy),
            None => Flow::new(policy, place),
        };
        Self { name: name.to_owned(), flow }
    }

    /// The place of a Namespace, and of any other cluster-scoped trigger, is its name.
    pub fn for_trigger(name: &str, policy: &str, trigger: &Reference) -> Self {
        let is_namespaced = !trigger.namespace.is_empty();
        Self::new(name, policy, if is_namespaced { &trigger.namespace } else { &trigger.name })
    }

    pub fn of_policy(policy: &str) -> Self {
        Self::new(policy, policy, "")
    }
}

/// When a name is to be worked on again, unless it is added sooner.
pub enum Next {
    Never,
    After(Duration),
    /// After a pause that doubles each time.
    Retry,
}

/// When a name that waits is to be worked on. What is less comes sooner.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum When {
    Urgent,
    Due,
    At(Instant),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Size {
    Small,
    Large,
}

/// A work queue with delays, retries and fair turns, for the tasks of one thread.
pub struct Queue {
    state: RefCell<State>,
    retries: KeyedBackoff,
    changed: Notify,
}

#[derive(Default)]
struct State {
    small_slots: usize,
    waiting: HashMap<String, (When, Flow)>,
    delayed: BTreeSet<(Instant, String)>,
    /// These three may hold a name that has since been taken from another of them.
    urgent: fair::Queue<String>,
    due: fair::Queue<String>,
    due_large: fair::Queue<String>,
    /// The names that have asked for a large slot and found none.
    large: HashSet<String>,
    running: Slots,
}

/// The names that are being worked on.
#[derive(Default)]
struct Slots(HashMap<String, (Tenant, Size)>);

impl Slots {
    /// A tenant may have as many small slots as are free, and so at most half.
    fn has_room(&self, tenant: Tenant, size: Size, small_slots: usize) -> bool {
        let all = self.0.values().filter(|(_, of)| *of == size);
        let own = all.clone().filter(|(of, _)| *of == tenant).count();
        match size {
            Size::Small => own + all.count() < small_slots,
            Size::Large => own < LARGE_SLOTS_OF_TENANT && all.count() < LARGE_SLOTS,
        }
    }
}

impl State {
    fn put(&mut self, Key { name, flow }: Key, when: When) {
        match self.waiting.get(&name) {
            Some((known, _)) if *known <= when => return,
            Some((When::At(at), _)) => drop(self.delayed.remove(&(*at, name.clone()))),
            _ => {}
        }
        self.waiting.insert(name.clone(), (when, flow));
        // One that is running is scheduled when it ends.
        if !self.running.0.contains_key(&name) {
            self.schedule(name);
        }
    }

    fn schedule(&mut self, name: String) {
        match self.waiting.get(&name).copied() {
            None => {}
            Some((When::At(at), _)) => drop(self.delayed.insert((at, name))),
            Some((_, flow)) if self.large.contains(&name) => self.due_large.push(flow, name),
            Some((When::Urgent, flow)) => self.urgent.push(flow, name),
            Some((When::Due, flow)) => self.due.push(flow, name),
        }
    }

    /// Makes the delayed names due whose time has come, and gives the time of the next.
    fn advance(&mut self) -> Option<Instant> {
        loop {
            let (at, name) = self.delayed.first()?.clone();
            if at > Instant::now() {
                return Some(at);
            }
            self.delayed.pop_first();
            if let Some((_, flow)) = self.waiting.get(&name).copied() {
                self.put(Key { name, flow }, When::Due);
            }
        }
    }

    fn pop(&mut self) -> Option<(String, Size)> {
        let Self { running, small_slots, .. } = self;
        let pop = |queue: &mut fair::Queue<String>, size| {
            let name = queue.pop_among(|tenant| running.has_room(tenant, size, *small_slots))?;
            Some((name, size))
        };
        pop(&mut self.urgent, Size::Small)
            .or_else(|| pop(&mut self.due, Size::Small))
            .or_else(|| pop(&mut self.due_large, Size::Large))
    }

    fn start_next(&mut self) -> Option<Key> {
        loop {
            let (name, size) = self.pop()?;
            let Some((When::Urgent | When::Due, flow)) = self.waiting.get(&name).copied() else {
                continue;
            };
            if self.running.0.contains_key(&name)
                || size == Size::Small && self.large.contains(&name)
            {
                continue;
            }
            self.waiting.remove(&name);
            self.large.remove(&name);
            self.running.0.insert(name.clone(), (flow.tenant, size));
            return Some(Key { name, flow });
        }
    }

    fn finish(&mut self, key: Key, pause: Option<Duration>) {
        // One that has found no large slot waits for that alone.
        if self.large.contains(&key.name) {
            self.put(key.clone(), When::Due);
        } else if let Some(pause) = pause {
            self.put(key.clone(), When::At(Instant::now() + pause));
        }
        self.running.0.remove(&key.name);
        self.schedule(key.name);
    }
}

impl Queue {
    pub fn new(small_slots: usize) -> Self {
        let retries = KeyedBackoff::new(FIRST_RETRY, LONGEST_RETRY);
        Self {
            state: State { small_slots, ..State::default() }.into(),
            retries,
            changed: Notify::new(),
        }
    }

    pub fn add_urgent(&self, key: Key) {
        self.retries.reset(&key.name);
        self.put(key, When::Urgent);
    }

    pub fn add(&self, key: Key, after: Duration) {
        self.put(key, if after.is_zero() { When::Due } else { When::At(Instant::now() + after) });
    }

    fn put(&self, key: Key, when: When) {
        self.state.borrow_mut().put(key, when);
        self.changed.notify_waiters();
    }

    pub fn is_running(&self, name: &str) -> bool {
        self.state.borrow().running.0.contains_key(name)
    }

    /// Moves running work to a large slot. If none is free the work must end, and starts again in one.
    pub fn take_large_slot(&self, name: &str) -> bool {
        let mut state = self.state.borrow_mut();
        let Some((tenant, Size::Small)) = state.running.0.get(name).copied() else { return true };
        if !state.running.has_room(tenant, Size::Large, state.small_slots) {
            state.large.insert(name.to_owned());
            return false;
        }
        state.running.0.insert(name.to_owned(), (tenant, Size::Large));
        self.changed.notify_waiters();
        true
    }

    /// Returns once fewer than `most` names of the tenant are due.
    pub async fn room(&self, tenant: Tenant, most: usize) {
        let due = || {
            let state = self.state.borrow();
            [&state.urgent, &state.due, &state.due_large].map(|queue| queue.len_of(tenant))
        };
        self.until(|| due().iter().sum::<usize>() < most).await;
    }

    /// Returns once `holds` is true. It is asked again whenever work is added, starts or ends.
    pub async fn until(&self, holds: impl Fn() -> bool) {
        while !holds() {
            self.changed.notified().await;
        }
    }

    /// Works on the names as slots come free, for ever.
    pub async fn serve(&self, work: impl AsyncFn(&Key) -> Next) {
        let run = async |key: Key| {
            let next = work(&key).await;
            tokio::task::yield_now().await;
            if !matches!(next, Next::Retry) {
                self.retries.reset(&key.name);
            }
            let pause = match next {
                Next::Never => None,
                Next::After(pause) => Some(pause),
                Next::Retry => Some(self.retries.next_pause(&key.name)),
            };
            self.state.borrow_mut().finish(key, pause);
        };
        let mut running = FuturesUnordered::new();
        loop {
            tokio::select! {
                key = self.take() => running.push(run(key)),
                Some(()) = running.next() => {}
            }
            self.changed.notify_waiters();
        }
    }

    async fn take(&self) -> Key {
        loop {
            let next_time = self.state.borrow_mut().advance();
            if let Some(key) = self.state.borrow_mut().start_next() {
                return key;
            }
            match next_time {
                Some(at) => drop(timeout_at(at, self.changed.notified()).await),
                None => self.changed.notified().await,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{sleep, timeout};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn what_is_urgent_comes_first_each_name_comes_once_and_retries_slow_down() {
        let queue = Queue::new(1);
        let started = Instant::now();
        let done = RefCell::new(Vec::new());
        let key = |name| Key::new(name, "ClusterPolicy a", "");
        ["a", "failing", "a"].iter().for_each(|name| queue.add(key(name), Duration::ZERO));
        queue.add(key("late"), Duration::from_secs(9));
        queue.add_urgent(key("late"));
        let work = async |Key { name, .. }: &Key| {
            done.borrow_mut().push(format!("{name} {}", started.elapsed().as_millis() / 25));
            if name == "failing" { Next::Retry } else { Next::Never }
        };
        drop(timeout(Duration::from_millis(200), queue.serve(work)).await);
        assert_eq!(
            done.take(),
            ["late 0", "a 0", "failing 0", "failing 1", "failing 3", "failing 7"]
        );
    }

    /// The second in which each name starts its work. A name that starts with `large` takes 100 s
    /// in a large slot, and any other takes one in a small one.
    async fn starts(keys: Vec<Key>) -> HashMap<String, u64> {
        let queue = Queue::new(16);
        let started = Instant::now();
        let starts = RefCell::new(HashMap::default());
        let work = async |Key { name, .. }: &Key| {
            let is_large = name.starts_with("large");
            if is_large && !queue.take_large_slot(name) {
                return Next::Retry;
            }
            assert!(
                starts.borrow_mut().insert(name.clone(), started.elapsed().as_secs()).is_none()
            );
            sleep(Duration::from_secs(if is_large { 100 } else { 1 })).await;
            Next::Never
        };
        keys.into_iter().for_each(|key| queue.add_urgent(key));
        drop(timeout(Duration::from_secs(3600), queue.serve(work)).await);
        starts.take()
    }

    #[tokio::test(start_paused = true)]
    async fn small_work_does_not_wait_behind_a_flood_of_large_or_small_work() {
        for (size, last_start) in [("large", 1900), ("small", 4)] {
            for (policy, other) in
                [("Policy shop/a", "Policy bank/a"), ("ClusterPolicy a", "ClusterPolicy a")]
            {
                let flood = (0..40).map(|n| Key::new(&format!("{size} {n}"), policy, "shop"));
                let starts =
                    starts(flood.chain([Key::new("bystander", other, "bank")]).collect()).await;
                assert_eq!((starts.len(), starts["bystander"]), (41, 0));
                assert!(starts.values().max() >= Some(&last_start));
            }
        }
    }
}
