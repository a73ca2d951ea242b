//! The plugin's roles against a scripted Talos API.

use prost::Message;
use wasm_ccm_sdk::grpc::{Request, Response, code};
use wasm_ccm_sdk::testing::FakeHost;
use wasm_ccm_sdk::{Address, AddressKind, FailureKind, Taint, value_of};

use super::*;
use crate::resources::*;

const PERMANENT: u32 = 0x80;

/// The machine `w1`, which answers at every IP but those in `dead`.
#[derive(Clone, Default)]
struct Machine {
    platform: &'static str,
    metadata: Option<PlatformMetadata>,
    system: Option<SystemInformation>,
    addresses: Vec<AddressStatus>,
    dead: Vec<&'static str>,
}

impl Machine {
    fn on(platform: &'static str) -> Self {
        let mut metadata = PlatformMetadata { platform: platform.into(), ..Default::default() };
        if !["metal", "nocloud"].contains(&platform) {
            metadata.provider_id = format!("{platform}://1");
        }
        Self { platform, metadata: Some(metadata), ..Self::default() }.with("eth0", "10.0.0.5/24")
    }

    fn with(self, link: &str, prefix: &str) -> Self {
        self.with_flags(link, prefix, PERMANENT)
    }

    fn with_flags(mut self, link: &str, prefix: &str, flags: u32) -> Self {
        let prefix: IpNet = prefix.parse().unwrap();
        let ip = match prefix.addr() {
            IpAddr::V4(ip) => ip.octets().to_vec(),
            IpAddr::V6(ip) => ip.octets().to_vec(),
        };
        let address = Some(IpPrefix { ip, length: prefix.prefix_len().into() });
        self.addresses.push(AddressStatus { address, link_name: link.into(), flags });
        self
    }

    fn edit(mut self, edit: impl FnOnce(&mut PlatformMetadata)) -> Self {
        edit(self.metadata.as_mut().unwrap());
        self
    }

    fn install(self) -> FakeHost {
        let host = FakeHost::install();
        host.on_grpc(move |request| Ok(self.answer(request)));
        host
    }

    fn answer(&self, request: &Request) -> Response {
        if value_of(&request.metadata, "node").is_some_and(|ip| self.dead.contains(&ip)) {
            return status(code::UNAVAILABLE, "no route to host");
        }
        if request.method.ends_with("/Version") {
            let named = |name: &str| Some(Named { name: name.into() });
            let messages =
                vec![Version { release: named("v1.12.0"), platform: named(self.platform) }];
            let messages = vec![VersionResponse { messages }.encode_to_vec()];
            return Response { messages, ..status(code::OK, "") };
        }
        match ReadRequest::decode(&*request.message).unwrap().r#type.as_str() {
            Nodename::TYPE => found([&Nodename { nodename: "w1".into() }]),
            PlatformMetadata::TYPE => found(&self.metadata),
            SystemInformation::TYPE => found(&self.system),
            AddressStatus::TYPE => found(&self.addresses),
            _ => found([&ControllerManagerConfig {
                pod_cidrs: vec!["10.32.0.0/12".into(), "fd00::/56".into()],
                service_cidrs: vec!["10.200.0.0/22".into()],
                node_mask_size_ipv4: 25,
                node_mask_size_ipv6: 64,
            }]),
        }
    }

    fn describe(self, ips: &[&str]) -> Result<Instance, Failure> {
        self.install();
        describe("", &node(ips))
    }
}

fn status(code: u32, detail: &str) -> Response {
    Response { code, detail: detail.into(), messages: Vec::new() }
}

fn found<'a, T: Message + 'a>(specs: impl IntoIterator<Item = &'a T>) -> Response {
    let reply = |spec: &T| {
        let spec = Some(EncodedSpec { proto: spec.encode_to_vec() });
        ReadResponse { resource: Some(Resource { spec }) }.encode_to_vec()
    };
    let messages: Vec<_> = specs.into_iter().map(reply).collect();
    let code = if messages.is_empty() { code::NOT_FOUND } else { code::OK };
    Response { messages, ..status(code, "") }
}

fn node(ips: &[&str]) -> Node {
    Node { provided_ips: ips.iter().map(ToString::to_string).collect(), ..Node::new("w1") }
}

fn ask(config: &str, query: &Query, node: &Node) -> Verdict {
    Talos::new(config).unwrap().lookup(query, std::slice::from_ref(node)).unwrap().remove(0)
}

fn describe(config: &str, node: &Node) -> Result<Instance, Failure> {
    match ask(config, &Query::new(Purpose::Describe), node) {
        Verdict::Found(instance) => Ok(instance),
        Verdict::Failed(failure) => Err(failure),
        other => panic!("{other:?}"),
    }
}

fn values(addresses: &[Address], kind: AddressKind) -> Vec<&str> {
    addresses.iter().filter(|it| it.kind == kind).map(|it| it.value.as_str()).collect()
}

mod address_rules;
mod identity;
mod roles;
