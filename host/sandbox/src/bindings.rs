//! wasmtime's view of `wit/`, and the conversions between its types and the contract crate's.
//!
//! A new record or variant needs a line below. A missing field or case does not compile.

use wasm_ccm_contract as contract;

use self::exports::wasm_ccm::plugin::{
    cluster_ranges, instances, load_balancers, plugin, policy, routes,
};
use self::wasm_ccm::plugin::{grpc, http, types};

wasmtime::component::bindgen!({
    path: "../../wit",
    world: "full-plugin",
    imports: { default: async | trappable },
    exports: { default: async },
});

/// Gives the same value in the other set of types, in either direction.
pub trait Convert {
    type Other;

    fn convert(self) -> Self::Other;
}

impl<T: Convert> Convert for Vec<T> {
    type Other = Vec<T::Other>;

    fn convert(self) -> Self::Other {
        self.into_iter().map(T::convert).collect()
    }
}

impl<T: Convert> Convert for Option<T> {
    type Other = Option<T::Other>;

    fn convert(self) -> Self::Other {
        self.map(T::convert)
    }
}

impl<T: Convert, E: Convert> Convert for Result<T, E> {
    type Other = Result<T::Other, E::Other>;

    fn convert(self) -> Self::Other {
        self.map(T::convert).map_err(E::convert)
    }
}

macro_rules! convert {
    ($from:ty => $to:ty, |$value:ident| $body:expr) => {
        impl Convert for $from {
            type Other = $to;

            fn convert(self) -> $to {
                let $value = self;
                $body
            }
        }
    };
    (same: $($type:ty),*) => { $(convert!($type => $type, |value| value);)* };
    (records: $($name:ident = $wit:path { $($field:ident),* })*) => {$(
        convert!(contract::$name => $wit, |it| Self::Other { $($field: it.$field.convert()),* });
        convert!($wit => contract::$name, |it| Self::Other { $($field: it.$field.convert()),* });
    )*};
    (variants: $($name:ident = $wit:path { $($case:ident $(($inner:ident))?),* })*) => {$(
        convert!(contract::$name => $wit, |value| match value {
            $(Self::$case $(($inner))? => <$wit>::$case $(($inner.convert()))?),*
        });
        convert!($wit => contract::$name, |value| match value {
            $(Self::$case $(($inner))? => contract::$name::$case $(($inner.convert()))?),*
        });
    )*};
}

convert!(same: bool, u16, u32, u64, String, Vec<u8>, (String, String));

convert! { records:
    HttpRequest = http::Request {
        endpoint, method, path, query, headers, body, changes, timeout_ms
    }
    HttpResponse = http::Response { status, reason, headers, body }
    GrpcRequest = grpc::Request { endpoint, method, metadata, message, timeout_ms }
    GrpcResponse = grpc::Response { code, detail, messages }
    Description = plugin::Description { name, version, summary, env }
    Secret = plugin::Secret { name, sources }
    Credential = plugin::Credential { kind, secrets, options }
    Endpoint = plugin::Endpoint { name, urls, credential, options }
    Setup = plugin::Setup { endpoints, batch_size, concurrency, warnings, options }
    Query = instances::Query { purpose, alone, max_age_ms, options }
    Absence = instances::Absence { detail, complete }
    Subject = policy::Subject { node, instance }
    WantedTaint = policy::WantedTaint { taint, keep }
    Outcome = policy::Outcome {
        labels, dropped_labels, annotations, taints, zone, region, instance_type, provider_id,
        addresses, facts, warnings
    }
    Route = routes::Route { id, destination, target }
    RouteTable = routes::RouteTable { routes, families, served, options }
    WantedRoute = routes::WantedRoute { node, destination }
    ClusterIdSource = load_balancers::ClusterIdSource { namespace, name, keys }
    Needs = load_balancers::Needs { enabled, classes, finalizers, cluster_id, options }
    Port = load_balancers::Port { name, protocol, port, node_port, app_protocol }
    Ingress = load_balancers::Ingress { ip, hostname, proxy }
    Service = load_balancers::Service {
        namespace, name, uid, balancer_name, cluster_id, annotations, class, ports, families,
        requested_ip, source_ranges, health_check_node_port, client_ip_affinity, ingress, options
    }
    Warning = load_balancers::Warning { reason, message }
    Balancer = load_balancers::Balancer { ingress, warnings }
    Ranges = cluster_ranges::Ranges { pods, services }
    Failure = types::Failure { kind, message, retry_after_ms }
    Address = types::Address { kind, value, verified }
    Taint = types::Taint { key, value, effect }
    Node = types::Node {
        name, uid, created_ms, provider_id, instance_id, labels, annotations, taints, addresses,
        provided_ips, pod_cidrs, system_uuid, os_image, ready, initialized, facts
    }
    PodOffer = types::PodOffer { cidr, exact }
    Instance = types::Instance {
        provider_id, instance_id, addresses, other_addresses, owned_prefixes, zone, region,
        instance_type, power, spot, evicted, labels, annotations, pod_offers, facts, warnings
    }
    Pending = types::Pending { detail, retry_after_ms }
}

convert! { variants:
    Purpose = instances::Purpose { Describe, Lifecycle }
    Verdict = instances::Verdict { Found(it), Gone(it), Absent(it), NotMine, Failed(it) }
    Target = routes::Target { Node(it), Stray, Unknown }
    Ensured = load_balancers::Ensured { Ready(it), Pending(it), NotMine(it) }
    FailureKind = types::FailureKind { Retryable, Throttled, Unauthorized, Permanent }
    Family = types::Family { Ipv4, Ipv6 }
    AddressKind = types::AddressKind { Hostname, InternalIp, ExternalIp, InternalDns, ExternalDns }
    Effect = types::Effect { NoSchedule, PreferNoSchedule, NoExecute }
    Power = types::Power { Unknown, Running, Stopped }
    Progress = types::Progress { Done, Pending(it) }
}
