//! Turns a VM into the instance behind its Node.

use wasm_ccm_sdk::config::{LABEL_VALUE_RULE, is_label_value};
use wasm_ccm_sdk::provider_id::ProviderId;
use wasm_ccm_sdk::{Failure, Instance, Node, Purpose, Query, log};

use crate::config::Config;
use crate::identity::{self, VmId};
use crate::locate::Located;
use crate::{addresses, ha};

pub const REGION_LABEL: &str = "topology.proxmox.sinextra.dev/region";
pub const VMID_ANNOTATION: &str = "proxmox.sinextra.dev/instance-id";
pub const ZONE_LABEL: &str = "topology.proxmox.sinextra.dev/zone";
const GROUP_LABEL_PREFIX: &str = "group.topology.proxmox.sinextra.dev/";

pub fn instance(
    config: &Config,
    query: &Query,
    node: &Node,
    located: &Located,
) -> Result<Instance, Failure> {
    let Located { region, vm, smbios } = located;
    let provider_id = node.provider_id.clone().unwrap_or_else(|| match smbios.uuid {
        Some(uuid) if config.uuid_ids => identity::uuid_id(uuid),
        _ => identity::numbered_id(region.0, vm.vmid),
    });
    let mut instance = Instance {
        instance_id: smbios.uuid.map(|uuid| uuid.to_string()),
        power: vm.power(),
        ..Instance::new(provider_id)
    };
    if query.purpose == Purpose::Lifecycle {
        return Ok(instance);
    }
    if matches!(ProviderId::parse(&instance.provider_id), ProviderId::Own(VmId::Uuid(_))) {
        instance.annotations.push((VMID_ANNOTATION.into(), vm.vmid.to_string()));
    }
    instance.instance_type = Some(instance_type(node, located));
    add_topology(&mut instance, config, query, node, located)?;
    addresses::add(&mut instance, &config.network, node, located)?;
    add_facts(&mut instance, located);
    Ok(instance)
}

fn instance_type(node: &Node, Located { vm, smbios, .. }: &Located) -> String {
    let (sku, size) = (smbios.field("sku"), format!("{}VCPU-{}GB", vm.maxcpu, vm.maxmem >> 30));
    // The Proxmox CCM misses a SKU whose base64 is padded. Its Nodes keep the type that it gave.
    let was_missed = !sku.len().is_multiple_of(3)
        && node.label("node.kubernetes.io/instance-type") == Some(&size);
    if sku.is_empty() || !is_label_value(sku) || was_missed { size } else { sku.to_owned() }
}

fn add_topology(
    instance: &mut Instance,
    config: &Config,
    query: &Query,
    node: &Node,
    Located { region, vm, .. }: &Located,
) -> Result<(), Failure> {
    let labelled: Vec<&str> =
        node.labels.iter().filter_map(|(key, _)| key.strip_prefix(GROUP_LABEL_PREFIX)).collect();
    let has_migrated =
        !config.zone_from_ha_group && node.label(ZONE_LABEL).is_some_and(|host| host != vm.host);
    let earlier = if has_migrated { &[] } else { labelled.as_slice() };
    let groups = match ha::groups_of(config, *region, &vm.host, earlier, query.max_age()) {
        Ok(groups) => groups,
        Err(failure) if config.zone_from_ha_group => return Err(failure),
        // The labels are not worth holding a node up for, nor should they come and go.
        Err(failure) => {
            log::debug(format!("keeping the HA labels of {}: {}", node.name, failure.message));
            labelled.into_iter().map(str::to_owned).collect()
        }
    };
    let (groups, unfit): (Vec<_>, Vec<_>) = groups.iter().partition(|name| is_label_value(name));
    for name in unfit {
        let warning = format!("the HA group {name:?} cannot be a label: {LABEL_VALUE_RULE}");
        instance.warnings.push(warning);
    }
    let zone = match groups.first() {
        _ if !config.zone_from_ha_group => &vm.host,
        Some(group) => group,
        None => {
            return Err(Failure::retryable(format!(
                "features.ha_group is on, but no HA group or node-affinity rule in region {region} \
                 lists the host {}: add it to one, or name its group under `ha_groups` in the \
                 cluster's config",
                vm.host
            )));
        }
    };
    (instance.region, instance.zone) = (Some(region.to_string()), Some(zone.clone()));
    instance.add_label(REGION_LABEL, region.0);
    instance.add_label(ZONE_LABEL, zone);
    for group in &groups {
        instance.add_label(format!("{GROUP_LABEL_PREFIX}{group}"), "");
    }
    Ok(())
}

fn add_facts(instance: &mut Instance, Located { vm, smbios, .. }: &Located) {
    let (vmid, uuid) = (vm.vmid.to_string(), instance.instance_id.clone().unwrap_or_default());
    for (key, value) in [
        ("platform", "proxmox"),
        ("hostname", &vm.name),
        ("instanceID", &vmid),
        ("uuid", &uuid),
        ("manufacturer", smbios.field("manufacturer")),
        ("productName", smbios.field("product")),
        ("version", smbios.field("version")),
        ("serialNumber", smbios.field("serial")),
        ("skuNumber", smbios.field("sku")),
        ("host", &vm.host),
        ("pool", &vm.pool),
    ] {
        instance.add_fact(key, value);
    }
    for tag in vm.tags.split([';', ',', ' ']).filter(|tag| !tag.is_empty()) {
        instance.add_fact(format!("tags.{tag}"), "true");
    }
}
