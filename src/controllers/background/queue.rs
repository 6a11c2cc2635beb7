//! Names to be worked on. Each waits at most once, and is never worked on twice at a time.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

const FIRST_RETRY: Duration = Duration::from_millis(25);
const LONGEST_RETRY: Duration = Duration::from_secs(300);

/// When a name is to be worked on again, unless it is added sooner.
pub enum Next {
    Never,
    After(Duration),
    /// After a pause that doubles each time.
    Retry,
}

pub struct Queue {
    /// What is urgent counts as due shortly after this, and so before all else.
    origin: Cell<Instant>,
    waiting: RefCell<Waiting>,
    running: RefCell<HashSet<String>>,
    retries: RefCell<HashMap<String, u32>>,
    changed: Notify,
}

#[derive(Default)]
struct Waiting {
    by_time: BTreeSet<(Instant, String)>,
    by_name: HashMap<String, Instant>,
}

impl Default for Queue {
    fn default() -> Self {
        let (waiting, running, retries, changed) = Default::default();
        Self { origin: Instant::now().into(), waiting, running, retries, changed }
    }
}

impl Queue {
    pub fn urge(&self, name: &str) {
        self.origin.update(|origin| origin + Duration::from_nanos(1));
        self.retries.borrow_mut().remove(name);
        self.put(name, self.origin.get().min(Instant::now()));
    }

    pub fn add(&self, name: &str, after: Duration) {
        self.put(name, Instant::now() + after);
    }

    fn put(&self, name: &str, at: Instant) {
        let mut waiting = self.waiting.borrow_mut();
        let known = waiting.by_name.get(name).copied();
        if known.is_none_or(|known| at < known) {
            known.map(|known| waiting.by_time.remove(&(known, name.to_owned())));
            waiting.by_time.insert((at, name.to_owned()));
            waiting.by_name.insert(name.to_owned(), at);
            self.changed.notify_waiters();
        }
    }

    pub fn is_running(&self, name: &str) -> bool {
        self.running.borrow().contains(name)
    }

    /// Returns once fewer than `most` names are due.
    pub async fn room(&self, most: usize) {
        let is_full = || {
            let waiting = self.waiting.borrow();
            waiting.by_time.iter().nth(most).is_some_and(|(at, _)| *at <= Instant::now())
        };
        while is_full() {
            self.changed.notified().await;
        }
    }

    /// Works on one name after another, for ever.
    pub async fn serve(&self, work: impl AsyncFn(&str) -> Next) {
        loop {
            let name = self.take().await;
            let next = work(&name).await;
            let retries = self.retries.borrow_mut().remove(&name).unwrap_or(0);
            match next {
                Next::Never => {}
                Next::After(pause) => self.add(&name, pause),
                Next::Retry => {
                    self.add(&name, (FIRST_RETRY * (1 << retries.min(16))).min(LONGEST_RETRY));
                    self.retries.borrow_mut().insert(name.clone(), retries + 1);
                }
            }
            self.running.borrow_mut().remove(&name);
            self.changed.notify_waiters();
            tokio::task::yield_now().await;
        }
    }

    async fn take(&self) -> String {
        loop {
            let is_free = |(_, name): &&(Instant, String)| !self.running.borrow().contains(name);
            let first = self.waiting.borrow().by_time.iter().find(is_free).cloned();
            match first {
                Some(first) if first.0 <= Instant::now() => {
                    let mut waiting = self.waiting.borrow_mut();
                    waiting.by_time.remove(&first);
                    waiting.by_name.remove(&first.1);
                    self.running.borrow_mut().insert(first.1.clone());
                    return first.1;
                }
                Some((at, _)) => drop(timeout_at(at, self.changed.notified()).await),
                None => self.changed.notified().await,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn what_is_urgent_comes_first_each_name_comes_once_and_retries_slow_down() {
        let (queue, started, done) = (Queue::default(), Instant::now(), RefCell::new(Vec::new()));
        tokio::time::advance(Duration::from_millis(1)).await;
        ["a", "failing", "a"].iter().for_each(|name| queue.add(name, Duration::ZERO));
        queue.add("late", Duration::from_secs(9));
        queue.urge("late");
        let work = async |name: &str| {
            done.borrow_mut().push(format!("{name} {}", started.elapsed().as_millis() / 25));
            if name == "failing" { Next::Retry } else { Next::Never }
        };
        drop(tokio::time::timeout(Duration::from_millis(200), queue.serve(work)).await);
        assert_eq!(
            done.take(),
            ["late 0", "a 0", "failing 0", "failing 1", "failing 3", "failing 7"]
        );
    }
}
