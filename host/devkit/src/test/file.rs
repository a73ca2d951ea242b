//! A test file: read, and checked for cases that lack a key or have one too many.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use k8s_openapi::api::core::v1::Service;
use serde::Deserialize;
use wasm_ccm_base::text::printable;
use wasm_ccm_config::grant::Role;
use wasm_ccm_kube::node::Node;

use super::answer::{Machine, PluginOutput};
use crate::project::read_yaml;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TestFile {
    #[serde(skip)]
    pub path: PathBuf,
    /// Replaces the project's config.
    pub config: Option<String>,
    /// The only variables that the plugin finds set.
    pub env: BTreeMap<String, String>,
    /// Settings of the host, such as `cluster-name`.
    pub options: BTreeMap<String, String>,
    /// The cluster, for each `call` that has no `nodes` of its own.
    pub nodes: Vec<Node>,
    /// For a plugin that needs one for its balancers.
    #[serde(rename = "clusterID")]
    pub cluster_id: Option<String>,
    pub cases: Vec<Case>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Case {
    /// Counted from 1.
    #[serde(skip)]
    pub number: usize,
    pub name: String,

    pub node: Option<Node>,
    /// By default `policy`, unless the plugin is only a provider.
    pub role: Option<Role>,
    pub instance: Option<Machine>,

    pub call: Option<Call>,
    pub nodes: Option<Vec<Node>>,
    /// Of the routes to create or delete.
    pub destinations: Option<Vec<String>>,
    pub service: Option<Service>,
    /// The backends that the guard lets go.
    pub may_leave: Option<Vec<String>>,
    /// Those of the Service, over what the host would give.
    pub options: Option<BTreeMap<String, String>>,

    pub expect: PluginOutput,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Call {
    ListRoutes,
    CreateRoutes,
    DeleteRoutes,
    Ensure,
    Delete,
}

impl TestFile {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let mut file = Self { path: path.to_owned(), ..read_yaml(path)? };
        ensure!(!file.cases.is_empty(), "{}: it has no cases", path.display());
        for (index, case) in file.cases.iter_mut().enumerate() {
            (case.number, case.name) = (index + 1, printable(&case.name));
            case.check_keys().with_context(|| format!("{}: {}", path.display(), case.name))?;
        }
        Ok(file)
    }

    pub fn traffic_path(&self) -> PathBuf {
        self.path.with_extension("traffic.json")
    }

    /// The numbers of the cases that see the cloud as this one does.
    pub fn peers(&self, case: &Case) -> Range<usize> {
        if case.changes() {
            return 0..0;
        }
        let changing = || self.cases.iter().filter(|it| it.changes()).map(|it| it.number);
        let first = changing().rfind(|number| *number < case.number).map_or(0, |it| it + 1);
        first..changing().find(|number| *number > case.number).unwrap_or(usize::MAX)
    }
}

impl Case {
    /// Whether the plugin may change the cloud in it.
    pub fn changes(&self) -> bool {
        self.call.is_some_and(|call| call != Call::ListRoutes)
    }

    fn check_keys(&self) -> anyhow::Result<()> {
        let (required, optional): (&[&str], &[&str]) = match self.call {
            None if matches!(self.role, Some(Role::Routes | Role::LoadBalancers)) => bail!(
                "in place of `role` and `node`, give a `call`: list-routes, create-routes, \
                 delete-routes, ensure or delete"
            ),
            None if self.node.is_none() => bail!("give it a `node` or a `call`"),
            None => (&["node"], &["role", "instance"]),
            Some(Call::ListRoutes) => (&[], &["nodes"]),
            Some(Call::CreateRoutes) => (&[], &["nodes", "destinations"]),
            Some(Call::DeleteRoutes) => (&["destinations"], &["nodes"]),
            Some(Call::Ensure) => (&["service"], &["nodes", "options", "mayLeave"]),
            Some(Call::Delete) => (&["service"], &["nodes", "options"]),
        };
        for (key, is_set) in [
            ("node", self.node.is_some()),
            ("role", self.role.is_some()),
            ("instance", self.instance.is_some()),
            ("nodes", self.nodes.is_some()),
            ("destinations", self.destinations.is_some()),
            ("service", self.service.is_some()),
            ("mayLeave", self.may_leave.is_some()),
            ("options", self.options.is_some()),
        ] {
            ensure!(is_set || !required.contains(&key), "this `call` needs `{key}`");
            let takes = [required, optional].concat();
            ensure!(
                !is_set || takes.contains(&key),
                "remove `{key}`: this kind of case takes only {}",
                takes.join(", ")
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use wasm_ccm_config::yaml::parse;

    use super::*;

    #[test]
    fn a_missing_or_misplaced_key_is_named() {
        for (keys, problem) in [
            ("", "give it a `node` or a `call`"),
            ("role: routes, node: {metadata: {name: a}},", "give a `call`"),
            ("call: delete-routes,", "needs `destinations`"),
            ("call: ensure,", "needs `service`"),
            ("call: list-routes, node: {metadata: {name: a}},", "remove `node`"),
            ("call: delete, service: {}, mayLeave: [a],", "remove `mayLeave`"),
        ] {
            let file: TestFile =
                parse(&format!("cases: [{{name: a, {keys} expect: {{}}}}]")).unwrap();
            let error = file.cases[0].check_keys().unwrap_err().to_string();
            assert!(error.contains(problem), "{keys}: {error}");
        }
    }
}
