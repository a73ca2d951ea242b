//! Reads the cluster with the operator's rights, and asks the leader if one can answer.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::timeout;
use wasm_ccm_config::HostConfig;
use wasm_ccm_controllers::guard;
use wasm_ccm_kube::config_map::{self, ConfigMap};
use wasm_ccm_kube::ledger::{self, Ledger};
use wasm_ccm_kube::node::Node;
use wasm_ccm_rollout::saved::{self, KIND_LABEL, Status};

use super::Options;
use super::api::{Api, Read};
use super::facts::{Facts, Install};
use super::inside::Account;
use super::objects::{Event, Lease, Name, Workload};
use super::rights;
use super::setup::{Setup, settings_in_pod};
use crate::query::{self, Question};

const SYSTEM: &str = "kube-system";
/// Longer than a holder's default time between two renewals.
const RENEWAL_GAP: Duration = Duration::from_secs(3);
/// Longer than a question waits to be taken, so that one that nobody takes is cleaned up.
const QUERY_OVERHEAD: Duration = Duration::from_secs(15);

/// Fails only if the API server does not answer, or does not know the caller.
pub async fn facts(client: kube::Client, options: &Options) -> Read<Facts> {
    let api = &Api { client, timeout: options.timeout };
    let (now, user) = tokio::join!(api.now(), rights::own_name(api));
    let (now, user) = match user {
        Err(error) if error.code == Some(401) => return Err(error),
        user => (now?, user.unwrap_or_default()),
    };

    let account_namespace = options.service_account.as_ref().map(|it| &*it.namespace);
    let namespaces = distinct([Some(&*options.namespace), Some(SYSTEM), account_namespace]);
    let (workloads, nodes, events, services, control_plane, csrs) = tokio::join!(
        workloads(api, &namespaces),
        api.list::<Arc<Node>>("/api/v1/nodes", &[]),
        events(api),
        api.list("/api/v1/services", &[]),
        api.list("/api/v1/namespaces/kube-system/pods", &[("labelSelector", "tier=control-plane")]),
        api.list(
            "/apis/certificates.k8s.io/v1/certificatesigningrequests",
            &[("fieldSelector", "spec.signerName=kubernetes.io/kubelet-serving")],
        ),
    );
    let (install, setup) = match workloads.iter().flatten().find(|it| it.host_container().is_some())
    {
        Some(workload) => {
            let (install, setup) = install(api, workload).await;
            (Some(install), setup)
        }
        None => (None, None),
    };

    let named = options.lease.clone().or_else(|| setup.as_ref()?.lease.clone());
    let plugin_namespace = setup.as_ref().and_then(|it| it.plugin_namespace.clone());
    let plugin_namespace = plugin_namespace.unwrap_or_else(|| options.namespace.clone());
    let ((leases, lease), statuses) =
        tokio::join!(leases(api, &options.namespace, named), statuses(api, &plugin_namespace));
    let mut facts = Facts {
        now,
        patience: options.patience,
        user,
        workloads,
        install,
        setup,
        leases,
        lease,
        answer: None,
        rights: None,
        statuses,
        nodes,
        events,
        services,
        holds: Vec::new(),
        control_plane,
        talos_accounts: Ok(Vec::new()),
        csrs,
    };
    if leader_may_answer(&facts) {
        facts.answer = Some(ask(api, &plugin_namespace).await);
    }
    if let Some(Account { setup, rights, .. }) = facts.account().cloned() {
        facts.lease.clone_from(&setup.lease);
        (facts.setup, facts.rights) = (Some(setup), rights.map(Ok));
    }

    let account = options.service_account.clone().or_else(|| {
        let Workload { metadata, spec, .. } = &facts.install.as_ref()?.workload;
        let name = spec.template.spec.service_account_name.as_deref().unwrap_or("default");
        Some(Name::new(&metadata.namespace, name))
    });
    let setup = facts.setup.clone().unwrap_or_else(|| Setup::minimal(facts.lease.clone()));
    if account.is_some() && (facts.rights.is_none() || options.service_account.is_some()) {
        facts.rights = Some(rights::review(api, &setup, account.as_ref()).await);
    }
    facts.holds = holds(api, setup.ledger.as_ref().or(facts.lease.as_ref())).await;
    if setup.uses_talos() {
        facts.talos_accounts =
            api.list_in("talos.dev/v1alpha1", "serviceaccounts", &[&setup.namespace]).await;
    }
    Ok(facts)
}

/// Asking in vain would cost the whole timeout.
pub(super) fn leader_may_answer(facts: &Facts) -> bool {
    if facts.setup.as_ref().is_some_and(|setup| setup.plugin_namespace.is_none()) {
        return false;
    }
    match facts.own_lease() {
        Some(lease) => lease.is_live && lease.stranger().is_none() && !lease.is_placeholder(),
        None if facts.leases.is_err() => true,
        None if facts.lease.is_some() => false,
        // A host without leader election leaves no Lease.
        None => facts.setup.is_some() || !facts.statuses.is_empty(),
    }
}

async fn ask(api: &Api, namespace: &str) -> Result<Account, String> {
    let question = Question::Doctor { limit: api.timeout };
    let limit = api.timeout + QUERY_OVERHEAD;
    match timeout(limit, query::ask(&api.client, namespace, &question)).await {
        Ok(answer) => answer.map_err(|error| format!("{error:#}")),
        Err(_) => Err(format!("no answer within {limit:?}")),
    }
}

fn distinct<'a>(names: impl IntoIterator<Item = Option<&'a str>>) -> Vec<&'a str> {
    let mut distinct = Vec::new();
    for name in names.into_iter().flatten() {
        if !distinct.contains(&name) {
            distinct.push(name);
        }
    }
    distinct
}

/// Those that are meant to run come first, in the order of `namespaces`.
async fn workloads(api: &Api, namespaces: &[&str]) -> Read<Vec<Workload>> {
    let list = async |kind: &'static str| -> Read<Vec<Workload>> {
        let found = api.list_in::<Workload>("apps/v1", &format!("{kind}s"), namespaces).await?;
        Ok(found.into_iter().map(|workload| workload.of_kind(kind)).collect())
    };
    let (mut all, sets) = tokio::try_join!(list("deployment"), list("daemonset"))?;
    all.extend(sets);
    let place = |it: &Workload| namespaces.iter().position(|name| *name == it.metadata.namespace);
    all.sort_by_key(|it| (it.wanted_pods() == 0, place(it)));
    Ok(all)
}

async fn install(api: &Api, workload: &Workload) -> (Install, Option<Setup>) {
    let namespace = &workload.metadata.namespace;
    let mut install = Install { workload: workload.clone(), ..Install::default() };
    let path = format!("/api/v1/namespaces/{namespace}/pods");
    install.pods =
        api.list(&path, &[("labelSelector", &workload.label_selector())]).await.unwrap_or_default();
    install.pods.retain(|pod| pod.spec.containers.iter().any(|container| container.is_host()));

    let flags = workload.host_container().map(|container| container.flags()).unwrap_or_default();
    let settings = match settings_in_pod(&flags, namespace) {
        Ok(settings) => settings,
        Err(problem) => return (Install { wrong_flags: Some(problem), ..install }, None),
    };
    let mut config = HostConfig::default();
    if let Some(name) = &settings.host_config_map {
        let read = match api.get(&format!("{}/{name}", config_map::path(namespace))).await {
            Ok(map) => wasm_ccm_kube::host_config::parse_map(&map),
            Err(error) if error.is_absent() => Err("it does not exist".to_owned()),
            Err(_) => Ok(HostConfig::default()),
        };
        match read {
            Ok(read) => config = read,
            Err(problem) => install.wrong_config = Some((Name::new(namespace, name), problem)),
        }
    }
    (install, Some(Setup::new(&settings, &config)))
}

/// The Leases, and the name of the host's: `named`, else the one that a wasm-ccm renewed last.
async fn leases(
    api: &Api,
    namespace: &str,
    named: Option<Name>,
) -> (Read<Vec<Lease>>, Option<Name>) {
    let namespaces =
        distinct([Some(namespace), Some(SYSTEM), named.as_ref().map(|it| &*it.namespace)]);
    let list = || api.list_in::<Lease>("coordination.k8s.io/v1", "leases", &namespaces);
    // The clock is read first, so that a slow list cannot make a Lease look old.
    let now = api.now().await.unwrap_or_else(|_| Timestamp::now());
    let mut leases = match list().await {
        Ok(leases) => leases,
        Err(error) => return (Err(error), named.clone()),
    };
    let own = named.clone().or_else(|| {
        let ours = leases.iter().filter(|lease| lease.is_from_a_host());
        Some(ours.max_by_key(|lease| lease.spec.renew_time)?.metadata.full_name())
    });
    for lease in leases.iter_mut().filter(|lease| lease.is_held()) {
        let age = now.as_second() - lease.spec.renew_time.as_second();
        lease.is_live = age <= lease.spec.lease_duration_seconds;
        // A holder whose clock is behind writes old times, but keeps changing them.
        if !lease.is_live && own == Some(lease.metadata.full_name()) {
            tokio::time::sleep(RENEWAL_GAP).await;
            let later =
                list().await.into_iter().flatten().find(|it| it.metadata.uid == lease.metadata.uid);
            if let Some(later) = later.filter(|it| it.spec.renew_time != lease.spec.renew_time) {
                *lease = Lease { is_live: later.is_held(), ..later };
            }
        }
    }
    (Ok(leases), own)
}

/// `lease` is the install's ledger or its election Lease. Without one, every install counts.
async fn holds(api: &Api, lease: Option<&Name>) -> Vec<(String, String)> {
    let namespace = lease.map_or(SYSTEM, |lease| &lease.namespace);
    // Whoever may not list Leases is told so by another check.
    let Ok(Ok(ledgers)) = timeout(api.timeout, Ledger::find(&api.client, namespace)).await else {
        return Vec::new();
    };
    let mut described = Vec::new();
    for ledger in ledgers {
        let names = [ledger::name(&ledger.install.name), ledger.install.name.clone()];
        if lease.is_none_or(|lease| names.contains(&lease.name)) {
            let holds = guard::holds(&ledger).into_iter();
            described.extend(
                holds.map(|(plugin, hold)| (plugin.to_string(), hold.describe(&ledger, &plugin))),
            );
        }
    }
    described
}

async fn statuses(api: &Api, plugin_namespace: &str) -> Vec<Status> {
    let found = timeout(api.timeout, saved::state_namespace(&api.client, plugin_namespace)).await;
    let Ok(namespace) = &found else { return Vec::new() };
    let selector = format!("{KIND_LABEL}=status");
    let maps =
        api.list::<ConfigMap>(&config_map::path(namespace), &[("labelSelector", &selector)]).await;
    maps.iter().flatten().filter_map(Status::read).collect()
}

async fn events(api: &Api) -> Vec<Event> {
    let about = async |kind: &str, path: &str| -> Vec<Event> {
        let selector = format!("type=Warning,involvedObject.kind={kind}");
        api.list(path, &[("fieldSelector", &selector)]).await.unwrap_or_default()
    };
    // The Events of objects without a namespace are kept in `default`.
    let default = "/api/v1/namespaces/default/events";
    let lists = tokio::join!(
        about("Node", default),
        about("CertificateSigningRequest", default),
        about("Service", "/api/v1/events"),
    );
    let mut events = [lists.0, lists.1, lists.2].concat();
    events.sort_by_key(|event| Reverse(event.last_timestamp));
    events
}
