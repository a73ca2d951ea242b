//! The COSI resources of a machine, as protobuf and as YAML.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::{
    Address, PlatformMetadata, SystemInformation,
    proto::Writer,
    state::{State, Stored},
};

/// The resource types that the simulator serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    PlatformMetadata,
    SystemInformation,
    AddressStatus,
    Nodename,
    ControllerManagerConfig,
    ResourceDefinition,
}

/// How a machine writes the specs of its resources.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Encoding {
    /// Talos 1.12 and later leave out zero fields.
    #[default]
    Compact,
    /// Talos 1.11 and older write them.
    WithZeroFields,
}

pub(super) struct Definition {
    pub kind: Kind,
    pub namespace: &'static str,
    pub type_name: &'static str,
    aliases: &'static [&'static str],
    /// Heading and YAML key.
    columns: &'static [(&'static str, &'static str)],
}

pub(super) const DEFINITIONS: &[Definition] = &[
    Definition {
        kind: Kind::PlatformMetadata,
        namespace: "runtime",
        type_name: "PlatformMetadatas.talos.dev",
        aliases: &["platformmetadata", "platformmetadatas", "pm"],
        columns: &[
            ("Platform", "platform"),
            ("Type", "instanceType"),
            ("Region", "region"),
            ("Zone", "zone"),
        ],
    },
    Definition {
        kind: Kind::SystemInformation,
        namespace: "hardware",
        type_name: "SystemInformations.hardware.talos.dev",
        aliases: &["systeminformation", "systeminformations", "si"],
        columns: &[
            ("Manufacturer", "manufacturer"),
            ("SerialNumber", "serialnumber"),
            ("UUID", "uuid"),
        ],
    },
    Definition {
        kind: Kind::AddressStatus,
        namespace: "network",
        type_name: "AddressStatuses.net.talos.dev",
        aliases: &["address", "addresses", "addressstatus", "addressstatuses", "as"],
        columns: &[("Address", "address"), ("Link", "linkName")],
    },
    Definition {
        kind: Kind::Nodename,
        namespace: "k8s",
        type_name: "Nodenames.kubernetes.talos.dev",
        aliases: &["nodename", "nodenames"],
        columns: &[("Nodename", "nodename")],
    },
    Definition {
        kind: Kind::ControllerManagerConfig,
        namespace: "controlplane",
        type_name: "ControllerManagerConfigs.kubernetes.talos.dev",
        aliases: &["controllermanagerconfig", "controllermanagerconfigs"],
        columns: &[],
    },
    Definition {
        kind: Kind::ResourceDefinition,
        namespace: "meta",
        type_name: "ResourceDefinitions.meta.cosi.dev",
        aliases: &["resourcedefinition", "resourcedefinitions", "rd"],
        columns: &[],
    },
];

/// The id and the spec of a resource.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Spec {
    pub id: String,
    proto: Vec<u8>,
    /// JSON, which is YAML too.
    yaml: String,
}

impl Spec {
    fn new(id: impl Into<String>, proto: Writer, yaml: &Value) -> Self {
        Self { id: id.into(), proto: proto.finish(), yaml: yaml.to_string() }
    }

    /// Stands for a resource that does not exist.
    pub fn tombstone(id: &str) -> Self {
        Self { id: id.into(), ..Self::default() }
    }
}

impl Definition {
    /// The machine's resources of this type, sorted by id.
    pub fn specs(&self, stored: &Stored, state: &State) -> Vec<Spec> {
        let machine = &stored.machine;
        let writer = || Writer::new(machine.encoding);
        let mut specs: Vec<Spec> = match self.kind {
            Kind::PlatformMetadata => {
                machine.metadata.iter().map(|it| platform_metadata(writer(), it)).collect()
            }
            Kind::SystemInformation => {
                machine.system.iter().map(|it| system_information(writer(), it)).collect()
            }
            Kind::AddressStatus => {
                machine.addresses.iter().map(|it| address_status(writer(), it)).collect()
            }
            Kind::Nodename => machine.nodename.iter().map(|it| nodename(writer(), it)).collect(),
            Kind::ControllerManagerConfig if stored.control_plane => {
                vec![controller_manager(writer(), state)]
            }
            Kind::ControllerManagerConfig => Vec::new(),
            Kind::ResourceDefinition => DEFINITIONS.iter().map(Self::own_spec).collect(),
        };
        specs.sort_by(|a, b| a.id.cmp(&b.id));
        specs
    }

    /// A whole `Resource` message.
    pub fn resource(&self, spec: &Spec, version: u64) -> Writer {
        let created = Writer::default().number(1, 1_750_000_000);
        let metadata = Writer::default()
            .field(1, self.namespace)
            .field(2, self.type_name)
            .field(3, &spec.id)
            .field(4, version.to_string())
            .field(6, "running")
            .field(7, &created)
            .field(8, &created);
        Writer::default()
            .field(1, metadata)
            .repeated(2, [Writer::default().field(1, &spec.proto).field(2, &spec.yaml)])
    }

    fn own_spec(&self) -> Spec {
        let display_type = format!("{:?}", self.kind);
        let column = |(name, key): &(&str, &str)| {
            Writer::default().field(1, name).field(2, format!("{{.{key}}}"))
        };
        let proto = Writer::default()
            .field(1, self.type_name)
            .field(2, &display_type)
            .field(3, self.namespace)
            .repeated(4, self.aliases)
            .repeated(5, self.aliases)
            .repeated(6, self.columns.iter().map(column));
        let yaml =
            json!({"type": self.type_name, "displayType": display_type, "aliases": self.aliases});
        Spec::new(self.type_name.to_lowercase(), proto, &yaml)
    }
}

fn platform_metadata(writer: Writer, metadata: &PlatformMetadata) -> Spec {
    let proto = writer
        .field(1, &metadata.platform)
        .field(2, &metadata.hostname)
        .field(3, &metadata.region)
        .field(4, &metadata.zone)
        .field(5, &metadata.instance_type)
        .field(6, &metadata.instance_id)
        .field(7, &metadata.provider_id)
        .number(8, metadata.spot.into())
        .field(9, &metadata.internal_dns)
        .field(10, &metadata.external_dns)
        .repeated(
            11,
            metadata
                .tags
                .iter()
                .map(|(key, value)| Writer::default().field(1, key).field(2, value)),
        );
    Spec::new("platformmetadata", proto, &json!(metadata))
}

fn system_information(writer: Writer, system: &SystemInformation) -> Spec {
    let proto = writer
        .field(1, &system.manufacturer)
        .field(2, &system.product_name)
        .field(3, &system.version)
        .field(4, &system.serial_number)
        .field(5, &system.uuid)
        .field(6, &system.wake_up_type)
        .field(7, &system.sku_number);
    Spec::new("systeminformation", proto, &json!(system))
}

fn nodename(writer: Writer, name: &str) -> Spec {
    let yaml = json!({"nodename": name, "hostnameVersion": "1", "skipNodeRegistration": false});
    Spec::new("nodename", writer.field(1, name).field(2, "1").number(3, 0), &yaml)
}

fn controller_manager(writer: Writer, state: &State) -> Spec {
    let [ipv4, ipv6] = state.node_mask_sizes;
    let proto = writer
        .number(1, 1)
        .field(3, "external")
        .repeated(4, &state.pod_cidrs)
        .repeated(5, &state.service_cidrs)
        .number(12, ipv4.into())
        .number(13, ipv6.into());
    let yaml = json!({"enabled": true, "podCIDRs": state.pod_cidrs, "serviceCIDRs": state.service_cidrs,
            "nodeCIDRMaskSizeIPv4": ipv4, "nodeCIDRMaskSizeIPv6": ipv6});
    Spec::new("kube-controller-manager", proto, &yaml)
}

fn address_status(writer: Writer, address: &Address) -> Spec {
    const FLAG_NAMES: [(u32, &str); 5] = [
        (Address::TEMPORARY, "temporary"),
        (Address::DAD_FAILED, "dadfailed"),
        (Address::DEPRECATED, "deprecated"),
        (Address::TENTATIVE, "tentative"),
        (Address::PERMANENT, "permanent"),
    ];
    let (octets, family, family_name) = match address.prefix.addr() {
        IpAddr::V4(ip) => (ip.octets().to_vec(), 2, "inet4"),
        IpAddr::V6(ip) => (ip.octets().to_vec(), 10, "inet6"),
    };
    let link_index = match address.link.as_str() {
        "external" => 0,
        "lo" => 1,
        _ => 2,
    };
    let has_local = link_index != 0 && address.prefix.addr().is_ipv4();
    let (scope, scope_name) = address.scope();
    let proto = writer
        .field(1, Writer::default().field(1, &octets).number(2, address.prefix.prefix_len().into()))
        .field(2, if has_local { Writer::default().field(1, &octets) } else { Writer::default() })
        .field(3, "")
        .field(4, "")
        .field(5, "")
        .number(6, link_index)
        .field(7, &address.link)
        .number(8, family)
        .number(9, scope)
        .number(10, address.flags.into())
        .number(11, 0);
    let flags: Vec<_> = FLAG_NAMES
        .iter()
        .filter(|(bit, _)| address.flags & bit != 0)
        .map(|(_, name)| *name)
        .collect();
    let yaml = json!({
        "address": address.prefix, "linkIndex": link_index, "linkName": address.link,
        "family": family_name, "scope": scope_name, "flags": flags.join(","),
    });
    Spec::new(format!("{}/{}", address.link, address.prefix), proto, &yaml)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoded(encoding: Encoding) -> String {
        let address = Address {
            link: "eth0".into(),
            prefix: "192.168.1.10/24".parse().unwrap(),
            flags: 0x80,
        };
        hex::encode(address_status(Writer::new(encoding), &address).proto)
    }

    #[test]
    fn addresses_are_encoded_as_both_talos_generations_do() {
        let address_and_local = "0a080a04c0a8010a101812060a04c0a8010a";
        assert_eq!(
            encoded(Encoding::Compact),
            format!("{address_and_local}30023a04657468304002508001")
        );
        assert_eq!(
            encoded(Encoding::WithZeroFields),
            format!("{address_and_local}1a0022002a0030023a0465746830400248005080015800")
        );
    }
}
