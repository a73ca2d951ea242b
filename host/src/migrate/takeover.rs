//! Decides the values, the steps and the differences. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{bail, ensure};
use serde_json::{Value, json};
use wasm_ccm_base::settings::Controller::{self, Ipam, Lifecycle, Node, Route, Service};

use super::config::Config;
use super::find::Found;
use super::flags::Flags;
use super::old::{OldCcm, StoreName, WorkloadKind};
use super::report::Report;
use super::upstream::FRAMEWORK_DIFFERENCES;
use crate::doctor::report::some_of;

const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
const KUBECONFIG_FLAGS: [&str; 3] =
    ["kubeconfig", "authentication-kubeconfig", "authorization-kubeconfig"];
/// The chart sets these itself, from values that are decided one by one.
const CHART_FLAGS: [&str; 9] = [
    "cloud-provider",
    "cloud-config",
    "controllers",
    "configure-cloud-routes",
    "secure-port",
    "leader-elect",
    "leader-elect-resource-lock",
    "leader-elect-resource-name",
    "leader-elect-resource-namespace",
];

/// One of the CCMs that are replaced.
pub struct Part<'a> {
    pub old: &'a OldCcm,
    pub flags: Flags,
}

/// A provider that the release will run, for the preview.
pub struct Provider<'a> {
    pub old: &'a OldCcm,
    pub config: Config,
    /// Credential sources, each bound to a Secret's `NAME/KEY`.
    pub secrets: BTreeMap<String, String>,
}

#[derive(Default)]
pub struct Takeover<'a> {
    pub report: Report,
    /// The `provider`, then any `lifecycleProvider`.
    pub providers: Vec<Provider<'a>>,
    pub controllers: BTreeSet<Controller>,
    /// The flags that are carried over, each with the CCM that has it.
    pub flags: BTreeMap<String, (String, &'a OldCcm)>,
    /// The old Secrets and ConfigMaps that the release goes on using.
    pub in_use: Vec<(&'a OldCcm, StoreName)>,
}

pub fn decide(found: &Found) -> anyhow::Result<Takeover<'_>> {
    let (parts, providers) = arrange(&found.chosen)?;
    let first = &parts[0];
    let mut takeover = Takeover::default();
    takeover.report.replaces = parts.iter().map(|part| part.old.to_string()).collect();
    // Credentials cannot leave their namespace, and the last provider has those that are not issued.
    takeover.report.namespace = parts[providers - 1].old.name.namespace.clone();
    takeover.choose_controllers(&parts, providers)?;
    for part in &parts {
        takeover.carry_flags(part, first);
    }
    takeover.place(first);
    for part in &parts[..providers] {
        takeover.carry_provider(part, std::ptr::eq(part, first))?;
    }
    takeover.announce(&parts, providers, found);
    takeover.list_steps(&parts);
    Ok(takeover)
}

/// The `provider` first, and how many of the parts stay providers.
fn arrange(chosen: &[OldCcm]) -> anyhow::Result<(Vec<Part<'_>>, usize)> {
    let parts = chosen.iter().map(|old| Ok(Part { old, flags: Flags::of(old)? }));
    let mut parts = parts.collect::<anyhow::Result<Vec<_>>>()?;
    let is_cloud = |part: &Part| part.old.upstream.provider_ids.is_some();
    parts.sort_by_key(is_cloud);
    match &parts[..] {
        [_] => Ok((parts, 1)),
        [system, cloud] if !is_cloud(system) && is_cloud(cloud) => {
            if [Node, Ipam].iter().any(|it| system.flags.controllers.contains(it)) {
                return Ok((parts, 2));
            }
            // It only approves certificates, which the host does with any provider.
            parts.reverse();
            Ok((parts, 1))
        }
        _ => {
            let names: Vec<_> = chosen.iter().map(|old| old.name.to_string()).collect();
            bail!(
                "one release replaces one CCM, or Talos's and one cloud's: name which of {} to \
                 replace, and add any other provider under `plugins`",
                names.join(", ")
            )
        }
    }
}

impl<'a> Takeover<'a> {
    pub fn set(&mut self, path: &[&str], value: impl Into<Value>) {
        *self.entry(path) = value.into();
    }

    /// Adds to a list, once.
    pub fn add(&mut self, path: &[&str], value: impl Into<Value>) {
        let (list, value) = (self.entry(path), value.into());
        match list.as_array_mut() {
            Some(list) if list.contains(&value) => {}
            Some(list) => list.push(value),
            None => *list = json!([value]),
        }
    }

    fn entry(&mut self, path: &[&str]) -> &mut Value {
        path.iter().fold(&mut self.report.values, |value, key| &mut value[*key])
    }

    pub fn step(&mut self, text: impl Into<String>) {
        self.report.steps.push(text.into());
    }

    pub fn differs(&mut self, text: impl Into<String>) {
        let text = text.into();
        if !self.report.differences.contains(&text) {
            self.report.differences.push(text);
        }
    }

    fn choose_controllers(&mut self, parts: &[Part], providers: usize) -> anyhow::Result<()> {
        self.set(&["provider"], parts[0].old.upstream.name);
        self.controllers = parts.iter().flat_map(|it| &it.flags.controllers).copied().collect();
        ensure!(!self.controllers.is_empty(), "{} runs no controller", parts[0].old);
        for controller in self.controllers.clone() {
            self.add(&["enabledControllers"], controller.names()[1]);
        }
        if let [_, cloud] = &parts[..providers] {
            self.set(&["lifecycleProvider"], cloud.old.upstream.name);
            for controller in [Lifecycle, Route, Service] {
                let is_its_work = cloud.old.upstream.controllers.contains(&controller);
                if is_its_work && !self.controllers.contains(&controller) {
                    self.add(&["enabledControllers"], format!("-{}", controller.names()[1]));
                }
            }
        }
        Ok(())
    }

    fn carry_flags(&mut self, Part { old, flags }: &Part<'a>, first: &Part) {
        let runs = |any: &[Controller]| any.iter().any(|it| flags.controllers.contains(it));
        for (name, value) in &flags.given {
            // Hetzner's manifests ask for pod ranges that its binary never assigns.
            let has_effect = match name.as_str() {
                "cluster-cidr" => runs(&[Route, Ipam]),
                "cluster-name" => runs(&[Route, Service]),
                "service-cluster-ip-range" => runs(&[Ipam]),
                _ if name.contains("cidr-") || name == "allocate-node-cidrs" => runs(&[Ipam]),
                // The probes go to 127.0.0.1 on the host's network, else to the pod's address.
                "bind-address" => first.old.pod.spec.host_network && value == "127.0.0.1",
                name => !CHART_FLAGS.contains(&name) && !KUBECONFIG_FLAGS.contains(&name),
            };
            match self.flags.get(name) {
                _ if !has_effect => continue,
                _ if value.contains('@') => {
                    self.step(format!("Add --{name} to extraArgs: it may hold a password."));
                    continue;
                }
                Some((kept, _)) if kept != value && name != "v" => {
                    self.differs(format!("--{name} is {kept}, though {old} has {value}."));
                    continue;
                }
                Some(_) => continue,
                None => self.flags.insert(name.clone(), (value.clone(), *old)),
            };
            match (name.as_str(), value.parse::<u32>()) {
                ("v", Ok(level)) => self.set(&["logVerbosityLevel"], level),
                ("cluster-cidr", _) => self.set(&["clusterCIDR"], value.as_str()),
                _ => self.add(&["extraArgs"], format!("--{name}={value}")),
            }
        }

        let mut idle = Vec::new();
        for name in flags.ignored.iter().chain(&flags.unknown) {
            match old.upstream.lost_flags.iter().find(|(lost, _)| lost == name) {
                Some((_, advice)) => self.differs(format!("--{name} has no effect: {advice}.")),
                None if flags.unknown.contains(name) => self.differs(format!(
                    "--{name} is unknown to wasm-ccm, so whatever it did for {old} stops."
                )),
                None => idle.push(format!("--{name}")),
            }
        }
        if !idle.is_empty() {
            self.differs(format!("These flags mean nothing here: {}.", idle.join(" ")));
        }
    }

    /// The pods run where and how the old ones do, since that is known to work.
    fn place(&mut self, Part { old, flags }: &Part) {
        let spec = &old.pod.spec;
        self.set(&["hostNetwork"], spec.host_network);
        for field in ["affinity", "tolerations", "dnsPolicy", "dnsConfig", "priorityClassName"] {
            if let Some(value) = spec.rest.get(field) {
                self.set(&[field], value.clone());
            }
        }
        match old.replicas {
            Some(replicas) => self.set(&["replicaCount"], replicas.max(1)),
            None => self.set(&["daemonSet", "enabled"], true),
        }
        if old.kind == WorkloadKind::StaticPod {
            self.step("Set nodeSelector if the control planes lack the label that values.yaml of the chart selects.");
        } else {
            // Helm merges maps, so the chart's own entry has to be taken out.
            self.set(&["nodeSelector", CONTROL_PLANE], Value::Null);
            for (label, value) in &spec.node_selector {
                self.set(&["nodeSelector", label], value.as_str());
            }
        }

        if flags.get("kubeconfig").is_some() {
            let server = if spec.host_network { "127.0.0.1:6443" } else { "its Service" };
            self.differs(format!(
                "The pods reach the API server at {server} as their ServiceAccount, and not by --kubeconfig. apiServer.host and apiServer.port name another address."
            ));
        } else {
            self.set(&["apiServer", "inCluster"], true);
        }
        if let Some(address) = flags.settings.serving.address {
            self.set(&["service", "port"], address.port());
            self.set(&["service", "containerPort"], address.port());
        } else {
            self.differs("The pods listen on port 10258, which their probes need.");
        }
        let name = flags.get("leader-elect-resource-name").unwrap_or("cloud-controller-manager");
        self.set(&["leaderElection", "leaseName"], name);
        if let Some(namespace) = flags.get("leader-elect-resource-namespace") {
            self.set(&["leaderElection", "leaseNamespace"], namespace);
        }
    }

    fn carry_provider(&mut self, part: &Part<'a>, is_first: bool) -> anyhow::Result<()> {
        let old = part.old;
        // Volumes that other values stand for.
        let mut replaced: Vec<&Value> = Vec::new();
        let kubeconfigs =
            KUBECONFIG_FLAGS.iter().filter_map(|flag| old.file(part.flags.get(flag)?));
        replaced.extend(kubeconfigs.filter(|file| file.is_alone).map(|file| file.volume));
        let config = self.carry_config(part, &mut replaced)?;
        let secrets = self.carry_credentials(old, &mut replaced);
        self.carry_variables(old, is_first);
        self.carry_volumes(old, &replaced)?;
        for alias in &old.pod.spec.host_aliases {
            self.add(&["hostAliases"], alias.clone());
        }
        self.providers.push(Provider { old, config, secrets });
        Ok(())
    }

    fn announce(&mut self, parts: &[Part], providers: usize, found: &Found) {
        match (parts, providers) {
            ([first, cloud], 2) => self.announce_chain(first.old, cloud.old, found),
            ([first, second], _) => self.differs(format!(
                "Nothing asks {} any more: certificates are judged by what {} knows.",
                second.old.upstream.name, first.old.upstream.name
            )),
            _ => {}
        }
        let upstreams = parts[..providers].iter().map(|part| part.old.upstream);
        let own = upstreams.clone().flat_map(|upstream| upstream.differences);
        for (controller, text) in FRAMEWORK_DIFFERENCES.iter().chain(own) {
            if self.controllers.contains(controller) {
                self.differs(*text);
            }
        }
        for Part { old, .. } in parts {
            self.announce_pod(old);
        }
        for old in &found.left_out {
            let state = if old.is_running { "was not named" } else { "does not run" };
            self.differs(format!("Nothing replaces {old}, which {state}. Name it to include it."));
        }
        for upstream in upstreams {
            self.differs(format!("Rarer cases are in {}.", upstream.manual));
        }
    }

    fn announce_chain(&mut self, first: &OldCcm, cloud: &OldCcm, found: &Found) {
        let (describer, lifecycle_provider) = (first.upstream.name, cloud.upstream.name);
        self.differs(format!(
            "Addresses come from {describer}, and provider IDs from {lifecycle_provider}. Nodes get the labels of both, and a new one waits until both have found it. If some machines are not {lifecycle_provider}'s, give it plugins.{lifecycle_provider}.nodeSelector, which a provider with a whole config file cannot have."
        ));
        self.differs(format!(
            "The pods run where those of {first} do, and must reach {lifecycle_provider} from there."
        ));
        let prefixes = cloud.upstream.provider_ids.unwrap_or_default();
        let is_foreign = |id: &str| !prefixes.iter().any(|prefix| id.starts_with(prefix));
        let foreign =
            found.nodes.iter().filter(|it| it.provider_id.as_deref().is_some_and(is_foreign));
        let foreign: Vec<&str> = foreign.map(|node| &*node.name).collect();
        if !foreign.is_empty() {
            self.differs(format!(
                "These Nodes keep a provider ID that {lifecycle_provider} cannot read, so they stay when their machines go, until they register again: {}.",
                some_of(&foreign)
            ));
        }
    }

    /// Containers and annotations may hold secrets, so only their names are printed.
    fn announce_pod(&mut self, old: &OldCcm) {
        let is_own = |key: &&str| {
            !["checksum/", "kubectl.kubernetes.io/", "kubernetes.io/config."]
                .iter()
                .any(|prefix| key.starts_with(prefix))
        };
        let (spec, metadata) = (&old.pod.spec, &old.pod.metadata);
        let sidecars = spec.containers.iter().filter(|it| it.name != old.container.name);
        let lists: [(&str, Vec<&str>); 4] = [
            ("initContainers", spec.init_containers.iter().map(|it| &*it.name).collect()),
            (
                "podAnnotations",
                metadata.annotations.keys().map(|it| &**it).filter(is_own).collect(),
            ),
            ("", sidecars.map(|it| &*it.name).collect()),
            ("podLabels", metadata.labels.keys().map(|it| &**it).collect()),
        ];
        for (value, names) in lists.into_iter().filter(|(_, names)| !names.is_empty()) {
            let names = names.join(", ");
            match value {
                "" => self.differs(format!("The other containers of {old} are gone: {names}.")),
                "podLabels" => self.differs(format!(
                    "The pods have labels, an account and a Service of their own. Update each monitor and NetworkPolicy that selects {old} by {names}."
                )),
                _ => self.step(format!("Copy to {value} what {old} needs of: {names}.")),
            }
        }
    }

    fn list_steps(&mut self, parts: &[Part]) {
        let lease = |part: &Part| {
            let election = part.flags.settings.election.as_ref();
            election.map(|it| (it.namespace.clone(), it.name.clone()))
        };
        let (sharing, apart): (Vec<_>, Vec<_>) = parts
            .iter()
            .filter(|part| part.old.is_running)
            .partition(|part| lease(part).is_some() && lease(part) == lease(&parts[0]));
        for Part { old, .. } in apart {
            let command = old.stop_command();
            self.step(format!("Stop {old}, which shares no Lease with wasm-ccm: {command}"));
        }
        let namespace = self.report.namespace.clone();
        self.step(format!(
            "helm install wasm-ccm charts/wasm-ccm --namespace {namespace} --values THIS_FILE --set image.repository=IMAGE"
        ));
        for Part { old, .. } in sharing {
            let command = old.stop_command();
            self.step(format!("Stop {old}, so that wasm-ccm gets the Lease: {command}"));
        }
        self.step(format!("wasm-ccm doctor --namespace {namespace}"));

        let mut kept = BTreeSet::new();
        for (old, name) in self.in_use.clone() {
            let Some(store) = old.stores.get(&name) else { continue };
            if kept.insert(name.to_string())
                && old.release.is_some()
                && store.release == old.release
            {
                self.step(format!(
                    "Copy the {name} under a new name, and put that name into these values: `helm uninstall` of the old release deletes it."
                ));
            }
        }
        let kept: Vec<_> = kept.into_iter().map(|name| format!("the {name}")).collect();
        self.step(if kept.is_empty() {
            "Uninstall what was replaced.".to_owned()
        } else {
            format!("Uninstall what was replaced. wasm-ccm still reads {}.", kept.join(" and "))
        });
    }
}
