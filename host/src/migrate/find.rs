//! Finds the Go CCMs in a cluster, and reads what their pods name.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{anyhow, bail, ensure};
use k8s_openapi::api::core::v1::{ConfigMap, Container, Pod, Secret, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use wasm_ccm_base::text::{decode, printable};
use wasm_ccm_kube::client::{describe, status_code};
use wasm_ccm_kube::node::Node;

use super::old::{OldCcm, STATIC_POD, Store, StoreName, release_of};
use crate::builtin::provider::{PROVIDERS, Provider};
use crate::objects::{self, Name, Workload, command_line, runs, text};

const MIRROR_POD: &str = "kubernetes.io/config.mirror";
/// They have a `--cloud-provider` too, and are no Go CCMs.
const OTHER_PROGRAMS: [&str; 4] =
    ["wasm-ccm", "kube-controller-manager", "kube-apiserver", "kubelet"];

pub struct Found {
    pub chosen: Vec<OldCcm>,
    /// Those that were not asked for, or do not run.
    pub left_out: Vec<OldCcm>,
    pub nodes: Vec<Arc<Node>>,
    /// Listed only if a provider leaves their balancers to another controller.
    pub services: Vec<Service>,
    /// Where the API servers listen on their own nodes.
    pub api_port: Option<i32>,
}

pub async fn in_cluster(client: &Client, names: &[Name]) -> anyhow::Result<Found> {
    let failed = |error| anyhow!("cannot list the workloads and Nodes: {}", describe(&error));
    // Alone, since a 401 closes the connection under any other request.
    let workloads = objects::workloads(client, None).await.map_err(failed)?;
    let (pods, nodes) = tokio::try_join!(
        objects::list(client, Some("kube-system"), ListParams::default()),
        objects::nodes(client),
    )
    .map_err(failed)?;
    let all = workloads.into_iter().filter_map(recognize).chain(static_pods(pods));
    let (mut chosen, left_out) = choose(all.collect(), names)?;
    for old in &mut chosen {
        for name in old.store_names() {
            if let Some(store) = read(client, &old.name.namespace, &name).await? {
                old.stores.insert(name, store);
            }
        }
    }
    let mut services = Vec::new();
    if chosen.iter().any(|old| old.upstream.balancers.is_some()) {
        let listed = objects::list(client, None, ListParams::default()).await;
        services =
            listed.map_err(|error| anyhow!("cannot list the Services: {}", describe(&error)))?;
    }
    let servers = Api::<EndpointSlice>::namespaced(client.clone(), "default");
    let api_port = servers.get("kubernetes").await.ok().and_then(|it| it.ports?.first()?.port);
    Ok(Found { chosen, left_out, nodes, services, api_port })
}

/// Each control plane has a copy of a static pod, whose name ends in that of its Node.
pub fn static_pods(pods: Vec<Pod>) -> Vec<OldCcm> {
    let mut all: Vec<OldCcm> = Vec::new();
    for mirror in pods.into_iter().filter(|pod| pod.annotations().contains_key(MIRROR_POD)) {
        let (mut metadata, pod) = (mirror.metadata, mirror.spec.unwrap_or_default());
        let node = text(&pod.node_name).to_owned();
        metadata.name = metadata.name.map(|it| it.trim_end_matches(&format!("-{node}")).to_owned());
        let pod_metadata = metadata.clone();
        let workload =
            Workload { kind: STATIC_POD, metadata, pod_metadata, pod, ..Workload::default() };
        let Some(old) = recognize(workload) else { continue };
        match all.iter_mut().find(|first| first.upstream.name == old.upstream.name) {
            Some(first) => first.nodes.push(node),
            None => all.push(OldCcm { nodes: vec![node], ..old }),
        }
    }
    all
}

pub fn recognize(workload: Workload) -> Option<OldCcm> {
    let mut containers = workload.pod.containers.iter();
    let (upstream, container) = containers.find_map(|it| Some((upstream_of(it)?, it.clone())))?;
    Some(OldCcm {
        upstream,
        name: workload.name(),
        is_running: workload.wanted_pods != Some(0),
        workload,
        nodes: Vec::new(),
        container,
        stores: BTreeMap::new(),
    })
}

fn upstream_of(container: &Container) -> Option<&'static Provider> {
    if OTHER_PROGRAMS.into_iter().any(|program| runs(container, program)) {
        return None;
    }
    let line = command_line(container).join(" ").replace('_', "-").replace(['"', '\''], "");
    let words: Vec<&str> = line.split([' ', '=', '\n']).collect();
    let named = words.windows(2).rfind(|pair| pair[0].trim_start_matches('-') == "cloud-provider");
    // Autoscalers have that flag too.
    let named = if runs(container, "autoscaler") { None } else { named.map(|pair| pair[1]) };
    let is_its_image = |upstream: &&Provider| {
        runs(container, "cloud-controller-manager")
            && text(&container.image).contains(&upstream.image)
    };
    named.and_then(Provider::named).or_else(|| PROVIDERS.iter().find(is_its_image))
}

/// Those to replace, and the rest.
pub fn choose(all: Vec<OldCcm>, names: &[Name]) -> anyhow::Result<(Vec<OldCcm>, Vec<OldCcm>)> {
    ensure!(
        !all.is_empty(),
        "found no CCM for {} among the Deployments, the DaemonSets and the static pods of \
         kube-system: see docs/install.md for a new install",
        Provider::names()
    );
    if let Some(name) = names.iter().find(|name| !all.iter().any(|old| old.name == **name)) {
        let known: Vec<_> = all.iter().map(|old| old.name.to_string()).collect();
        bail!("{name} is not a Go CCM; this cluster has {}", known.join(", "));
    }
    let any_runs = all.iter().any(|old| old.is_running);
    Ok(all.into_iter().partition(|old| {
        if names.is_empty() { old.is_running || !any_runs } else { names.contains(&old.name) }
    }))
}

/// `None` if it does not exist, as an optional one may not.
async fn read(client: &Client, namespace: &str, name: &StoreName) -> anyhow::Result<Option<Store>> {
    let (StoreName::Secret(object) | StoreName::ConfigMap(object)) = name;
    let is_valid = wasm_ccm_base::names::is_dns_subdomain(object);
    ensure!(is_valid, "{} is no valid name", printable(object));
    let read = match name {
        StoreName::ConfigMap(_) => {
            let map = Api::<ConfigMap>::namespaced(client.clone(), namespace).get(object).await;
            map.map(|it| (it.metadata, it.data.unwrap_or_default()))
        }
        StoreName::Secret(_) => {
            let secret = Api::<Secret>::namespaced(client.clone(), namespace).get(object).await;
            secret.map(|Secret { metadata, data, .. }| {
                let data = data.into_iter().flatten();
                (metadata, data.map(|(key, it)| (key, decode(&it.0).unwrap_or_default())).collect())
            })
        }
    };
    match read.map_err(|error| (status_code(&error), error)) {
        Ok((metadata, data)) => Ok(Some(Store { data, release: release_of(&metadata) })),
        Err((Some(404), _)) => Ok(None),
        Err((Some(_), error)) => bail!("cannot read the {name}: {}", describe(&error)),
        // The decoder's message may quote it.
        Err(_) => bail!("cannot read the {name}: the API server gave no usable answer"),
    }
}
