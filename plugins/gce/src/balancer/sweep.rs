//! Deleting what a balancer no longer needs: its own parts, and shared ones that nobody uses.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;
use wasm_ccm_sdk::{cache, clock};

use super::cloud::{Step, Stop, items, path_in};
use super::firewall::ALLOW_READING;
use super::parts::Probe;
use super::{Pass, wish};
use crate::compute::{Cause, Error};
use crate::inventory;
use crate::listing::{self, Lister};

const BUILDERS: &str = "builders";
/// After this long without a pass, a half-built balancer no longer protects shared parts.
const LONGEST_GAP: Duration = Duration::from_secs(120);

/// The balancers under construction, each with the time at which that stops counting.
fn builders() -> BTreeMap<String, u64> {
    let mut builders: BTreeMap<String, u64> = cache::get(BUILDERS).unwrap_or_default();
    builders.retain(|_, until_ms| clock::now_ms() < *until_ms);
    builders
}

impl Pass<'_> {
    /// A shared part looks unused between its creation and that of its first user, so nobody sweeps
    /// shared parts while a balancer is being built. The last to finish does.
    pub(super) fn while_building<T>(&self, build: impl FnOnce() -> Step<T>) -> Step<T> {
        self.set_building(true);
        let built = build();
        self.set_building(match &built {
            Err(Stop::Failed(error)) => matches!(error.cause, Cause::Busy | Cause::AlreadyExists),
            Err(Stop::Pending(_)) => true,
            Ok(_) | Err(Stop::Refused(..)) => false,
        });
        built
    }

    pub(super) fn set_building(&self, building: bool) {
        if self.cloud.is_dry_run {
            return;
        }
        let _only_editor = cache::lock(BUILDERS);
        let mut builders = builders();
        builders.remove(&self.service.uid);
        if building {
            let until_ms = clock::now_ms() + LONGEST_GAP.as_secs() * 1000;
            builders.insert(self.service.uid.clone(), until_ms);
        }
        cache::set(BUILDERS, &builders, LONGEST_GAP);
    }

    /// Unless `deleting`, a part that may not be removed is a warning, since the balancer works.
    pub(super) fn sweep(&self, deleting: bool) -> Step<()> {
        let excuse = |step: Step<()>| match step {
            Err(Stop::Failed(Error { cause: Cause::Forbidden | Cause::InUse, failure }))
                if !deleting =>
            {
                self.warn("CleanupFailed", failure.message);
                Ok(())
            }
            other => other,
        };
        self.parts.own().iter().try_for_each(|path| excuse(self.remove(path)))?;
        if builders().is_empty() {
            excuse(self.sweep_shared_check())?;
            excuse(self.sweep_shared_internal_parts(deleting))?;
        }
        Ok(())
    }

    fn is_needed(&self, path: &str) -> bool {
        self.needed.borrow().contains(path)
    }

    /// Deletes a resource if it exists, is not needed, and is not somebody else's.
    pub(super) fn remove(&self, path: &str) -> Step<()> {
        if self.is_needed(path) {
            return Ok(());
        }
        let is_firewall = path.contains("/firewalls/");
        let resource = match self.cloud.read(path) {
            read if is_firewall => self.on_shared_vpc(read, ALLOW_READING)?,
            read => read?,
        };
        let is_ours = match path == self.parts.address() {
            true => self.parts.is_own_hold(&resource),
            false => !resource.is_null() && self.parts.other_owner(&resource).is_none(),
        };
        match is_ours.then(|| self.cloud.delete(path)) {
            Some(deleted) if is_firewall => {
                self.on_shared_vpc(deleted, &self.gcloud("delete", path))
            }
            deleted => deleted.unwrap_or(Ok(())),
        }
    }

    /// The API has the last word on whether a shared part is in use.
    fn remove_shared(&self, path: &str) -> Step<()> {
        match self.remove(path) {
            Err(Stop::Failed(Error { cause: Cause::InUse, .. })) => Ok(()),
            other => other,
        }
    }

    fn list(&self, kind: &str, field: &str) -> Step<Vec<Value>> {
        self.cloud.list(&format!("{}/{kind}", self.parts.region), field)
    }

    /// `users` lists the kind of resource that can refer to the check.
    fn remove_probe(&self, probe: &Probe, users: &str) -> Step<()> {
        let uses =
            |user: &Value| items(&user["healthChecks"]).iter().any(|c| path_in(c) == probe.check);
        if self.is_needed(&probe.check) {
            return Ok(());
        }
        if !self.cloud.read(&probe.check)?.is_null()
            && !self.list(users, "healthChecks")?.iter().any(uses)
        {
            self.remove_shared(&probe.check)?;
        }
        if self.cloud.read(&probe.check)?.is_null() { self.remove(&probe.firewall) } else { Ok(()) }
    }

    fn sweep_shared_check(&self) -> Step<()> {
        self.remove_probe(&self.parts.probe(false, true), "targetPools")
    }

    fn sweep_shared_internal_parts(&self, deleting: bool) -> Step<()> {
        let probe = self.parts.probe(true, true);
        // Every shared backend service uses that check.
        if !self.cloud.read(&probe.check)?.is_null() {
            self.sweep_shared_services()?;
        }
        self.remove_probe(&probe, "backendServices")?;
        if self.manages_groups() { self.sweep_groups(deleting) } else { Ok(()) }
    }

    fn sweep_shared_services(&self) -> Step<()> {
        let services = self.list("backendServices", "name")?;
        let prefix = self.parts.shared_service_prefix();
        let paths = services.iter().map(|service| path_in(&service["selfLink"]));
        let spare: Vec<&str> =
            paths.filter(|p| p.starts_with(&prefix) && !self.is_needed(p)).collect();
        if spare.is_empty() {
            return Ok(());
        }
        let rules = self.list("forwardingRules", "backendService")?;
        let is_unused = |path: &&str| rules.iter().all(|r| path_in(&r["backendService"]) != *path);
        spare.into_iter().filter(is_unused).try_for_each(|path| self.remove_shared(path))
    }

    fn sweep_groups(&self, deleting: bool) -> Step<()> {
        let lister = if deleting { Lister::patient() } else { Lister::prompt() };
        // One zone can hold this list up. Any later pass will do, but after a deletion none may come.
        let must_finish = deleting && wish::asks_for_internal(self.service) != Some(false);
        let groups = match self.list_groups(&lister, &self.parts.group_name()) {
            Err(Stop::Failed(error)) if !must_finish && listing::is_outage(&error) => {
                if !lister.was_cut_short() {
                    self.warn("CleanupFailed", error.failure.message);
                }
                return Ok(());
            }
            groups => groups?,
        };
        self.remove_spare_groups(&groups.items)?;
        match groups.unreachable.first() {
            Some(zone) if must_finish => Err(inventory::unreachable(zone).into()),
            _ => Ok(()),
        }
    }

    fn remove_spare_groups(&self, groups: &[Value]) -> Step<()> {
        // GKE's Ingress controller uses the same groups, and gives them named ports.
        let plain = groups.iter().filter(|group| items(&group["namedPorts"]).is_empty());
        let paths = plain.map(|group| path_in(&group["selfLink"]));
        let spare: Vec<&str> = paths.filter(|path| !self.is_needed(path)).collect();
        if spare.is_empty() {
            return Ok(());
        }
        let services = self.list("backendServices", "backends/group")?;
        let backends = services.iter().flat_map(|service| items(&service["backends"]));
        let attached: Vec<&str> = backends.map(|backend| path_in(&backend["group"])).collect();
        let mut unused = spare.into_iter().filter(|path| !attached.contains(path));
        unused.try_for_each(|path| self.remove_shared(path))
    }
}
