//! The host config, and each plugin's good and broken versions.

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};
use wasm_ccm_sim::{gce, proxmox};

use crate::fixtures;
use crate::history::Swap;
use crate::settings::*;
use crate::world::{World, apply};

/// Services of this class go to Hetzner, and the others to GCE.
pub const HCLOUD_CLASS: &str = "soak.test/hcloud";

/// The plugins whose version shows on Nodes.
#[derive(Clone, Copy)]
pub enum Swapped {
    /// `rules`, as a required policy.
    Policy,
    /// `talos`.
    Provider,
}

#[derive(Clone, Copy, Debug)]
pub enum Flaw {
    /// Its config is refused.
    Config,
    /// Its code is no component.
    Code,
    /// It asks for what its grant lacks.
    Grant,
    /// It loads, and would do harm.
    Trial,
}

impl Swapped {
    pub fn label(self) -> &'static str {
        match self {
            Self::Policy => POLICY_LABELS[0],
            Self::Provider => PROVIDER_LABEL,
        }
    }
}

pub async fn install(world: &World) {
    world.plane.set_host_config(&host_config(world).to_string()).await;
    swap(world, Swapped::Policy, None).await;
    swap(world, Swapped::Provider, None).await;
    apply_cloud_providers(world, "first").await;
    apply_racks(world).await;
    let unruly = fixtures::component("unruly").await;
    let manifest = json!({"roles": ["policy"], "order": 200});
    apply_plugin(world, "unruly", manifest, "value=tame", Some(&unruly)).await;
}

fn host_config(world: &World) -> Value {
    let urls = ["http://127.0.0.1:*", "https://127.0.0.1:*"];
    let all_roles = ["instances", "lifecycle", "routes", "load-balancers"];
    json!({
        "lifecycle": {
            "gracePeriod": format!("{GRACE_PERIOD}s"),
            "confirmAfter": format!("{CONFIRM_AFTER}s"),
            "budget": {"nodes": BUDGET, "percent": 0, "refill": format!("{BUDGET_REFILL}s")},
        },
        "grants": {
            "gce": {
                "trust": ["builtin:gce"], "roles": all_roles, "urls": urls,
                "credentials": ["metadata:google"], "env": ["GCE_METADATA_HOST"],
                "configMaps": ["kube-system/ingress-uid"], "maxDisruptedPercent": GCE_SHARE,
            },
            "hcloud": {
                "trust": ["builtin:hcloud"], "roles": all_roles, "urls": urls,
                "credentials": ["env-file:HCLOUD_TOKEN_FILE"], "env": ["HCLOUD_*", "ROBOT_*"],
            },
            "proxmox": {
                "trust": ["builtin:proxmox"], "roles": ["lifecycle"], "urls": urls,
                "credentials": [format!("file:{}/proxmox-*", world.clouds.files.path().display())],
            },
            "talos": {
                "trust": ["builtin:talos"], "roles": ["instances"], "urls": urls,
                "credentials": ["env-file:TALOSCONFIG"],
                "labels": ["node.cloudprovider.kubernetes.io/*"],
            },
            "team": {"required": true, "taints": [JOIN_TAINT]},
            "racks": {"taints": [RACKLESS_TAINT]},
            "unruly": {"limits": {"deadline": "3s"}},
        },
    })
}

/// It is never edited, and comes before the policy that is.
async fn apply_racks(world: &World) {
    let selector = format!("{POOL_LABEL} in (gce,hcloud)");
    let manifest = json!({"source": "builtin:rules", "order": 50, "nodeSelector": selector});
    let rules = json!({"transformations": [
        {"when": "has(instance.tags.rack)", "labels": {RACK_LABEL: {"cel": "instance.tags.rack"}}},
        {
            "when": "!has(instance.tags.rack)",
            "taints": {RACKLESS_TAINT: "NoExecute"}, "keepTaints": true,
        },
    ]});
    apply_plugin(world, "racks", manifest, &rules.to_string(), None).await;
}

/// A new `edition` makes a new version of each, which does the same as the last.
pub async fn apply_cloud_providers(world: &World, edition: &str) {
    let clouds = &world.clouds;
    let manifest = |name: &str, order: u32| {
        let (source, selector) = (format!("builtin:{name}"), format!("{POOL_LABEL}={name}"));
        json!({"source": source, "order": order, "nodeSelector": selector})
    };

    let config = format!(
        "# {edition}\n[global]\napi-endpoint = http://{}/compute/v1/\nproject-id = {}\n\
         local-zone = {}\nnetwork-name = default\n",
        clouds.to_gce.address(),
        gce::PROJECT,
        gce::HOST_ZONE,
    );
    apply_plugin(world, "gce", manifest("gce", 10), &config, None).await;

    let config = format!(
        "# {edition}\nHCLOUD_ENDPOINT: http://{}/v1\nHCLOUD_NETWORK: pods\n\
         HCLOUD_LOAD_BALANCERS_LOCATION: fsn1\n",
        clouds.to_hcloud.address()
    );
    let mut hcloud = manifest("hcloud", 20);
    hcloud["loadBalancerClasses"] = json!([HCLOUD_CLASS]);
    apply_plugin(world, "hcloud", hcloud, &config, None).await;

    let cluster = json!({
        "region": "lab",
        "url": format!("https://{}/api2/json", clouds.to_proxmox.address()),
        "ca_file": clouds.files.path().join("proxmox-ca"),
        "token_id": proxmox::TOKEN_ID,
        "token_secret_file": clouds.files.path().join("proxmox-token"),
    });
    let config = format!("# {edition}\nclusters: [{cluster}]\n");
    apply_plugin(world, "proxmox", manifest("proxmox", 30), &config, None).await;
}

/// Applies a new version, and gives its name.
pub async fn swap(world: &World, plugin: Swapped, flaw: Option<Flaw>) -> String {
    let version = format!("v{}", world.history().swaps.len());
    let swap = Swap { label: plugin.label(), version: version.clone(), is_good: flaw.is_none() };
    world.history().swaps.push(swap);
    let (name, (mut manifest, config)) = match plugin {
        Swapped::Policy => ("team", policy(&version, flaw)),
        Swapped::Provider => ("talos", provider(&version, flaw)),
    };
    let code = matches!(flaw, Some(Flaw::Code)).then_some(&b"\0asm\x0d\0\x01\0 and no more"[..]);
    if code.is_some() {
        manifest["source"] = "inline".into();
    }
    world.note(format_args!("swap {name} to {version}, flaw {flaw:?}"));
    apply_plugin(world, name, manifest, &config.to_string(), code).await;
    version
}

fn policy(version: &str, flaw: Option<Flaw>) -> (Value, Value) {
    let [left, right] = POLICY_LABELS;
    let mut rule =
        json!({"labels": {left: version, right: version}, "taints": {JOIN_TAINT: "NoSchedule"}});
    match flaw {
        Some(Flaw::Config) => rule["lables"] = json!({}),
        Some(Flaw::Grant) => rule["taints"][FORBIDDEN_TAINT] = "NoExecute".into(),
        Some(Flaw::Trial) => rule["labels"][right] = "{{ if .Hostname }}not valid{{ end }}".into(),
        Some(Flaw::Code) | None => {}
    }
    (json!({"source": "builtin:rules"}), json!({"transformations": [rule]}))
}

fn provider(version: &str, flaw: Option<Flaw>) -> (Value, Value) {
    let selector = format!("{POOL_LABEL} in (proxmox,metal)");
    let mut manifest = json!({"source": "builtin:talos", "order": 25, "nodeSelector": selector});
    let mut config = json!({"global": {"clusterName": version}});
    match flaw {
        Some(Flaw::Config) => config["global"]["preferIPv6"] = "sometimes".into(),
        Some(Flaw::Grant) => manifest["roles"] = json!(["instances", "lifecycle"]),
        Some(Flaw::Trial) => manifest["nodeSelector"] = format!("{POOL_LABEL}=none").into(),
        Some(Flaw::Code) | None => {}
    }
    (manifest, config)
}

async fn apply_plugin(
    world: &World,
    name: &str,
    manifest: Value,
    config: &str,
    code: Option<&[u8]>,
) {
    let mut map = json!({
        "metadata": {"labels": {"wasm-ccm.io/plugin": "true"}},
        "data": {"plugin.yaml": manifest.to_string(), "config": config},
    });
    if let Some(code) = code {
        map["binaryData"]["plugin.wasm"] = BASE64_STANDARD.encode(code).into();
    }
    apply::<ConfigMap>(world, name, map).await;
}
