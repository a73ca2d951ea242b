//! What the calls of one plugin version share: a bounded cache, and named locks.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio::time::Instant;

/// What an entry costs beside its key and value, so that tiny ones are bounded too.
const ENTRY_OVERHEAD: usize = 192;
/// The keys that even a call which trusts nothing cached may read.
const NOTE_PREFIX: &str = "wasm-ccm.io/note/";
/// How far the wall clock may fall behind the steady one without having been set back.
const CLOCK_TOLERANCE: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub struct Cache {
    limit: usize,
    size: usize,
    entries: HashMap<Arc<str>, Entry>,
    by_expiry: BTreeSet<(Instant, Arc<str>)>,
    /// Set while the plugin's clock is scripted.
    scripted_now: Option<Instant>,
}

#[derive(Clone)]
struct Entry {
    value: Vec<u8>,
    expiry: Instant,
    writer: Caller,
}

/// What a call may read of the cache.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum CacheView {
    #[default]
    Everything,
    OwnEntriesAndNotes,
}

/// One call, as the cache knows it.
#[derive(Clone, Copy)]
pub struct Caller {
    id: u64,
    view: CacheView,
    began: (SystemTime, std::time::Instant),
}

impl Caller {
    pub fn new(view: CacheView) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let began = (SystemTime::now(), std::time::Instant::now());
        Self { id: NEXT.fetch_add(1, Ordering::Relaxed), view, began }
    }

    /// Plugins have only the wall clock, by which this call's entries would now look too young.
    fn clock_was_set_back(&self) -> bool {
        let (wall, steady) = self.began;
        wall + steady.elapsed() > SystemTime::now() + CLOCK_TOLERANCE
    }
}

impl Cache {
    pub fn new(limit: usize) -> Self {
        let (entries, by_expiry) = Default::default();
        Self { limit, size: 0, entries, by_expiry, scripted_now: None }
    }

    pub fn clear(&mut self) {
        *self = Self { scripted_now: self.scripted_now, ..Self::new(self.limit) };
    }

    /// From now on, entries age only through [`Self::pass_time`].
    pub fn stop_time(&mut self) {
        self.scripted_now = Some(Instant::now());
    }

    pub fn pass_time(&mut self, delay: Duration) {
        self.scripted_now = self.scripted_now.map(|now| now + delay);
    }

    fn now(&self) -> Instant {
        self.scripted_now.unwrap_or_else(Instant::now)
    }

    pub fn get(&mut self, reader: &Caller, key: &str) -> Option<Vec<u8>> {
        self.make_room(0);
        let Entry { value, writer, .. } = self.entries.get(key)?;
        let is_visible = reader.view == CacheView::Everything
            || reader.id == writer.id
            || key.starts_with(NOTE_PREFIX);
        (is_visible && !writer.clock_was_set_back()).then(|| value.clone())
    }

    /// False if the value alone is larger than the cache.
    pub fn set(&mut self, writer: &Caller, key: &str, value: Vec<u8>, lifetime: Duration) -> bool {
        self.remove(key);
        let cost = cost(key, &value);
        if cost > self.limit {
            return false;
        }
        self.make_room(cost);
        let (key, expiry) = (Arc::<str>::from(key), self.now() + lifetime);
        self.size += cost;
        self.by_expiry.insert((expiry, key.clone()));
        self.entries.insert(key, Entry { value, expiry, writer: *writer });
        true
    }

    pub fn remove(&mut self, key: &str) {
        if let Some((key, entry)) = self.entries.remove_entry(key) {
            self.size -= cost(&key, &entry.value);
            self.by_expiry.remove(&(entry.expiry, key));
        }
    }

    /// Drops what has expired, then what would expire first.
    fn make_room(&mut self, needed: usize) {
        let now = self.now();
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
        let call = &Caller::new(CacheView::Everything);
        let mut cache = Cache::new(2 * cost("a", &[0]));
        cache.set(call, "a", vec![1], 9 * SECOND);
        cache.set(call, "b", vec![2], SECOND);
        cache.set(call, "c", vec![3], 2 * SECOND);
        assert_eq!(
            ["a", "b", "c"].map(|key| cache.get(call, key)),
            [Some(vec![1]), None, Some(vec![3])]
        );
        tokio::time::advance(2 * SECOND).await;
        assert_eq!(["a", "c"].map(|key| cache.get(call, key)), [Some(vec![1]), None]);
    }

    #[tokio::test]
    async fn a_value_that_does_not_fit_leaves_no_stale_one() {
        let call = &Caller::new(CacheView::Everything);
        let mut cache = Cache::new(1000);
        assert!(cache.set(call, "a", vec![1], SECOND));
        assert!(!cache.set(call, "a", vec![0; 1000], SECOND));
        assert_eq!((cache.get(call, "a"), cache.size), (None, 0));
    }

    #[tokio::test]
    async fn what_was_written_before_the_clock_was_set_back_is_gone() {
        let (reader, mut cache) = (Caller::new(CacheView::Everything), Cache::new(1000));
        let (mut ahead, mut behind) = (reader, reader);
        ahead.began.0 += 60 * SECOND;
        behind.began.0 -= 60 * SECOND;
        cache.set(&ahead, "ahead", vec![1], 600 * SECOND);
        cache.set(&behind, "behind", vec![2], 600 * SECOND);
        assert_eq!(["ahead", "behind"].map(|key| cache.get(&reader, key)), [None, Some(vec![2])]);
    }

    #[tokio::test]
    async fn what_another_call_writes_meanwhile_stays_hidden_too() {
        let fresh = Caller::new(CacheView::OwnEntriesAndNotes);
        let mut cache = Cache::new(1000);
        cache.set(&fresh, "a", vec![1], 600 * SECOND);
        cache.set(&Caller::new(CacheView::Everything), "a", vec![2], 600 * SECOND);
        assert_eq!(cache.get(&fresh, "a"), None);
    }
}
