//! Calls to the Talos API, whose control-plane nodes relay them to the machine in the `node` header.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use wasm_ccm_sdk::grpc::{self, Request, Response, code};
use wasm_ccm_sdk::{Failure, FailureKind};

use crate::endpoint;
use crate::resources::{
    AddressStatus, ControllerManagerConfig, Nodename, PlatformMetadata, ReadRequest, ReadResponse,
    Spec, SystemInformation, Version, VersionResponse,
};

/// Talos itself would dial a dead machine for 20 s. Two IPs of two rounds each fit a call's deadline.
const TIMEOUT: Duration = Duration::from_secs(6);

/// Platforms that never supply a provider ID, so that missing metadata cannot lead to a wrong one.
pub const PLATFORMS_WITHOUT_IDS: [&str; 4] = ["metal", "opennebula", "vmware", "container"];

const ACCESS_FIX: &str = "check that the control plane's machine config has a \
    KubeTalosAPIAccessConfig (Talos 1.14) or an enabled machine.features.kubernetesTalosAPIAccess, with \
    `os:reader` in allowedRoles and this pod's namespace in allowedKubernetesNamespaces, and that \
    the pod mounts the Secret of its talos.dev ServiceAccount at /var/run/secrets/talos.dev";

/// Where a machine config chooses the Node's IP.
pub const NODE_IP_SETTING: &str =
    "nodeIP in its KubeNodeConfig or, before Talos 1.14, under machine.kubelet";

type Reply = Result<Response, Failure>;

/// What one machine says of itself.
pub struct Machine {
    pub metadata: PlatformMetadata,
    pub system: SystemInformation,
    pub addresses: Vec<AddressStatus>,
}

/// Reads the machine at `ip`, and fails unless it is the one that registers as `node_name`.
pub fn read_machine(ip: IpAddr, node_name: &str) -> Result<Machine, Failure> {
    read_named_machine(ip, node_name).map_err(|failure| match failure.kind {
        // The credentials are the same for every address.
        FailureKind::Unauthorized => with_fix(failure),
        _ => failure.context(format!("Talos at {}", SocketAddr::new(ip, endpoint::PORT))),
    })
}

fn read_named_machine(ip: IpAddr, node_name: &str) -> Result<Machine, Failure> {
    let relayed = |request: Request| request.metadata("node", ip.to_string());
    let [nodename, metadata, system, addresses] = call_all(
        [
            read::<Nodename>(),
            read::<PlatformMetadata>(),
            read::<SystemInformation>(),
            read::<AddressStatus>(),
        ]
        .map(relayed),
    )?;
    let Nodename { nodename } = optional(nodename)?
        .ok_or_else(|| Failure::retryable("the machine has not worked out its Nodename yet"))?;
    if nodename != node_name {
        return Err(Failure::retryable(format!(
            "that machine is the Node {nodename:?}, not {node_name:?}: correct this Node's IP \
             ({NODE_IP_SETTING}), or delete the Node if its machine was renamed or replaced"
        )));
    }
    let metadata = match optional(metadata)? {
        Some(metadata) => metadata,
        None => stand_in_metadata(version(relayed(version_request()).call())?)?,
    };
    // Boards without SMBIOS have no system information.
    let system = optional(system)?.unwrap_or_default();
    Ok(Machine { metadata, system, addresses: specs(addresses)? })
}

fn stand_in_metadata(version: Version) -> Result<PlatformMetadata, Failure> {
    let platform = version.platform.unwrap_or_default().name;
    if PLATFORMS_WITHOUT_IDS.contains(&platform.as_str()) {
        return Ok(PlatformMetadata { platform, ..PlatformMetadata::default() });
    }
    Err(Failure::retryable(format!(
        "the machine has no PlatformMetadata yet, which holds the provider ID on the platform \
         {platform:?}: check that it can reach its cloud's metadata service or cloud-init drive"
    )))
}

/// The cluster's ranges, from whichever control-plane node answers.
pub fn read_controller_manager_config() -> Result<ControllerManagerConfig, Failure> {
    optional(read::<ControllerManagerConfig>().call()).map_err(with_fix)?.ok_or_else(|| {
        Failure::retryable(
            "the Talos endpoint has no ControllerManagerConfig: list only control-plane nodes as \
             endpoints",
        )
    })
}

/// The Talos version and the Node name of whichever endpoint answers.
pub fn read_endpoint() -> Result<(String, String), Failure> {
    let [version_reply, nodename] = call_all([version_request(), read::<Nodename>()])?;
    // With access switched off the Service is missing too, which shows as any failure to connect.
    let fix = |failure: Failure| Failure { message: with_access_fix(&failure.message), ..failure };
    let tag = version(version_reply).map_err(fix)?.release.unwrap_or_default().name;
    let nodename = optional::<Nodename>(nodename).map_err(fix)?;
    Ok((tag, nodename.map_or_else(|| "a machine".to_owned(), |spec| spec.nodename)))
}

fn with_fix(failure: Failure) -> Failure {
    let message = match failure.kind {
        FailureKind::Unauthorized if failure.message.contains("forwarding") => {
            format!("{}: list only control-plane nodes as Talos endpoints", failure.message)
        }
        FailureKind::Unauthorized => with_access_fix(&failure.message),
        _ => return failure,
    };
    Failure { message, ..failure }
}

fn with_access_fix(message: &str) -> String {
    format!("{message}; Talos API access may not be enabled: {ACCESS_FIX}")
}

fn read<T: Spec>() -> Request {
    let method = if T::ID.is_empty() { "List" } else { "Get" };
    let message =
        ReadRequest { namespace: T::NAMESPACE.into(), r#type: T::TYPE.into(), id: T::ID.into() };
    Request::new(endpoint::NAME, &format!("/cosi.resource.State/{method}"), &message)
        .timeout(TIMEOUT)
}

fn version_request() -> Request {
    Request::new(endpoint::NAME, "/machine.MachineService/Version", &()).timeout(TIMEOUT)
}

fn call_all<const N: usize>(requests: [Request; N]) -> Result<[Reply; N], Failure> {
    grpc::call_all(&requests).try_into().map_err(|_| Failure::retryable("a reply is missing"))
}

fn specs<T: Spec>(reply: Reply) -> Result<Vec<T>, Failure> {
    let spec = |message: ReadResponse| match message.resource.and_then(|resource| resource.spec) {
        Some(spec) => grpc::decode(&spec.proto),
        None => Err(Failure::retryable(format!("a {} came without its spec", T::TYPE))),
    };
    reply?.decode()?.into_iter().map(spec).collect()
}

/// `None` only when the machine says that the resource does not exist.
fn optional<T: Spec>(reply: Reply) -> Result<Option<T>, Failure> {
    if reply.as_ref().is_ok_and(|response| response.code == code::NOT_FOUND) {
        return Ok(None);
    }
    let empty = || Failure::retryable(format!("the reply holds no {}", T::TYPE));
    specs(reply)?.pop().map(Some).ok_or_else(empty)
}

fn version(reply: Reply) -> Result<Version, Failure> {
    let replies = reply?.decode::<VersionResponse>()?;
    let first = replies.into_iter().flat_map(|reply| reply.messages).next();
    first.ok_or_else(|| Failure::retryable("the reply holds no version"))
}
