//! What the calls of one plugin version share: a bounded cache, and named locks.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio::time::Instant;

/// What an entry costs beside its key and value, so that tiny ones are bounded too.
const ENTRY_OVERHEAD: usize = 192;

pub struct Cache {
    limit: usize,
    size: usize,
    entries: HashMap<Arc<str>, (Instant, Vec<u8>)>,
    by_expiry: BTreeSet<(Instant, Arc<str>)>,
}

impl Cache {
    pub fn new(limit: usize) -> Self {
        Self { limit, size: 0, entries: HashMap::new(), by_expiry: BTreeSet::new() }
    }

    pub fn get(&mut self, key: &str) -> Option<Vec<u8>> {
        self.make_room(0);
        self.entries.get(key).map(|(_, value)| value.clone())
    }

    /// False if the value alone is larger than the cache.
    pub fn set(&mut self, key: &str, value: Vec<u8>, lifetime: Duration) -> bool {
        self.remove(key);
        let cost = cost(key, &value);
        if cost > self.limit {
            return false;
        }
        self.make_room(cost);
        let (key, expiry) = (Arc::<str>::from(key), Instant::now() + lifetime);
        self.size += cost;
        self.by_expiry.insert((expiry, key.clone()));
        self.entries.insert(key, (expiry, value));
        true
    }

    pub fn remove(&mut self, key: &str) {
        if let Some((key, (expiry, value))) = self.entries.remove_entry(key) {
            self.size -= cost(&key, &value);
            self.by_expiry.remove(&(expiry, key));
        }
    }

    /// Drops what has expired, then what would expire first.
    fn make_room(&mut self, needed: usize) {
        let now = Instant::now();
        while let Some((expiry, key)) = self.by_expiry.first().cloned()
            && (expiry <= now || self.size + needed > self.limit)
        {
            self.remove(&key);
        }
    }
}

fn cost(key: &str, value: &[u8]) -> usize {
    key.len() + value.len() + ENTRY_OVERHEAD
}

#[derive(Default)]
pub struct Locks(Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>);

impl Locks {
    pub async fn lock(&self, name: &str) -> OwnedMutexGuard<()> {
        self.named(name).lock_owned().await
    }

    fn named(&self, name: &str) -> Arc<tokio::sync::Mutex<()>> {
        let mut locks = self.0.lock();
        locks.get(name).and_then(Weak::upgrade).unwrap_or_else(|| {
            let lock = Arc::default();
            locks.retain(|_, lock| lock.strong_count() > 0);
            locks.insert(name.to_owned(), Arc::downgrade(&lock));
            lock
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[tokio::test(start_paused = true)]
    async fn entries_expire_and_the_shortest_lived_makes_room() {
        let mut cache = Cache::new(2 * cost("a", &[0]));
        cache.set("a", vec![1], 9 * SECOND);
        cache.set("b", vec![2], SECOND);
        cache.set("c", vec![3], 2 * SECOND);
        assert_eq!(["a", "b", "c"].map(|key| cache.get(key)), [Some(vec![1]), None, Some(vec![3])]);
        tokio::time::advance(2 * SECOND).await;
        assert_eq!(["a", "c"].map(|key| cache.get(key)), [Some(vec![1]), None]);
    }

    #[tokio::test]
    async fn a_value_that_does_not_fit_leaves_no_stale_one() {
        let mut cache = Cache::new(1000);
        assert!(cache.set("a", vec![1], SECOND));
        assert!(!cache.set("a", vec![0; 1000], SECOND));
        assert_eq!((cache.get("a"), cache.size), (None, 0));
    }
}
