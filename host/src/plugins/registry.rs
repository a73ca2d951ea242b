//! Gathers the plugins that flags and ConfigMaps ask for, and keeps a slot running for each.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::by_flag;
use super::load::{Loaded, Loader};
use super::manifest::Manifest;
use super::saved::{self, Saved};
use super::set::{Entry, PluginSet};
use super::slot::{self, FIRST_LOAD, Slot, Surroundings, Wanted};
use super::version::{self, Version};
use crate::backoff::Backoff;
use crate::cluster::watch::{Change, Store};
use crate::config::HostConfig;
use crate::config_map::{self, ConfigMap};
use crate::health::Health;
use crate::leader::Leader;
use crate::ledger::Ledger;
use crate::sandbox::LoadError;
use crate::settings::Settings;
use crate::text_file;

#[derive(Clone)]
pub struct Registry {
    pub loader: Loader,
    pub ledger: Ledger,
    set: watch::Sender<Arc<PluginSet>>,
    leader: watch::Sender<Option<Leader>>,
    /// The plugins' ConfigMaps and what is saved for them, if there is a plugin namespace.
    stores: Option<(Store<ConfigMap>, Saved)>,
}

/// Where the wanted plugins come from.
pub struct Sources {
    provider: Option<String>,
    cloud_config: watch::Receiver<String>,
    /// Names the flag in errors.
    origin: String,
    config: watch::Receiver<Arc<HostConfig>>,
    maps: Option<Store<ConfigMap>>,
}

impl Sources {
    /// Starts watching; see [`Sources::synced`].
    pub fn open(
        settings: &Settings,
        client: &kube::Client,
        config: watch::Receiver<Arc<HostConfig>>,
        health: &Health,
    ) -> anyhow::Result<Self> {
        let (origin, cloud_config) = match &settings.cloud_config {
            Some(path) => {
                let origin = format!("--cloud-config {}", path.display());
                (origin.clone(), text_file::follow(path.clone()).context(origin)?)
            }
            None => (
                format!(
                    "--cloud-provider {}",
                    settings.cloud_provider.as_deref().unwrap_or_default()
                ),
                watch::channel(String::new()).1,
            ),
        };
        let watch = |namespace: &String| {
            config_map::watch_labelled(
                client.clone(),
                namespace,
                format!("{}=true", version::LABEL),
                Some(health.clone()),
            )
        };
        let maps = settings.plugin_namespace.as_ref().map(watch);
        Ok(Self { provider: settings.cloud_provider.clone(), cloud_config, origin, config, maps })
    }

    async fn synced(&self) {
        if let Some(maps) = &self.maps {
            maps.synced().await;
        }
    }

    fn by_flag(&self, had_rules: bool) -> Vec<Wanted> {
        let Some(provider) = &self.provider else { return Vec::new() };
        let plugins = by_flag::plugins(
            provider,
            &self.cloud_config.borrow(),
            &self.config.borrow(),
            had_rules,
        );
        plugins.into_iter().map(|(version, grant)| Wanted { version, grant }).collect()
    }

    /// A wrong `--cloud-config` stops the host, as any wrong flag does.
    async fn load_flags(&self, loader: &Loader) -> anyhow::Result<Vec<Loaded>> {
        let mut plugins = Vec::new();
        for Wanted { version, grant } in self.by_flag(false) {
            let plugin = &version.map.metadata.name;
            match loader.for_flags().load(&version, &grant, None).await {
                Ok(loaded) => {
                    tracing::info!(
                        plugin,
                        "version {} ({}) is running",
                        version.short(),
                        loaded.entry.manifest.source
                    );
                    loaded
                        .warnings()
                        .iter()
                        .for_each(|warning| tracing::warn!(plugin, "{}: {warning}", self.origin));
                    plugins.push(loaded);
                }
                Err(LoadError::Unavailable(problem)) => {
                    tracing::warn!(plugin, "cannot load it yet: {problem}")
                }
                Err(error) => return Err(anyhow!("{}: {error}", self.origin)),
            }
        }
        Ok(plugins)
    }

    /// Loads every plugin once, with no trial and nothing saved, for a dry run.
    pub async fn load_once(&self, loader: &Loader) -> anyhow::Result<PluginSet> {
        let mut set = PluginSet::default();
        set.config = self.config.borrow().clone();
        self.load_flags(loader).await?.into_iter().for_each(|loaded| set.put(loaded.entry));
        if let Some(maps) = &self.maps {
            maps.refresh().await.context("cannot list the plugins' ConfigMaps")?;
        }
        for map in self.maps.iter().flat_map(Store::list) {
            if set.get(&map.metadata.name).is_none() {
                let wanted = Wanted {
                    grant: set.config.grant(&map.metadata.name),
                    version: Version::new(map),
                };
                set.put(match loader.load(&wanted.version, &wanted.grant, None).await {
                    Ok(loaded) => loaded.entry,
                    Err(error) => slot::not_running(&wanted, None, Some(error.to_string())),
                });
            }
        }
        add_missing_required(&mut set);
        Ok(set)
    }
}

/// A required plugin holds new nodes back even before its ConfigMap exists.
fn add_missing_required(set: &mut PluginSet) {
    for (name, grant) in &set.config.clone().grants {
        let problem = format!(
            "its grant requires it, but there is no ConfigMap {name} with the label {}=true",
            version::LABEL
        );
        let entry =
            Entry::waiting(name.as_str().into(), Manifest::default(), grant.clone(), problem);
        if entry.is_required() && set.get(name).is_none() {
            set.put(entry);
        }
    }
}

impl Registry {
    /// Returns once the list of plugins has been read, so that no node can open before that.
    pub async fn start(
        settings: &Settings,
        client: &kube::Client,
        sources: Sources,
        health: &Health,
    ) -> anyhow::Result<Self> {
        let loader = Loader::new(settings, client)?;
        let ledger = Ledger::watch(client.clone(), settings.lease.clone());
        let saved = settings
            .plugin_namespace
            .as_ref()
            .map(|namespace| Saved::watch(client.clone(), namespace, health.clone()));
        let preloaded = sources.load_flags(&loader).await?;
        sources.synced().await;
        if let Some(saved) = &saved {
            saved.store.synced().await;
        }
        let registry = Self {
            loader,
            ledger,
            set: watch::Sender::default(),
            leader: watch::Sender::new(None),
            stores: sources.maps.clone().zip(saved.clone()),
        };
        let around = Surroundings {
            loader: registry.loader.clone(),
            saved,
            set: registry.set.clone(),
            leader: registry.leader.subscribe(),
        };
        let changes = [sources.maps.as_ref(), around.saved.as_ref().map(|saved| &saved.store)]
            .map(|store| store.map_or_else(|| mpsc::unbounded_channel().1, Store::subscribe));
        let mut keeper = Keeper { sources, around, slots: BTreeMap::new(), preloaded };
        keeper.reconcile();
        tokio::spawn(keeper.run(changes));
        Ok(registry)
    }

    pub fn plugins(&self) -> watch::Receiver<Arc<PluginSet>> {
        self.set.subscribe()
    }

    /// Returns once this replica runs what its predecessor accepted. Its watches may have been
    /// behind, and an older version would undo the newer one's work.
    pub async fn catch_up(&self) {
        let Some((maps, saved)) = &self.stores else { return };
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));
        while let Err(error) = tokio::try_join!(maps.refresh(), saved.store.refresh()) {
            tracing::warn!("the controllers wait for a list of the plugins: {error:#}");
            tokio::time::sleep(backoff.next_delay()).await;
        }
        let is_current = |set: &PluginSet, name: &str| {
            let accepted = saved.status(name).and_then(|status| status.current);
            set.get(name).is_some_and(|entry| {
                entry
                    .version
                    .as_deref()
                    .zip(accepted)
                    .is_none_or(|(runs, accepted)| runs == accepted)
            })
        };
        let mut set = self.plugins();
        let current =
            set.wait_for(|set| maps.list().iter().all(|map| is_current(set, &map.metadata.name)));
        // A version that cannot be loaded here must not hold up all the others.
        let _ = tokio::time::timeout(FIRST_LOAD, current).await;
    }

    /// Tries out and saves new versions for as long as the leader's fence is open.
    pub fn lead(&self, leader: Leader) {
        // A first load ends with a trial, which could not begin before now.
        self.set.send_modify(|set| {
            let loading: Vec<Entry> = set
                .entries()
                .iter()
                .filter(|entry| entry.loading_until.is_some())
                .cloned()
                .collect();
            for entry in loading {
                Arc::make_mut(set)
                    .put(Entry { loading_until: Some(Instant::now() + FIRST_LOAD), ..entry });
            }
        });
        self.leader.send_replace(Some(leader.clone()));
        let current = self.leader.clone();
        tokio::spawn(async move {
            leader.term.fence.closed().await;
            current.send_if_modified(|current| {
                current.take_if(|leader| leader.term.fence.check().is_err()).is_some()
            });
        });
    }
}

struct Keeper {
    sources: Sources,
    around: Surroundings,
    slots: BTreeMap<String, SlotHandle>,
    preloaded: Vec<Loaded>,
}

/// Dropping it ends the slot.
struct SlotHandle {
    wanted: watch::Sender<Wanted>,
    poke: Arc<Notify>,
    by_flag: bool,
    _removed: DropGuard,
}

impl Keeper {
    async fn run(
        mut self,
        [mut plugins, mut saved]: [mpsc::UnboundedReceiver<Change<ConfigMap>>; 2],
    ) {
        let mut leader = self.around.leader.clone();
        loop {
            tokio::select! {
                Some(change) = plugins.recv() => {
                    let name = change.new.as_ref().map(|map| &map.metadata.name);
                    if let Some(name) = name.filter(|name| self.slots.get(*name).is_some_and(|slot| slot.by_flag)) {
                        tracing::warn!("the ConfigMap {name} is ignored: --cloud-provider runs a plugin of that name");
                    }
                }
                Some(Change { old, new }) = saved.recv() => {
                    let plugin = new.as_deref().or(old.as_deref()).and_then(saved::plugin_of);
                    plugin.and_then(|name| self.slots.get(name)).inspect(|slot| slot.poke.notify_one());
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
                    let index =
                        self.preloaded.iter().position(|loaded| loaded.entry.name == name.as_str());
                    added.push((
                        name,
                        wanted,
                        by_flag,
                        index.map(|index| self.preloaded.swap_remove(index)),
                    ));
                }
            }
        }
        self.around.set.send_if_modified(|shared| {
            let mut set = PluginSet::clone(shared);
            set.config = config;
            set.retain(|entry| self.slots.contains_key(&*entry.name));
            for (name, wanted, by_flag, loaded) in &added {
                // The wanted version may be a refused one, whose selector and order must not count.
                let good = || {
                    let saved = self.around.saved.as_ref().filter(|_| !by_flag)?;
                    saved.version(name, &saved.status(name)?.current?)
                };
                let loading = || Entry {
                    loading_until: Some(Instant::now() + FIRST_LOAD),
                    ..slot::not_running(wanted, good().as_ref(), None)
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
        let mut around = self.around.clone();
        if by_flag {
            around.loader = around.loader.for_flags();
        }
        let (poke, removed) = (Arc::new(Notify::new()), CancellationToken::new());
        let (sender, changes) = watch::channel(wanted.clone());
        tokio::spawn(
            Slot::new(around, wanted, by_flag, loaded, removed.clone()).run(changes, poke.clone()),
        );
        SlotHandle { wanted: sender, poke, by_flag, _removed: removed.drop_guard() }
    }

    /// The garbage collector does this too, but it may not run yet.
    fn forget_deleted(&self) {
        let (Some(saved), Some(leader)) =
            (self.around.saved.clone(), self.around.leader.borrow().clone())
        else {
            return;
        };
        let plugins = self.around.set.subscribe();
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
            let essence = |wanted: &Wanted| {
                (
                    wanted.version.digest.clone(),
                    wanted.version.is_forced(),
                    wanted.version.map.metadata.uid.clone(),
                    wanted.grant.clone(),
                )
            };
            let changed = essence(old) != essence(&wanted);
            *old = wanted;
            changed
        });
    }
}
