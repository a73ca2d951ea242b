//! What a host must be allowed to do, and asking the API server whether it is.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::api::{Api, Seen};
use super::objects::Name;
use super::setup::Setup;
use crate::settings::Controller;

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

/// The chart's `_rules.tpl` gives these; an end-to-end test holds the two together.
pub fn needed(setup: &Setup) -> Vec<Right> {
    use Controller::{Csr, Ipam, Lifecycle, Node, Route, Service};
    const ANYWHERE: (&str, &str) = ("", "");
    const CERTIFICATES: &str = "certificates.k8s.io";
    let mut rights = Vec::new();
    let mut add = |verbs: &str,
                   group: &str,
                   resource: &str,
                   (namespace, name): (&str, &str),
                   optional: Option<&str>| {
        rights.extend(verbs.split(' ').map(|verb| Right {
            namespace: namespace.to_owned(),
            group: group.to_owned(),
            resource: resource.to_owned(),
            name: name.to_owned(),
            verb: verb.to_owned(),
            optional: optional.map(str::to_owned),
        }));
    };

    add("get list watch", "", "nodes", ANYWHERE, None);
    if [Node, Lifecycle, Ipam].into_iter().any(|it| setup.runs(it)) {
        add("patch", "", "nodes", ANYWHERE, None);
    }
    if setup.runs(Lifecycle) {
        add("delete", "", "nodes", ANYWHERE, None);
    }
    if setup.runs(Node) || (setup.runs(Route) && setup.has_cloud_network) {
        add("patch", "", "nodes/status", ANYWHERE, None);
    }
    if setup.runs(Service) && setup.has_cloud_network {
        add("list watch", "", "services", ANYWHERE, None);
        add("patch", "", "services/status", ANYWHERE, None);
        for map in setup
            .config_maps
            .iter()
            .filter(|map| !map.contains('*'))
            .filter_map(|map| map.split_once('/'))
        {
            add("get", "", "configmaps", map, None);
        }
    }
    if setup.runs(Csr) {
        add("list watch", CERTIFICATES, "certificatesigningrequests", ANYWHERE, None);
        add("update", CERTIFICATES, "certificatesigningrequests/approval", ANYWHERE, None);
        add("approve", CERTIFICATES, "signers", ("", "kubernetes.io/kubelet-serving"), None);
    }
    if let Some(Name { namespace, name }) = &setup.lease {
        add("create", "coordination.k8s.io", "leases", (namespace, ""), None);
        add("get update", "coordination.k8s.io", "leases", (namespace, name), None);
    }
    if let Some(name) = &setup.host_config_map {
        add("list watch", "", "configmaps", (&setup.namespace, name), None);
    }
    if let Some(namespace) = &setup.plugin_namespace {
        add("list watch create update patch delete", "", "configmaps", (namespace, ""), None);
    }
    for secret in &setup.secrets {
        add("get", "", "secrets", (&setup.namespace, secret), None);
    }

    add("create patch", "", "events", ANYWHERE, Some("no Event says why something waits"));
    if setup.serves_metrics {
        let loss = Some("/metrics cannot check its callers");
        add("create", "authentication.k8s.io", "tokenreviews", ANYWHERE, loss);
        add("create", "authorization.k8s.io", "subjectaccessreviews", ANYWHERE, loss);
    }
    if setup.uses_talos {
        let loss = Some("talos.default is found only through cluster DNS");
        add("list", "discovery.k8s.io", "endpointslices", ("default", ""), loss);
    }
    rights
}

/// Who the API server takes the caller for. Servers before 1.28 do not say.
pub async fn own_name(api: &Api) -> Seen<String> {
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
    let reply = api.create("/apis/authentication.k8s.io/v1/selfsubjectreviews", &review).await?;
    let name = reply.pointer("/status/userInfo/username").and_then(Value::as_str);
    Ok(name.unwrap_or_default().to_owned())
}

/// The rights of `account`, or else the caller's own.
pub async fn review(api: &Api, setup: &Setup, account: Option<&Name>) -> Seen<Review> {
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

async fn is_allowed(api: &Api, right: &Right, account: Option<&Name>) -> Seen<bool> {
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
