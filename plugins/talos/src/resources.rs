//! The protobuf messages of the Talos API, cut down to the fields that the plugin reads.

use std::collections::BTreeMap;

use prost::Message;

/// A resource's spec, and where COSI keeps it.
pub trait Spec: Message + Default {
    const NAMESPACE: &str;
    const TYPE: &str;
    /// Empty if a machine has many of this type.
    const ID: &str;
}

/// Serves as `GetRequest` and, without an id, as `ListRequest`.
#[derive(Message)]
pub struct ReadRequest {
    #[prost(string, tag = "1")]
    pub namespace: String,
    #[prost(string, tag = "2")]
    pub r#type: String,
    #[prost(string, tag = "3")]
    pub id: String,
}

#[derive(Message)]
pub struct ReadResponse {
    #[prost(message, optional, tag = "1")]
    pub resource: Option<Resource>,
}

#[derive(Message)]
pub struct Resource {
    #[prost(message, optional, tag = "2")]
    pub spec: Option<EncodedSpec>,
}

#[derive(Message)]
pub struct EncodedSpec {
    #[prost(bytes = "vec", tag = "1")]
    pub proto: Vec<u8>,
}

#[derive(Clone, Message)]
pub struct PlatformMetadata {
    #[prost(string, tag = "1")]
    pub platform: String,
    #[prost(string, tag = "2")]
    pub hostname: String,
    #[prost(string, tag = "3")]
    pub region: String,
    #[prost(string, tag = "4")]
    pub zone: String,
    #[prost(string, tag = "5")]
    pub instance_type: String,
    #[prost(string, tag = "6")]
    pub instance_id: String,
    #[prost(string, tag = "7")]
    pub provider_id: String,
    #[prost(bool, tag = "8")]
    pub spot: bool,
    #[prost(string, tag = "9")]
    pub internal_dns: String,
    #[prost(string, tag = "10")]
    pub external_dns: String,
    #[prost(btree_map = "string, string", tag = "11")]
    pub tags: BTreeMap<String, String>,
}

impl Spec for PlatformMetadata {
    const NAMESPACE: &str = "runtime";
    const TYPE: &str = "PlatformMetadatas.talos.dev";
    const ID: &str = "platformmetadata";
}

#[derive(Clone, Message)]
pub struct SystemInformation {
    #[prost(string, tag = "1")]
    pub manufacturer: String,
    #[prost(string, tag = "2")]
    pub product_name: String,
    #[prost(string, tag = "3")]
    pub version: String,
    #[prost(string, tag = "4")]
    pub serial_number: String,
    #[prost(string, tag = "5")]
    pub uuid: String,
    #[prost(string, tag = "6")]
    pub wake_up_type: String,
    #[prost(string, tag = "7")]
    pub sku_number: String,
}

impl Spec for SystemInformation {
    const NAMESPACE: &str = "hardware";
    const TYPE: &str = "SystemInformations.hardware.talos.dev";
    const ID: &str = "systeminformation";
}

#[derive(Clone, Message)]
pub struct AddressStatus {
    #[prost(message, optional, tag = "1")]
    pub address: Option<IpPrefix>,
    #[prost(string, tag = "7")]
    pub link_name: String,
    /// The kernel's `IFA_F_*` bits.
    #[prost(uint32, tag = "10")]
    pub flags: u32,
}

#[derive(Clone, Message)]
pub struct IpPrefix {
    /// 4 or 16 bytes; none if unset.
    #[prost(bytes = "vec", tag = "1")]
    pub ip: Vec<u8>,
    #[prost(int32, tag = "2")]
    pub length: i32,
}

impl Spec for AddressStatus {
    const NAMESPACE: &str = "network";
    const TYPE: &str = "AddressStatuses.net.talos.dev";
    const ID: &str = "";
}

#[derive(Message)]
pub struct Nodename {
    #[prost(string, tag = "1")]
    pub nodename: String,
}

impl Spec for Nodename {
    const NAMESPACE: &str = "k8s";
    const TYPE: &str = "Nodenames.kubernetes.talos.dev";
    const ID: &str = "nodename";
}

#[derive(Message)]
pub struct ControllerManagerConfig {
    #[prost(string, repeated, tag = "4")]
    pub pod_cidrs: Vec<String>,
    #[prost(string, repeated, tag = "5")]
    pub service_cidrs: Vec<String>,
    /// From Talos 1.14 on.
    #[prost(int64, tag = "12")]
    pub node_mask_size_ipv4: i64,
    #[prost(int64, tag = "13")]
    pub node_mask_size_ipv6: i64,
}

impl Spec for ControllerManagerConfig {
    const NAMESPACE: &str = "controlplane";
    const TYPE: &str = "ControllerManagerConfigs.kubernetes.talos.dev";
    const ID: &str = "kube-controller-manager";
}

#[derive(Message)]
pub struct VersionResponse {
    #[prost(message, repeated, tag = "1")]
    pub messages: Vec<Version>,
}

#[derive(Message)]
pub struct Version {
    /// Its name is the tag, such as `v1.12.0`.
    #[prost(message, optional, tag = "2")]
    pub release: Option<Named>,
    #[prost(message, optional, tag = "3")]
    pub platform: Option<Named>,
}

#[derive(Message)]
pub struct Named {
    #[prost(string, tag = "1")]
    pub name: String,
}
