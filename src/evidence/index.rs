//! A map from a key to the few values filed under it.

use std::borrow::Borrow;
use std::hash::Hash;

/// Seeded at random like the standard one, and faster on short names.
pub(super) type HashMap<K, V> = std::collections::HashMap<K, V, foldhash::fast::RandomState>;

#[derive(Clone, Debug)]
pub(super) struct Index<K, V>(HashMap<K, Vec<V>>);

impl<K, V> Default for Index<K, V> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<K: Eq + Hash, V> Index<K, V> {
    pub(super) fn get<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> &[V]
    where
        K: Borrow<Q>,
    {
        self.0.get(key).map_or(&[], Vec::as_slice)
    }

    pub(super) fn push(&mut self, key: K, value: V) {
        let values = self.0.entry(key).or_default();
        // These lists are many and seldom grow, so doubling would waste much.
        if values.len() == values.capacity() {
            values.reserve_exact(values.len() / 4 + 1);
        }
        values.push(value);
    }

    pub(super) fn insert(&mut self, key: K, value: V)
    where
        V: PartialEq,
    {
        if !self.get(&key).contains(&value) {
            self.push(key, value);
        }
    }

    pub(super) fn remove(&mut self, key: &K, unwanted: impl Fn(&V) -> bool) {
        if let Some(values) = self.0.get_mut(key) {
            values.retain(|value| !unwanted(value));
            if values.is_empty() {
                self.0.remove(key);
            }
        }
    }

    pub(super) fn retain(&mut self, wanted: impl Fn(&K, &V) -> bool) {
        self.0.retain(|key, values| {
            values.retain(|value| wanted(key, value));
            !values.is_empty()
        });
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&K, &[V])> {
        self.0.iter().map(|(key, values)| (key, values.as_slice()))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
