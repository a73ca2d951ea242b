//! The objects of a store, and the rules that order lists, watch events and our own writes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::sync::mpsc;

use super::{Change, Watched};

pub type Objects<T> = BTreeMap<Box<str>, Arc<T>>;

pub struct Contents<T> {
    objects: Objects<T>,
    /// The version up to which the API server has told us everything.
    position: String,
    /// While a list is being read, the keys written since it began.
    written_during_list: Option<BTreeSet<Box<str>>>,
    /// The keys of objects that have had an unreadable version since the stored one.
    outdated: BTreeSet<Box<str>>,
    subscribers: Vec<mpsc::UnboundedSender<Change<T>>>,
}

/// Versions are integers on every conforming server. Where they are not, the watch's order rules.
pub fn is_newer(version: &str, than: &str) -> bool {
    matches!((version.parse::<u128>(), than.parse::<u128>()), (Ok(a), Ok(b)) if a > b)
}

impl<T: Watched> Contents<T> {
    pub fn new() -> Self {
        let (objects, outdated, subscribers) = Default::default();
        Self { objects, position: "0".into(), written_during_list: None, outdated, subscribers }
    }

    pub fn get(&self, key: &str) -> Option<Arc<T>> {
        self.objects.get(key).cloned()
    }

    pub fn list(&self) -> Vec<Arc<T>> {
        self.objects.values().cloned().collect()
    }

    pub fn position(&self) -> &str {
        &self.position
    }

    /// The position, or a later version that one of our own writes has brought.
    pub fn newest_version(&self) -> String {
        let versions = self.objects.values().map(|object| object.resource_version());
        let later = |a, b| if is_newer(b, a) { b } else { a };
        versions.fold(self.position.as_str(), later).to_owned()
    }

    pub fn subscribe(&mut self) -> mpsc::UnboundedReceiver<Change<T>> {
        let (subscriber, changes) = mpsc::unbounded_channel();
        for object in self.objects.values() {
            let new = Some(Arc::clone(object));
            let _ = subscriber.send(Change { old: None, new, skips_versions: false });
        }
        self.subscribers.push(subscriber);
        changes
    }

    pub fn observe(&mut self, object: T, skips_versions: bool) {
        // A deletion that we have seen is at or before `position`, so nothing is resurrected.
        if is_newer(object.resource_version(), &self.position) {
            if let Some(written) = &mut self.written_during_list {
                written.insert(object.key().into());
            }
            self.store(object, skips_versions);
        }
    }

    /// A watch event that added or changed `object`.
    pub fn changed(&mut self, object: T) {
        self.advance(object.resource_version());
        self.store(object, false);
    }

    pub fn deleted(&mut self, key: &str, version: &str) {
        self.advance(version);
        if self.objects.get(key).is_some_and(|old| !is_newer(old.resource_version(), version)) {
            let old = self.objects.remove(key);
            self.announce(old, None, false);
        }
    }

    /// The stored object, if any, stands in for a version that cannot be read.
    pub fn mark_outdated(&mut self, key: &str) {
        if self.objects.contains_key(key) {
            self.outdated.insert(key.into());
        }
    }

    pub fn advance(&mut self, version: &str) {
        version.clone_into(&mut self.position);
    }

    pub fn begin_list(&mut self) {
        self.written_during_list = Some(BTreeSet::new());
    }

    /// The stored copy if it is the same, so that a second list does not double the memory.
    pub fn share(&self, object: T) -> Arc<T> {
        self.get(object.key()).filter(|old| **old == object).unwrap_or_else(|| Arc::new(object))
    }

    /// The list is the truth even where its versions are lower, or the same for other contents, as
    /// after a restore of etcd. Only what we wrote while it was being read can be newer.
    pub fn finish_list(&mut self, mut listed: Objects<T>, version: &str) {
        for key in self.written_during_list.take().unwrap_or_default() {
            if let Some(ours) = self.get(&key).filter(|o| is_newer(o.resource_version(), version)) {
                listed.insert(key, ours);
            }
        }
        self.advance(version);
        let mut before = std::mem::take(&mut self.objects);
        for (_, gone) in before.extract_if(.., |key, _| !listed.contains_key(key)) {
            self.announce(Some(gone), None, true);
        }
        for (key, new) in &listed {
            let old = before.remove(key);
            if old.as_ref().is_none_or(|old| old != new) {
                self.announce(old, Some(Arc::clone(new)), true);
            }
        }
        self.objects = listed;
    }

    fn store(&mut self, object: T, skips_versions: bool) {
        let version = object.resource_version();
        let known = self.objects.get(object.key()).map(|old| old.resource_version());
        if known.is_none_or(|known| known != version && !is_newer(known, version)) {
            let new = Arc::new(object);
            let old = self.objects.insert(new.key().into(), Arc::clone(&new));
            self.announce(old, Some(new), skips_versions);
        }
    }

    fn announce(&mut self, old: Option<Arc<T>>, new: Option<Arc<T>>, skips_versions: bool) {
        let was_outdated = old.as_ref().is_some_and(|old| self.outdated.remove(old.key()));
        let skips_versions = skips_versions || was_outdated;
        let change = || Change { old: old.clone(), new: new.clone(), skips_versions };
        self.subscribers.retain(|to| to.send(change()).is_ok());
    }
}
