//! What a host must be allowed to do, and asking the API server whether it is.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wasm_ccm_base::settings::Controller;

use super::api::{Api, Read};
use super::objects::Name;
use super::setup::Setup;

/// One verb. An empty namespace means the whole cluster, and an empty name every object.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Right {
    pub namespace: String,
    pub group: String,
    /// With its subresource, as in a Role.
    pub resource: String,
    pub name: String,
    pub verb: String,
    /// What is lost without it, if the controllers work all the same.
    pub optional: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Review {
    pub user: String,
    pub asked: usize,
    pub denied: Vec<Right>,
}

/// A row of the table from which the chart makes its roles too.
#[derive(Deserialize)]
struct Row {
    #[serde(default)]
    when: Vec<String>,
    builtin: Option<String>,
    #[serde(default)]
    group: String,
    resource: String,
    objects: Option<String>,
    verbs: Vec<String>,
    optional: Option<String>,
}

static TABLE: LazyLock<Vec<Row>> = LazyLock::new(|| {
    let text = include_str!("../../../charts/wasm-ccm/rights.yaml");
    wasm_ccm_config::yaml::parse(text).expect("the tests read rights.yaml")
});

pub fn needed(setup: &Setup) -> Vec<Right> {
    let applies = |row: &&Row| {
        (row.when.is_empty() || row.when.iter().any(|feature| is_on(setup, feature)))
            && row.builtin.as_ref().is_none_or(|name| setup.builtins.contains(name))
    };
    let mut rights = Vec::new();
    for row in TABLE.iter().filter(applies) {
        for Name { namespace, name } in objects(setup, row.objects.as_deref().unwrap_or("/")) {
            for verb in &row.verbs {
                let right = Right {
                    namespace: namespace.clone(),
                    group: row.group.clone(),
                    resource: row.resource.clone(),
                    name: name.clone(),
                    verb: verb.clone(),
                    optional: row.optional.clone(),
                };
                if !rights.contains(&right) {
                    rights.push(right);
                }
            }
        }
    }
    rights
}

fn is_on(setup: &Setup, feature: &str) -> bool {
    match Controller::ALL.into_iter().find(|controller| controller.names().contains(&feature)) {
        Some(Controller::Route | Controller::Service) if !setup.has_cloud_network => false,
        Some(controller) => setup.runs(controller),
        None if feature == "client-ca" => setup.reads_client_ca,
        None => feature == "metrics" && setup.serves_metrics,
    }
}

/// The objects that a row names, by one of the lists that the chart has too, or else outright.
fn objects(setup: &Setup, objects: &str) -> Vec<Name> {
    let own = |name: &String| Name::new(&setup.namespace, name);
    let all_in = |namespace: &String| Name::new(namespace, "");
    let split =
        |text: &str| text.split_once('/').map(|(namespace, name)| Name::new(namespace, name));
    let leases = setup.ledger.iter().chain(&setup.lease);
    match objects {
        "hostConfig" => setup.host_config_map.iter().map(own).collect(),
        "grantedSecrets" => setup.secrets.iter().map(own).collect(),
        "grantedConfigMaps" => setup
            .config_maps
            .iter()
            .filter(|it| !it.contains('*'))
            .filter_map(|it| split(it))
            .collect(),
        "pluginNamespace" => setup.plugin_namespace.iter().map(all_in).collect(),
        "stateNamespace" => setup.state_namespace.iter().map(all_in).collect(),
        "leaseNamespace" => leases.map(|lease| all_in(&lease.namespace)).collect(),
        "electionLease" => setup.lease.iter().cloned().collect(),
        "ledgerLease" => setup.ledger.iter().cloned().collect(),
        _ => split(objects).into_iter().collect(),
    }
}

/// Who the API server takes the caller for. Servers before 1.28 do not say.
pub async fn own_name(api: &Api) -> Read<String> {
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
    let reply = api.create("/apis/authentication.k8s.io/v1/selfsubjectreviews", &review).await?;
    let name = reply.pointer("/status/userInfo/username").and_then(Value::as_str);
    Ok(name.unwrap_or_default().to_owned())
}

/// The rights of `account`, or else the caller's own.
pub async fn review(api: &Api, setup: &Setup, account: Option<&Name>) -> Read<Review> {
    let rights = needed(setup);
    let answers =
        futures::future::try_join_all(rights.iter().map(|it| is_allowed(api, it, account)));
    let user = async {
        match account {
            Some(account) => user_name(account),
            None => own_name(api).await.unwrap_or_else(|_| "the leader".to_owned()),
        }
    };
    let (answers, user) = tokio::join!(answers, user);
    let asked = rights.len();
    let denied = rights.into_iter().zip(answers?).filter(|(_, allowed)| !allowed);
    Ok(Review { user, asked, denied: denied.map(|(right, _)| right).collect() })
}

fn user_name(Name { namespace, name }: &Name) -> String {
    format!("system:serviceaccount:{namespace}:{name}")
}

async fn is_allowed(api: &Api, right: &Right, account: Option<&Name>) -> Read<bool> {
    let Right { namespace, group, resource, name, verb, .. } = right;
    let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
    let attributes = json!({
        "namespace": namespace, "group": group, "resource": resource,
        "subresource": subresource, "name": name, "verb": verb,
    });
    let (kind, spec) = match account {
        None => ("SelfSubjectAccessReview", json!({"resourceAttributes": attributes})),
        Some(account) => {
            let own_group = format!("system:serviceaccounts:{}", account.namespace);
            let groups = ["system:authenticated", "system:serviceaccounts", &own_group];
            let spec = json!({"resourceAttributes": attributes, "user": user_name(account), "groups": groups});
            ("SubjectAccessReview", spec)
        }
    };
    let path = format!("/apis/authorization.k8s.io/v1/{}s", kind.to_lowercase());
    let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": kind, "spec": spec});
    Ok(api.create(&path, &review).await?.pointer("/status/allowed") == Some(&Value::Bool(true)))
}
