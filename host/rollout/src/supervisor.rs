//! Keeps a slot running for each plugin that is wanted.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::StreamExt;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};
use wasm_ccm_kube::config_map::ConfigMap;
use wasm_ccm_kube::watch::{Change, Store};
use wasm_ccm_plugins::by_flag;
use wasm_ccm_plugins::load::Loaded;
use wasm_ccm_plugins::set::{Entry, PluginSet};
use wasm_ccm_plugins::version::Version;

use crate::saved::{self, Saved};
use crate::slot::{self, FIRST_LOAD, Slot, SlotContext, Wanted};
use crate::sources::{Sources, add_missing_required};

/// Returns once every wanted plugin has its entry. `preloaded` are those named by flag.
pub fn start(sources: Sources, context: SlotContext, preloaded: Vec<Loaded>) {
    let plugins = changes(sources.maps.iter());
    let saved = changes(context.saved.iter().flat_map(Saved::stores));
    let mut supervisor =
        Supervisor { sources, context, slots: BTreeMap::new(), preloaded, has_started: false };
    supervisor.reconcile();
    supervisor.has_started = true;
    tokio::spawn(supervisor.run(plugins, saved));
}

type Changes = futures::stream::BoxStream<'static, Change<ConfigMap>>;

fn changes<'a>(stores: impl Iterator<Item = &'a Store<ConfigMap>>) -> Changes {
    let stream = |store: &Store<ConfigMap>| {
        let mut changes = store.subscribe();
        futures::stream::poll_fn(move |context| changes.poll_recv(context))
    };
    futures::stream::select_all(stores.map(stream)).boxed()
}

struct Supervisor {
    sources: Sources,
    context: SlotContext,
    slots: BTreeMap<String, SlotHandle>,
    preloaded: Vec<Loaded>,
    has_started: bool,
}

/// Dropping it ends the slot.
struct SlotHandle {
    wanted: watch::Sender<Wanted>,
    saved_changed: Arc<Notify>,
    by_flag: bool,
    _removed: DropGuard,
}

impl Supervisor {
    async fn run(mut self, plugins: Changes, mut saved: Changes) {
        let mut plugins = plugins.ready_chunks(1024);
        let mut leader = self.context.leader.clone();
        loop {
            tokio::select! {
                Some(changes) = plugins.next() => {
                    let names = changes.iter().filter_map(|change| Some(&change.new.as_ref()?.metadata.name));
                    for name in names.filter(|name| self.slots.get(*name).is_some_and(|slot| slot.by_flag)) {
                        tracing::warn!("the ConfigMap {name} is ignored: --cloud-provider runs a plugin of that name");
                    }
                }
                Some(Change { old, new, .. }) = saved.next() => {
                    let plugin = new.as_deref().or(old.as_deref()).and_then(saved::plugin_of);
                    plugin.and_then(|name| self.slots.get(name)).inspect(|slot| slot.saved_changed.notify_one());
                    continue;
                }
                Ok(()) = self.sources.config.changed() => {}
                Ok(()) = self.sources.cloud_config.changed() => {}
                Ok(()) = leader.changed() => {}
                else => return,
            }
            self.reconcile();
            self.forget_deleted();
        }
    }

    fn reconcile(&mut self) {
        let config = self.sources.config.borrow().clone();
        let mut all = BTreeMap::new();
        for map in self.sources.maps.iter().flat_map(Store::list) {
            let name = map.metadata.name.clone();
            let known = self.slots.get(&name).map(|slot| slot.wanted.borrow().version.clone());
            let version = known
                .filter(|known| Arc::ptr_eq(&known.map, &map))
                .unwrap_or_else(|| Version::new(map));
            all.insert(name.clone(), (Wanted { version, grant: config.grant(&name) }, false));
        }
        let had_rules = self.slots.get(by_flag::TRANSFORMATIONS).is_some_and(|slot| slot.by_flag);
        for wanted in self.sources.by_flag(had_rules) {
            all.insert(wanted.version.map.metadata.name.clone(), (wanted, true));
        }

        self.slots.retain(|name, slot| {
            all.get(name).is_some_and(|(_, by_flag)| *by_flag == slot.by_flag)
        });
        let mut added = Vec::new();
        for (name, (wanted, by_flag)) in all {
            match self.slots.get(&name) {
                Some(slot) => slot.want(wanted),
                None => {
                    let loaded = self.preloaded.extract_if(.., |it| it.entry.name == &*name).next();
                    added.push((name, wanted, by_flag, loaded));
                }
            }
        }
        self.context.set.send_if_modified(|shared| {
            let mut set = PluginSet::clone(shared);
            (set.config, set.install) = (config, self.sources.install.clone());
            set.retain(|entry| self.slots.contains_key(&*entry.name));
            for (name, wanted, by_flag, loaded) in &added {
                // The wanted version may be a refused one, whose selector and order must not count.
                let good = || {
                    let saved = if *by_flag { return None } else { self.context.saved.as_ref()? };
                    saved.version(name, &saved.status(name)?.current?)
                };
                let loading = || {
                    let entry = slot::not_running(wanted, good().as_ref(), None);
                    // Nodes do not wait for an optional policy that is added at run time.
                    let is_awaited = !(self.has_started && entry.is_optional_policy());
                    let wait = if is_awaited { FIRST_LOAD } else { Default::default() };
                    Entry { loading_until: Some(Instant::now() + wait), ..entry }
                };
                set.put(loaded.as_ref().map_or_else(loading, |loaded| loaded.entry.clone()));
            }
            add_missing_required(&mut set);
            let (old, new) = (shared.entries(), set.entries());
            let same = shared.config == set.config
                && old.len() == new.len()
                && old.iter().zip(new).all(|(a, b)| a.name == b.name && a.same_as(b));
            *shared = Arc::new(set);
            !same
        });
        for (name, wanted, by_flag, loaded) in added {
            let slot = self.start_slot(wanted, by_flag, loaded);
            self.slots.insert(name, slot);
        }
    }

    fn start_slot(&self, wanted: Wanted, by_flag: bool, loaded: Option<Loaded>) -> SlotHandle {
        let mut context = self.context.clone();
        if by_flag {
            context.loader = context.loader.for_flags();
        }
        let (saved_changed, removed) = (Arc::new(Notify::new()), CancellationToken::new());
        let (sender, changes) = watch::channel(wanted.clone());
        tokio::spawn(
            Slot::new(context, wanted, by_flag, loaded, removed.clone())
                .run(changes, saved_changed.clone()),
        );
        SlotHandle { wanted: sender, saved_changed, by_flag, _removed: removed.drop_guard() }
    }

    /// The garbage collector does this too, but it may not run yet.
    fn forget_deleted(&self) {
        let (Some(saved), Some(leader)) =
            (self.context.saved.clone(), self.context.leader.borrow().clone())
        else {
            return;
        };
        let plugins = self.context.set.subscribe();
        tokio::spawn(async move {
            let deleted = |map: &ConfigMap| {
                saved::plugin_of(map).is_some_and(|name| plugins.borrow().get(name).is_none())
            };
            if let Err(error) = saved.delete(&leader.term.client, deleted).await {
                tracing::warn!("cannot remove what was saved for a deleted plugin: {error}");
            }
        });
    }
}

impl SlotHandle {
    /// Interrupts a pull, compile or trial only for a change that matters to it.
    fn want(&self, wanted: Wanted) {
        self.wanted.send_if_modified(|old| {
            let essence = |Wanted { version, grant }: &Wanted| {
                let uid = version.map.metadata.uid.clone();
                (version.digest.clone(), version.is_forced(), uid, grant.clone())
            };
            let changed = essence(old) != essence(&wanted);
            *old = wanted;
            changed
        });
    }
}
