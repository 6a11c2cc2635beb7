//! A map that forgets what was put into it longest ago, so that no log can make it grow.

use std::hash::Hash;

use foldhash::HashMap;

/// It holds at most twice `limit` in weight, and at least the last `limit` that was put in.
pub struct Recent<K, V> {
    young: HashMap<K, V>,
    old: HashMap<K, V>,
    weight: usize,
    limit: usize,
}

impl<K: Hash + Eq, V> Recent<K, V> {
    pub fn new(limit: usize) -> Self {
        Self { young: HashMap::default(), old: HashMap::default(), weight: 0, limit }
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        self.young.get(key).or_else(|| self.old.get(key))
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        self.young.remove(key).or(self.old.remove(key))
    }

    /// What replaces a recent value weighs only what it adds.
    pub fn insert(&mut self, key: K, value: V, weigh: impl Fn(&V) -> usize) {
        if self.weight >= self.limit {
            (self.old, self.weight) = (std::mem::take(&mut self.young), 0);
        }
        self.weight += weigh(&value);
        let replaced = self.young.insert(key, value);
        self.weight = self.weight.saturating_sub(replaced.as_ref().map_or(0, weigh));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_go_and_one_busy_key_displaces_none() {
        let mut recent = Recent::new(10);
        (0..25).for_each(|key| recent.insert(key, key, |_| 1));
        (0..100).for_each(|value| recent.insert(24, value, |_| 1));
        assert_eq!([9, 10, 24].map(|key| recent.get(&key).copied()), [None, Some(10), Some(99)]);
        assert_eq!((recent.remove(&10), recent.get(&10)), (Some(10), None));
    }
}
