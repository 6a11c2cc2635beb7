//! A queue in which tenants take turns, and so do the flows of each tenant.

use std::collections::VecDeque;
use std::hash::Hash;

use foldhash::HashMap;

use super::{Flow, Tenant};

/// The items of one flow leave in the order in which they came.
pub struct Queue<T> {
    tenants: Rotation<Tenant, Rotation<Flow, VecDeque<T>>>,
    lengths: HashMap<Tenant, usize>,
}

/// Values by key, and the order of their turns. It has no value that is empty.
struct Rotation<K, V> {
    order: VecDeque<K>,
    values: HashMap<K, V>,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { tenants: Rotation::default(), lengths: HashMap::default() }
    }
}

impl<K, V> Default for Rotation<K, V> {
    fn default() -> Self {
        Self { order: VecDeque::new(), values: HashMap::default() }
    }
}

impl<K: Copy + Hash + Eq, V: Default> Rotation<K, V> {
    fn entry(&mut self, key: K) -> &mut V {
        self.values.entry(key).or_insert_with(|| {
            self.order.push_back(key);
            V::default()
        })
    }

    /// Takes out the first value whose key is eligible. `entry` puts what is left of it last.
    fn take(&mut self, is_eligible: impl Fn(K) -> bool) -> Option<(K, V)> {
        let position = self.order.iter().position(|key| is_eligible(*key))?;
        self.values.remove_entry(&self.order.remove(position)?)
    }
}

impl<T> Queue<T> {
    pub fn push(&mut self, flow: Flow, item: T) {
        self.tenants.entry(flow.tenant).entry(flow).push_back(item);
        *self.lengths.entry(flow.tenant).or_default() += 1;
    }

    pub fn len_of(&self, tenant: Tenant) -> usize {
        self.lengths.get(&tenant).copied().unwrap_or(0)
    }

    pub fn pop(&mut self) -> Option<T> {
        self.pop_among(|_| true)
    }

    /// A tenant that is not eligible keeps its place.
    pub fn pop_among(&mut self, is_eligible: impl Fn(Tenant) -> bool) -> Option<T> {
        let (tenant, mut flows) = self.tenants.take(is_eligible)?;
        let (flow, mut items) = flows.take(|_| true)?;
        let item = items.pop_front();
        if !items.is_empty() {
            *flows.entry(flow) = items;
        }
        let length = self.lengths.remove(&tenant).unwrap_or(0);
        if length > 1 {
            *self.tenants.entry(tenant) = flows;
            self.lengths.insert(tenant, length - 1);
        }
        item
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tenants_take_turns_and_so_do_their_flows() {
        let mut queue = Queue::default();
        for item in ["a x 1", "a x 2", "a x 3", "a y 1", "b x 1", "c x 1", "b x 2"] {
            let words = Vec::from_iter(item.split(' '));
            queue.push(Flow::new(words[0], words[1]), item);
        }
        let a = Flow::new("a", "").tenant;
        assert_eq!(queue.len_of(a), 4);
        assert_eq!(queue.pop_among(|tenant| tenant != a), Some("b x 1"));
        let rest = Vec::from_iter(std::iter::from_fn(|| queue.pop()));
        assert_eq!(rest, ["a x 1", "c x 1", "b x 2", "a y 1", "a x 2", "a x 3"]);
        assert_eq!(queue.len_of(a), 0);
    }
}
