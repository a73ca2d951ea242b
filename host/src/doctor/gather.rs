//! Reads the cluster with the operator's rights, and asks the leader if one can answer.

use std::cmp::Reverse;
use std::time::Duration;

use futures::future::try_join_all;
use itertools::Itertools;
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use k8s_openapi::api::core::v1::{ConfigMap, Event, Pod};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, Client, Resource};
use tokio::time::timeout;
use wasm_ccm_config::HostConfig;
use wasm_ccm_controllers::guard;
use wasm_ccm_kube::client::status_code;
use wasm_ccm_kube::ledger::{self, Ledger};
use wasm_ccm_rollout::saved::{self, KIND_LABEL, Status};

use super::facts::{Facts, Install, LeaseState};
use super::leader_report::LeaderReport;
use super::setup::{Setup, settings_in_pod};
use super::{Options, rights};
use crate::objects::{self, Name, PROGRAM, Workload, command_line, list, runs, text};
use crate::query::{self, Question};

const SYSTEM: &str = "kube-system";
const SERVING_CERTIFICATES: &str = "spec.signerName=kubernetes.io/kubelet-serving";
/// Longer than a holder's default time between two renewals.
const RENEWAL_GAP: Duration = Duration::from_secs(3);
/// Longer than a question waits to be taken, so that one that nobody takes is cleaned up.
const QUERY_OVERHEAD: Duration = Duration::from_secs(15);

/// Fails only if the API server does not answer, or does not know the caller.
pub async fn facts(client: &Client, namespace: &str, options: &Options) -> kube::Result<Facts> {
    // Alone, since a 401 to any other request would close the connection under this one.
    let user = match rights::own_name(client).await {
        Err(error) if matches!(status_code(&error), None | Some(401)) => return Err(error),
        user => user.unwrap_or_default(),
    };
    let now = server_time(client).await?;

    let account_namespace = options.service_account.as_ref().map(|it| &*it.namespace);
    let namespaces = distinct([Some(namespace), Some(SYSTEM), account_namespace]);
    let (workloads, nodes, events, services, control_plane, csrs) = tokio::join!(
        workloads(client, &namespaces),
        objects::nodes(client),
        events(client),
        list(client, None, ListParams::default()),
        list(client, Some(SYSTEM), ListParams::default().labels("tier=control-plane")),
        list(client, None, ListParams::default().fields(SERVING_CERTIFICATES)),
    );
    let (install, setup) =
        match workloads.iter().flatten().find(|it| it.container(PROGRAM).is_some()) {
            Some(workload) => {
                let (install, setup) = install(client, workload).await;
                (Some(install), setup)
            }
            None => (None, None),
        };

    let named = options.lease.clone().or_else(|| setup.as_ref()?.lease.clone());
    let plugin_namespace = setup.as_ref().and_then(|it| it.plugin_namespace.clone());
    let plugin_namespace = plugin_namespace.unwrap_or_else(|| namespace.to_owned());
    let ((leases, lease), statuses) =
        tokio::join!(leases(client, namespace, named), statuses(client, &plugin_namespace));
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
        credential_requests: Ok(Vec::new()),
        csrs,
    };
    if leader_may_answer(&facts) {
        facts.answer = Some(ask(client, &plugin_namespace, options.timeout).await);
    }
    if let Some(LeaderReport { setup, rights, .. }) = facts.leader_report().cloned() {
        facts.lease.clone_from(&setup.lease);
        (facts.setup, facts.rights) = (Some(setup), rights.map(Ok));
    }

    let account = options.service_account.clone().or_else(|| {
        let workload = &facts.install.as_ref()?.workload;
        let name = workload.pod.service_account_name.as_deref().unwrap_or("default");
        Some(Name::new(text(&workload.metadata.namespace), name))
    });
    let setup = facts.setup.clone().unwrap_or_else(|| Setup::minimal(facts.lease.clone()));
    if account.is_some() && (facts.rights.is_none() || options.service_account.is_some()) {
        facts.rights = Some(rights::review(client, &setup, account.as_ref()).await);
    }
    facts.holds = holds(client, setup.ledger.as_ref().or(facts.lease.as_ref())).await;
    if let Some((_, issuer)) = setup.issuer() {
        let (group, version) = issuer.api_version.split_once('/').unwrap_or_default();
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, &issuer.kind));
        let path = DynamicObject::url_path(&resource, Some(&setup.namespace));
        facts.credential_requests = objects::list_at(client, path, ListParams::default()).await;
    }
    Ok(facts)
}

/// The API server's clock, by which objects are stamped. Ours may differ.
async fn server_time(client: &Client) -> kube::Result<Timestamp> {
    let request = http::Request::get("/version").body(Vec::new().into());
    let reply = client.send(request.map_err(kube::Error::HttpError)?).await?;
    let date = reply.headers().get(http::header::DATE);
    let date = date.and_then(|date| DateTimeParser::new().parse_timestamp(date).ok());
    Ok(date.unwrap_or_else(Timestamp::now))
}

/// Asking in vain would cost the whole timeout.
pub(super) fn leader_may_answer(facts: &Facts) -> bool {
    if facts.setup.as_ref().is_some_and(|setup| setup.plugin_namespace.is_none()) {
        return false;
    }
    match facts.own_lease() {
        Some(lease) => lease.is_live && lease.other_program().is_none() && !lease.is_placeholder(),
        None if facts.leases.is_err() => true,
        None if facts.lease.is_some() => false,
        // A host without leader election leaves no Lease.
        None => facts.setup.is_some() || !facts.statuses.is_empty(),
    }
}

async fn ask(client: &Client, namespace: &str, limit: Duration) -> Result<LeaderReport, String> {
    let (question, limit) = (Question::Doctor { limit }, limit + QUERY_OVERHEAD);
    match timeout(limit, query::ask(client, namespace, &question)).await {
        Ok(answer) => answer.map_err(|error| format!("{error:#}")),
        Err(_) => Err(format!("no answer within {limit:?}")),
    }
}

fn distinct<'a>(names: impl IntoIterator<Item = Option<&'a str>>) -> Vec<&'a str> {
    names.into_iter().flatten().unique().collect()
}

/// Those that are meant to run come first, in the order of `namespaces`.
async fn workloads(client: &Client, namespaces: &[&str]) -> kube::Result<Vec<Workload>> {
    let lists = namespaces.iter().map(|namespace| objects::workloads(client, Some(namespace)));
    let mut all = try_join_all(lists).await?.concat();
    all.sort_by_key(|workload| workload.wanted_pods.unwrap_or(0) == 0);
    Ok(all)
}

async fn install(client: &Client, workload: &Workload) -> (Install, Option<Setup>) {
    let namespace = text(&workload.metadata.namespace);
    let own = ListParams::default().labels(&workload.label_selector);
    let mut pods: Vec<Pod> = list(client, Some(namespace), own).await.unwrap_or_default();
    pods.retain(|pod| pod.spec.iter().flat_map(|it| &it.containers).any(|it| runs(it, PROGRAM)));
    let mut install = Install { workload: workload.clone(), pods, ..Install::default() };

    let words = workload.container(PROGRAM).into_iter().flat_map(command_line);
    let flags: Vec<&str> = words.skip_while(|word| !word.starts_with('-')).collect();
    let settings = match settings_in_pod(&flags, namespace) {
        Ok(settings) => settings,
        Err(problem) => return (Install { wrong_flags: Some(problem), ..install }, None),
    };
    let mut config = HostConfig::default();
    if let Some(name) = &settings.host_config_map {
        let read = match Api::<ConfigMap>::namespaced(client.clone(), namespace).get(name).await {
            Ok(map) => wasm_ccm_kube::host_config::parse_map(&map.into()),
            Err(error) if status_code(&error) == Some(404) => Err("it does not exist".to_owned()),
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
    client: &Client,
    namespace: &str,
    named: Option<Name>,
) -> (kube::Result<Vec<LeaseState>>, Option<Name>) {
    let namespaces =
        distinct([Some(namespace), Some(SYSTEM), named.as_ref().map(|it| &*it.namespace)]);
    // The clock is read first, so that a slow list cannot make a Lease look old.
    let now = server_time(client).await.unwrap_or_else(|_| Timestamp::now());
    let read = async || -> kube::Result<Vec<LeaseState>> {
        let lists = namespaces.iter().map(|it| list(client, Some(it), ListParams::default()));
        let leases = try_join_all(lists).await?.into_iter().flatten();
        Ok(leases.map(|lease| LeaseState::new(lease, now)).collect())
    };
    let mut leases = match read().await {
        Ok(leases) => leases,
        Err(error) => return (Err(error), named.clone()),
    };
    let own = named.clone().or_else(|| {
        let ours = leases.iter().filter(|lease| lease.is_from_a_host());
        Some(ours.max_by_key(|lease| lease.renewed)?.name.clone())
    });
    // A holder whose clock is behind writes old times, but keeps changing them.
    if let Some(lease) = leases.iter_mut().find(|lease| own.as_ref() == Some(&lease.name))
        && !lease.is_live
        && !lease.holder.is_empty()
    {
        tokio::time::sleep(RENEWAL_GAP).await;
        let later = read().await.into_iter().flatten().find(|it| it.name == lease.name);
        if let Some(later) = later.filter(|it| it.renewed != lease.renewed) {
            *lease = LeaseState { is_live: !later.holder.is_empty(), ..later };
        }
    }
    (Ok(leases), own)
}

/// `lease` is the install's ledger or its election Lease. Without one, every install counts.
async fn holds(client: &Client, lease: Option<&Name>) -> Vec<(String, String)> {
    let namespace = lease.map_or(SYSTEM, |lease| &lease.namespace);
    // Whoever may not list Leases is told so by another check.
    let mut ledgers = Ledger::find(client, namespace).await.unwrap_or_default();
    ledgers.retain(|Ledger { install, .. }| {
        lease.is_none_or(|lease| {
            [&ledger::name(&install.name), &install.name].contains(&&lease.name)
        })
    });
    let mut described = Vec::new();
    for ledger in &ledgers {
        for (plugin, hold) in guard::holds(ledger) {
            described.push((plugin.to_string(), hold.describe(ledger, &plugin)));
        }
    }
    described
}

async fn statuses(client: &Client, plugin_namespace: &str) -> Vec<Status> {
    let namespace = saved::state_namespace(client, plugin_namespace).await;
    let labelled = ListParams::default().labels(&format!("{KIND_LABEL}=status"));
    let maps = list::<ConfigMap>(client, Some(&namespace), labelled).await;
    maps.into_iter().flatten().filter_map(|map| Status::read(&map.into())).collect()
}

async fn events(client: &Client) -> Vec<Event> {
    let about = async |kind: &str, namespace: Option<&str>| -> Vec<Event> {
        let selector = format!("type=Warning,involvedObject.kind={kind}");
        list(client, namespace, ListParams::default().fields(&selector)).await.unwrap_or_default()
    };
    // The Events of objects without a namespace are kept in `default`.
    let lists = tokio::join!(
        about("Node", Some("default")),
        about("CertificateSigningRequest", Some("default")),
        about("Service", None),
    );
    let mut events = [lists.0, lists.1, lists.2].concat();
    events.sort_by_key(|event| Reverse(event.last_timestamp.clone()));
    events
}
