//! One trait per role.

use crate::{
    Description, Ensured, Failure, Instance, Needs, Node, Outcome, Progress, Query, Ranges, Route,
    RouteTable, Service, Setup, Verdict, WantedRoute,
};

/// What every plugin implements.
pub trait Plugin: Sized {
    /// The keys of the config that hold secrets, at any depth, in any letter case and with `-` or
    /// `_`. The plugin reads a stand-in there, and gives it to a credential as `value:STAND-IN`.
    const SECRET_FIELDS: &'static [&'static str] = &[];

    /// Who the plugin is, and which environment variables it reads.
    fn describe() -> Description;

    /// Reads the config. It runs at load, where an error refuses the version, and again before
    /// every call, so keep it quick. It must not send requests.
    fn new(config: &str) -> Result<Self, String>;

    /// The endpoints and batch size that this config needs. It runs only at load, so it is the
    /// place for checks too slow for [`Plugin::new`].
    fn setup(&self) -> Result<Setup, String> {
        Ok(Setup::default())
    }
}

/// Finds the machine behind a Node.
pub trait Instances: Plugin {
    /// One verdict per node, in their order. An error counts for all of them.
    fn lookup(&self, query: &Query, nodes: &[Node]) -> Result<Vec<Verdict>, Failure>;
}

/// Decides what follows from a node's facts.
pub trait Policy: Plugin {
    /// Everything that this policy wants for the node. A key that it stops returning is removed.
    fn evaluate(&self, node: &Node, instance: &Instance) -> Result<Outcome, Failure>;
}

/// Keeps the cloud's routes to each node's pods.
pub trait Routes: Plugin {
    /// The routes that may be this cluster's, matched to the Nodes. A partial list is an error.
    fn list_routes(&self, nodes: &[Node]) -> Result<RouteTable, Failure>;

    /// One result per route, in their order. Must be safe to repeat.
    fn create_routes(&self, routes: &[WantedRoute]) -> Vec<Result<Progress, Failure>>;

    /// One result per route, in their order. A route that is already gone is done.
    fn delete_routes(&self, routes: &[Route]) -> Vec<Result<Progress, Failure>>;
}

/// Gives a Service of type `LoadBalancer` its balancer.
pub trait LoadBalancers: Plugin {
    /// What the plugin needs from the host for this role. It must not send requests.
    fn needs(&self) -> Needs {
        Needs::default()
    }

    /// Brings the balancer from any state closer to the Service, and changes nothing if all matches.
    fn ensure(&self, service: &Service, backends: &[Node]) -> Result<Ensured, Failure>;

    /// Removes every part of the balancer.
    fn delete(&self, service: &Service) -> Result<Progress, Failure>;
}

/// Knows the cluster's pod and Service ranges.
pub trait ClusterRanges: Plugin {
    /// Asked when the host has no `--cluster-cidr`.
    fn ranges(&self) -> Result<Ranges, Failure>;
}

/// Answers `wasm-ccm doctor`.
pub trait Diagnostics: Plugin {
    /// Tries the endpoints and credentials, and says in one line what it reached.
    fn check(&self) -> Result<String, Failure>;
}
