//! A simulated Talos machine and its builder.

use std::{collections::BTreeMap, net::IpAddr};

use ipnet::IpNet;
use serde::Serialize;

use super::Encoding;

/// One machine. It is reached at any of its addresses.
#[derive(Clone, Debug, PartialEq)]
pub struct Machine {
    /// What the simulator's handle, faults and request log call it.
    pub name: String,
    /// The name under which its kubelet registers; `None` while it has not been worked out.
    pub nodename: Option<String>,
    /// The platform of its boot image, which `Version` reports even without metadata.
    pub platform: String,
    pub metadata: Option<PlatformMetadata>,
    pub system: Option<SystemInformation>,
    pub addresses: Vec<Address>,
    pub encoding: Encoding,
}

/// What the machine learned from its cloud.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PlatformMetadata {
    pub platform: String,
    pub hostname: String,
    pub region: String,
    pub zone: String,
    pub instance_type: String,
    pub instance_id: String,
    pub provider_id: String,
    pub spot: bool,
    #[serde(rename = "internalDNS")]
    pub internal_dns: String,
    #[serde(rename = "externalDNS")]
    pub external_dns: String,
    pub tags: BTreeMap<String, String>,
}

/// What SMBIOS says.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SystemInformation {
    pub manufacturer: String,
    pub product_name: String,
    pub version: String,
    #[serde(rename = "serialnumber")]
    pub serial_number: String,
    pub uuid: String,
    pub wake_up_type: String,
    pub sku_number: String,
}

/// An address on a link.
#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    pub link: String,
    /// With its host bits.
    pub prefix: IpNet,
    /// The kernel's `IFA_F_*` bits.
    pub flags: u32,
}

impl Address {
    pub const TEMPORARY: u32 = 0x01;
    pub const DAD_FAILED: u32 = 0x08;
    pub const DEPRECATED: u32 = 0x20;
    pub const TENTATIVE: u32 = 0x40;
    pub const PERMANENT: u32 = 0x80;

    /// The kernel's scope, as a number and as Talos prints it.
    pub(super) fn scope(&self) -> (u64, &'static str) {
        match self.prefix.addr() {
            ip if ip.is_loopback() => (254, "host"),
            IpAddr::V4(ip) if ip.is_link_local() => (253, "link"),
            IpAddr::V6(ip) if ip.is_unicast_link_local() => (253, "link"),
            _ => (0, "global"),
        }
    }
}

impl Machine {
    /// A bare-metal machine with this hostname and Node name, a random UUID, and only loopback addresses.
    pub fn new(name: impl Into<String>) -> Self {
        let name = name.into();
        let metadata = PlatformMetadata {
            platform: "metal".into(),
            hostname: name.clone(),
            ..Default::default()
        };
        let system = SystemInformation {
            manufacturer: "QEMU".into(),
            product_name: "Standard PC (Q35 + ICH9, 2009)".into(),
            uuid: uuid::Uuid::new_v4().to_string(),
            wake_up_type: "Power Switch".into(),
            ..Default::default()
        };
        let machine = Self {
            nodename: Some(name.clone()),
            name,
            platform: metadata.platform.clone(),
            metadata: Some(metadata),
            system: Some(system),
            addresses: Vec::new(),
            encoding: Encoding::default(),
        };
        machine.address("lo", "127.0.0.1/8").address("lo", "::1/128")
    }

    /// Adds a permanent address to `eth0`, such as `10.0.0.5/24`. A bare IP gets /24 or /64.
    pub fn ip(self, address: &str) -> Self {
        self.address("eth0", address)
    }

    /// Adds a public IP that the cloud's metadata reports, on the pseudo-link `external`.
    pub fn external_ip(self, ip: &str) -> Self {
        let bits = if ip.contains(':') { 128 } else { 32 };
        self.flagged_address("external", &format!("{ip}/{bits}"), 0)
    }

    /// Adds a permanent address to a link.
    pub fn address(self, link: &str, address: &str) -> Self {
        self.flagged_address(link, address, Address::PERMANENT)
    }

    /// Adds an address with flags such as [`Address::TEMPORARY`].
    ///
    /// # Panics
    /// If `address` is neither an IP nor a prefix.
    pub fn flagged_address(mut self, link: &str, address: &str, flags: u32) -> Self {
        let prefix = match address.parse::<IpAddr>() {
            Ok(ip) => IpNet::new_assert(ip, if ip.is_ipv4() { 24 } else { 64 }),
            Err(_) => address.parse().unwrap_or_else(|_| panic!("{address:?} is not an address")),
        };
        self.addresses.push(Address { link: link.into(), prefix, flags });
        self
    }

    /// The addresses that a kubelet could give as its node IP, in the order they were added.
    pub fn node_ips(&self) -> Vec<IpAddr> {
        let usable = |address: &&Address| address.scope().0 == 0 && address.link != "external";
        self.addresses.iter().filter(usable).map(|address| address.prefix.addr()).collect()
    }

    /// The platform metadata, created empty if the machine has none.
    pub fn metadata_mut(&mut self) -> &mut PlatformMetadata {
        self.metadata.get_or_insert_default()
    }

    /// The SMBIOS data, created empty if the machine has none.
    pub fn system_mut(&mut self) -> &mut SystemInformation {
        self.system.get_or_insert_default()
    }

    /// A cloud also gives the machine a provider ID, unless it has one.
    pub fn platform(mut self, platform: impl Into<String>) -> Self {
        self.platform = platform.into();
        let (platform, name) = (self.platform.clone(), self.name.clone());
        let has_ids =
            !["metal", "nocloud", "opennebula", "vmware", "container"].contains(&&*platform);
        let metadata = self.metadata_mut();
        if has_ids && metadata.provider_id.is_empty() {
            metadata.provider_id = format!("{platform}://{name}");
        }
        metadata.platform = platform;
        self
    }

    pub fn spot(mut self) -> Self {
        self.metadata_mut().spot = true;
        self
    }

    pub fn tag(mut self, key: &str, value: &str) -> Self {
        self.metadata_mut().tags.insert(key.into(), value.into());
        self
    }

    pub fn nodename(mut self, nodename: impl Into<String>) -> Self {
        self.nodename = Some(nodename.into());
        self
    }

    pub fn without_metadata(mut self) -> Self {
        self.metadata = None;
        self
    }

    pub fn encoding(mut self, encoding: Encoding) -> Self {
        self.encoding = encoding;
        self
    }
}

macro_rules! text_setters {
    ($part:ident: $($field:ident),*) => {
        impl Machine {
            $(pub fn $field(mut self, value: impl Into<String>) -> Self {
                self.$part().$field = value.into();
                self
            })*
        }
    };
}

text_setters!(metadata_mut: hostname, region, zone, instance_type, instance_id, provider_id);
text_setters!(system_mut: uuid, manufacturer, product_name, serial_number, sku_number);
