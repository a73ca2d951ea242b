//! Turns what a machine says of itself into the instance behind its Node.

use std::net::IpAddr;

use wasm_ccm_sdk::config::{LABEL_VALUE_RULE, is_label_value};
use wasm_ccm_sdk::{Address, AddressKind, Failure, Instance, Node, Power, settings};

use crate::addresses::Addresses;
use crate::api::{Machine, NODE_IP_SETTING, PLATFORMS_WITHOUT_IDS};
use crate::config::Config;
use crate::endpoint;
use crate::resources::{PlatformMetadata, SystemInformation};

pub const PLATFORM_LABEL: &str = "node.cloudprovider.kubernetes.io/platform";
pub const LIFECYCLE_LABEL: &str = "node.cloudprovider.kubernetes.io/lifecycle";
const CLUSTER_NAME_LABEL: &str = "node.cloudprovider.kubernetes.io/clustername";

pub fn instance(
    config: &Config,
    node: &Node,
    claimed: &[IpAddr],
    machine: Machine,
) -> Result<Instance, Failure> {
    let Machine { mut metadata, system, addresses } = machine;
    if metadata.hostname.is_empty() {
        metadata.hostname.clone_from(&node.name);
    }
    let addresses =
        Addresses::sort(&addresses, &metadata.platform, node, claimed, config.prefers_ipv6());
    let known = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
    // No instance ID: on `nocloud` it changes with the cloud-init data, which would pass for a new machine.
    let mut instance = Instance {
        addresses: addresses.published,
        other_addresses: addresses.others,
        pod_offers: addresses.pod_offers,
        zone: known(&metadata.zone),
        region: known(&metadata.region),
        instance_type: known(&metadata.instance_type),
        power: Power::Running,
        spot: metadata.spot,
        ..Instance::new(provider_id(&metadata, node, &addresses.node_ips)?)
    };
    instance.addresses.push(Address::new(AddressKind::Hostname, &node.name));
    if metadata.hostname.find('.').is_some_and(|position| position > 0) {
        instance.addresses.push(Address::new(AddressKind::InternalDns, &metadata.hostname));
    }
    add_labels(&mut instance, config, &metadata);
    add_facts(&mut instance, metadata, system);
    Ok(instance)
}

fn provider_id(
    metadata: &PlatformMetadata,
    node: &Node,
    node_ips: &[IpAddr],
) -> Result<String, Failure> {
    let PlatformMetadata { platform, provider_id, .. } = metadata;
    // On `nocloud` the operator may or may not supply one.
    let has_ids = platform != "nocloud" && !PLATFORMS_WITHOUT_IDS.contains(&platform.as_str());
    if has_ids && lacks_instance(provider_id) {
        return node.provider_id.clone().ok_or_else(|| {
            Failure::retryable(format!(
                "the machine's metadata has no provider ID yet, which the platform {platform:?} \
                 supplies: check that it can reach its cloud's metadata service"
            ))
        });
    }
    if platform == "azure" {
        return with_lower_case_resource_group(provider_id).ok_or_else(|| {
            Failure::retryable(format!("the Azure ID {provider_id:?} names no resource group"))
        });
    }
    if !provider_id.is_empty() {
        return Ok(provider_id.clone());
    }
    // The ID is made up, so one made from an earlier IP is as right as any.
    let earlier = node.provider_id.clone().filter(|id| id.starts_with("talos://"));
    earlier.or_else(|| Some(format!("talos://{platform}/{}", node_ips.first()?))).ok_or_else(|| {
        Failure::retryable(format!(
            "the machine has none of the Node's IP addresses: correct {NODE_IP_SETTING}"
        ))
    })
}

/// Talos formats the ID even if the metadata service gave no instance, as in `hcloud://`,
/// `linode://0` or Alibaba's `REGION.`.
fn lacks_instance(provider_id: &str) -> bool {
    provider_id.is_empty() || provider_id.ends_with(['/', '.']) || provider_id.ends_with("://0")
}

/// Azure's own controllers expect it so, and Talos before 1.8 kept the case.
fn with_lower_case_resource_group(id: &str) -> Option<String> {
    let (subscription, rest) = id.split_once("/resourceGroups/")?;
    let (group, machine) = rest.split_once("/providers/")?;
    Some(format!("{subscription}/resourceGroups/{}/providers/{machine}", group.to_lowercase()))
}

fn add_labels(instance: &mut Instance, config: &Config, metadata: &PlatformMetadata) {
    if !metadata.platform.is_empty() {
        instance.add_label(PLATFORM_LABEL, &metadata.platform);
    }
    if metadata.spot {
        instance.add_label(LIFECYCLE_LABEL, "spot");
    }
    let configured = config.cluster_name().map(str::to_owned);
    let name = configured.or_else(|| settings::endpoint_fact(endpoint::NAME, "cluster"));
    match name.filter(|name| !name.is_empty()) {
        Some(name) if is_label_value(&name) => instance.add_label(CLUSTER_NAME_LABEL, name),
        Some(name) => instance.warnings.push(format!(
            "the talosconfig's cluster {name:?} cannot be a label: set global.clusterName, and \
             {LABEL_VALUE_RULE}"
        )),
        None => {}
    }
}

fn add_facts(instance: &mut Instance, metadata: PlatformMetadata, system: SystemInformation) {
    for (key, value) in [
        ("platform", metadata.platform),
        ("hostname", metadata.hostname),
        ("instanceID", metadata.instance_id),
        ("internalDNS", metadata.internal_dns),
        ("externalDNS", metadata.external_dns),
        ("manufacturer", system.manufacturer),
        ("productName", system.product_name),
        ("version", system.version),
        ("serialNumber", system.serial_number),
        ("uuid", system.uuid),
        ("wakeUpType", system.wake_up_type),
        ("skuNumber", system.sku_number),
    ] {
        instance.add_fact(key, value);
    }
    // A tag counts even when its value is empty.
    let tags = metadata.tags.into_iter().map(|(key, value)| (format!("tags.{key}"), value));
    instance.facts.extend(tags);
}
