//! Finds the Go CCMs in a cluster, and reads what their pods name.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use wasm_ccm_base::text::printable;
use wasm_ccm_kube::node::Node;

use super::old::{Container, HELM_RELEASE, Metadata, OldCcm, Pod, Store, StoreName, WorkloadKind};
use super::upstream::{self, Upstream};
use crate::doctor::Name;
use crate::doctor::api::{Api, ReadError};

const MIRROR_POD: &str = "kubernetes.io/config.mirror";
/// They have a `--cloud-provider` too, and are no Go CCMs.
const OTHER_PROGRAMS: [&str; 4] =
    ["wasm-ccm", "kube-controller-manager", "kube-apiserver", "kubelet"];

pub struct Found {
    pub chosen: Vec<OldCcm>,
    /// Those that were not asked for, or do not run.
    pub left_out: Vec<OldCcm>,
    pub nodes: Vec<Arc<Node>>,
}

/// A Deployment or a DaemonSet.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Workload {
    metadata: Metadata,
    spec: WorkloadSpec,
    status: WorkloadStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WorkloadSpec {
    replicas: Option<u32>,
    template: Pod,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WorkloadStatus {
    observed_generation: Option<u64>,
    desired_number_scheduled: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StoreObject {
    metadata: Metadata,
    data: BTreeMap<String, String>,
}

pub async fn in_cluster(api: &Api, names: &[Name]) -> anyhow::Result<Found> {
    let (deployments, daemon_sets, pods, nodes) = tokio::try_join!(
        api.list::<Workload>("/apis/apps/v1/deployments", &[]),
        api.list::<Workload>("/apis/apps/v1/daemonsets", &[]),
        api.list::<Pod>("/api/v1/namespaces/kube-system/pods", &[]),
        api.list::<Arc<Node>>("/api/v1/nodes", &[]),
    )
    .map_err(|error| anyhow!("cannot list the workloads and Nodes: {}", error.message))?;
    let mirrors = pods.into_iter().filter(|pod| pod.metadata.annotations.contains_key(MIRROR_POD));
    let mirrors = mirrors.map(|pod| Workload {
        metadata: pod.metadata.clone(),
        spec: WorkloadSpec { replicas: None, template: pod },
        status: WorkloadStatus::default(),
    });
    let all = (deployments.into_iter().map(|it| (WorkloadKind::Deployment, it)))
        .chain(daemon_sets.into_iter().map(|it| (WorkloadKind::DaemonSet, it)))
        .chain(mirrors.map(|it| (WorkloadKind::StaticPod, it)))
        .filter_map(|(kind, workload)| recognize(kind, workload));
    let (mut chosen, left_out) = choose(all.collect(), names)?;
    for old in &mut chosen {
        for name in old.store_names() {
            if let Some(store) = read(api, &old.name.namespace, &name).await? {
                old.stores.insert(name, store);
            }
        }
    }
    Ok(Found { chosen, left_out, nodes })
}

pub fn recognize(kind: WorkloadKind, workload: Workload) -> Option<OldCcm> {
    let Workload { metadata, spec: WorkloadSpec { replicas, template: pod }, status } = workload;
    let mut containers = pod.spec.containers.iter();
    let (upstream, container) = containers.find_map(|it| Some((upstream_of(it)?, it.clone())))?;
    let selects_no_node =
        status.observed_generation.is_some() && status.desired_number_scheduled == Some(0);
    Some(OldCcm {
        upstream,
        kind,
        name: Name::new(&metadata.namespace, &metadata.name),
        release: metadata.annotations.get(HELM_RELEASE).cloned(),
        replicas,
        is_running: replicas != Some(0) && !selects_no_node,
        pod,
        container,
        stores: BTreeMap::new(),
    })
}

fn upstream_of(container: &Container) -> Option<&'static Upstream> {
    let last = |path: &str| path.rsplit('/').next().unwrap_or_default().to_owned();
    let programs = [&container.name, &container.image].into_iter().chain(container.command.first());
    let programs: Vec<String> = programs.map(|path| last(path)).collect();
    let runs = |part: &str| programs.iter().any(|program| program.contains(part));
    if OTHER_PROGRAMS.into_iter().any(runs) {
        return None;
    }
    let line = [&container.command[..], &container.args].concat().join(" ").replace('_', "-");
    let words: Vec<&str> = line.split([' ', '=', '\n']).collect();
    let named = words.windows(2).rfind(|pair| pair[0].trim_start_matches('-') == "cloud-provider");
    // Autoscalers have that flag too.
    let named = if runs("autoscaler") { None } else { named.map(|pair| pair[1]) };
    let is_its_image = |upstream: &&Upstream| {
        runs("cloud-controller-manager") && container.image.contains(upstream.image)
    };
    let by_flag = upstream::ALL.iter().find(|upstream| named == Some(upstream.name));
    by_flag.or_else(|| upstream::ALL.iter().find(is_its_image))
}

/// Those to replace, and the rest.
pub fn choose(all: Vec<OldCcm>, names: &[Name]) -> anyhow::Result<(Vec<OldCcm>, Vec<OldCcm>)> {
    ensure!(
        !all.is_empty(),
        "found no Talos, GCP, Hetzner or Proxmox CCM among the Deployments, the DaemonSets and \
         the static pods of kube-system: see docs/install.md for a new install"
    );
    if let Some(name) = names.iter().find(|name| !all.iter().any(|old| old.name == **name)) {
        let known: Vec<_> = all.iter().map(|old| old.name.to_string()).collect();
        bail!("{name} is not a Go CCM; this cluster has {}", known.join(", "));
    }
    let any_runs = all.iter().any(|old| old.is_running);
    let (mut chosen, left_out): (Vec<_>, Vec<_>) = all.into_iter().partition(|old| {
        if names.is_empty() { old.is_running || !any_runs } else { names.contains(&old.name) }
    });
    // Each control plane has a copy of a static pod.
    chosen.sort_by_key(|old| old.upstream.name);
    chosen.dedup_by(|a, b| {
        [a.kind, b.kind] == [WorkloadKind::StaticPod; 2] && a.upstream.name == b.upstream.name
    });
    Ok((chosen, left_out))
}

/// `None` if it does not exist, as an optional one may not.
async fn read(api: &Api, namespace: &str, name: &StoreName) -> anyhow::Result<Option<Store>> {
    let (resource, object) = match name {
        StoreName::Secret(object) => ("secrets", object),
        StoreName::ConfigMap(object) => ("configmaps", object),
    };
    ensure!(
        wasm_ccm_base::names::is_dns_subdomain(object),
        "{} is no valid name",
        printable(object)
    );
    let path = format!("/api/v1/namespaces/{namespace}/{resource}/{object}");
    let StoreObject { metadata, mut data } = match api.get(&path).await {
        Ok(object) => object,
        Err(error) if error.is_absent() => return Ok(None),
        Err(ReadError { code: Some(_), message }) => bail!("cannot read the {name}: {message}"),
        // The decoder's message may quote it.
        Err(_) => bail!("cannot read the {name}: the API server gave no usable answer"),
    };
    if matches!(name, StoreName::Secret(_)) {
        for value in data.values_mut() {
            let bytes = BASE64_STANDARD.decode(&*value).unwrap_or_default();
            *value = wasm_ccm_base::text::decode(&bytes).unwrap_or_default();
        }
    }
    Ok(Some(Store { data, release: metadata.annotations.get(HELM_RELEASE).cloned() }))
}
