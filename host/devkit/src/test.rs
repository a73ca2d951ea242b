//! `plugin test`: runs a plugin's cases in the real sandbox, with no cluster.

mod answer;
mod traffic;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anstyle::AnsiColor;
use anyhow::{Context, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use wasm_ccm_base::output::Output;
use wasm_ccm_base::progress;
use wasm_ccm_base::settings::{LogFormat, LoggingSettings};
use wasm_ccm_base::text::printable;
use wasm_ccm_config::grant::{Denial, Grant, Role};
use wasm_ccm_contract::{Endpoint, Failure, Purpose, Query, Subject, Verdict};
use wasm_ccm_contract::{LoadError, Transport};
use wasm_ccm_egress::Connector;
use wasm_ccm_kube::node::Node;
use wasm_ccm_plugins::checked::machine::Lookup;
use wasm_ccm_plugins::checked::outcome::{Author, Outcome as CheckedOutcome};
use wasm_ccm_sandbox::{Compiled, Inputs, Plugin, Sandbox};

use self::answer::{Difference, Machine, PluginOutput};
use self::traffic::Traffic;
use crate::project::{Project, ProjectArgs, read_yaml};

/// Run the cases in a plugin's tests/*.yaml in the real sandbox, with no cluster
///
/// The plugin is held to its grant.yaml, and its output is checked as the host would check it. Its
/// requests are answered from tests/NAME.traffic.json.
#[derive(clap::Args)]
#[command(after_help = "A test file:
  cases:
    - name: spot machines are marked
      node: {metadata: {name: web-1}}   # as kubectl prints a Node
      instance: {spot: true}            # for a policy: what the provider found
      expect:
        labels: {example.com/capacity: spot}")]
pub struct Args {
    #[command(flatten)]
    project: ProjectArgs,
    /// Run this test file instead; may be repeated
    #[arg(short, long = "file", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Send the requests to the real endpoints, with your credentials, and save the traffic
    #[arg(long)]
    record: bool,
    /// Show the plugin's debug log too
    #[arg(short, long)]
    verbose: bool,
    #[command(flatten)]
    output: Output,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct TestFile {
    /// Replaces the project's config.
    config: Option<String>,
    /// The only variables that the plugin finds set.
    env: BTreeMap<String, String>,
    /// Settings of the host, such as `cluster-name`.
    options: BTreeMap<String, String>,
    cases: Vec<Case>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    name: String,
    node: Node,
    /// By default `policy`, unless the plugin is only a provider.
    role: Option<Role>,
    #[serde(default)]
    instance: Machine,
    expect: PluginOutput,
}

#[derive(Serialize)]
struct CaseResult {
    file: PathBuf,
    name: String,
    passed: bool,
    differences: Vec<Difference>,
    /// Requests that the traffic file has no answer to.
    unanswered: Vec<String>,
    actual: PluginOutput,
}

struct Runner {
    project: Project,
    compiled: Compiled,
    grant: Arc<Grant>,
    record: bool,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let verbosity = if args.verbose { 4 } else { 0 };
    let project = args.project.open()?;
    let files = if args.files.is_empty() { test_files(&project)? } else { args.files };
    let grant = Arc::new(project.grant()?);
    let compiled = crate::project::compile(&Sandbox::new(None)?, &project.code()?).await?;
    wasm_ccm_base::logging::start(LoggingSettings { verbosity, format: LogFormat::Text });

    let runner = Runner { project, compiled, grant, record: args.record };
    let mut results = Vec::new();
    for path in files {
        let file: TestFile = read_yaml(&path)?;
        results.extend(runner.run(&path, file).await.with_context(|| path.display().to_string())?);
    }
    args.output.print(&results, |results| text(results))?;
    Ok(if results.iter().all(|case| case.passed) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn test_files(project: &Project) -> anyhow::Result<Vec<PathBuf>> {
    let Some(directory) = &project.directory else { bail!("name the test files with --file") };
    let directory = directory.join("tests");
    let entries = std::fs::read_dir(&directory).into_iter().flatten().flatten();
    let mut files: Vec<_> = entries.map(|entry| entry.path()).collect();
    files.retain(|path| path.extension().is_some_and(|ending| ending == "yaml" || ending == "yml"));
    files.sort();
    ensure!(!files.is_empty(), "{} has no *.yaml; --help shows an example", directory.display());
    Ok(files)
}

impl Runner {
    async fn run(&self, path: &Path, file: TestFile) -> anyhow::Result<Vec<CaseResult>> {
        ensure!(!file.cases.is_empty(), "it has no cases");
        let traffic_path = path.with_extension("traffic.json");
        let traffic = if self.record { Traffic::default() } else { Traffic::read(&traffic_path)? };
        let plugin = self.start(&file, &traffic).await.map_err(|error| {
            match (&error, &file.config, &self.project.config_file) {
                (LoadError::Invalid(_), Some(_), _) => anyhow!("in its `config`: {error}"),
                (LoadError::Invalid(_), None, Some(config)) => {
                    anyhow!("in {}: {error}", config.display())
                }
                _ => error.into(),
            }
        })?;
        plugin.setup().warnings.iter().for_each(|warning| progress::warn(warning));

        let mut results = Vec::new();
        for case in file.cases {
            let name = printable(&case.name);
            let actual = self.ask(&plugin, &case).await.with_context(|| name.clone())?;
            let (differences, unanswered) =
                (case.expect.compare(&actual)?, traffic.take_unanswered());
            let passed = differences.is_empty() && unanswered.is_empty();
            results.push(CaseResult {
                file: path.into(),
                name,
                passed,
                differences,
                unanswered,
                actual,
            });
        }
        if self.record {
            traffic.save(&traffic_path)?;
        }
        Ok(results)
    }

    async fn start(&self, file: &TestFile, traffic: &Traffic) -> Result<Plugin, LoadError> {
        let roles: Vec<_> = self.grant.roles.iter().map(Role::to_string).collect();
        let defaults = [("cluster-name", "kubernetes".to_owned()), ("roles", roles.join(","))];
        let mut options = BTreeMap::from(defaults.map(|(key, value)| (key.to_owned(), value)));
        options.extend(file.options.clone());
        let inputs = Inputs {
            name: self.project.name.clone(),
            config: file.config.clone().or(self.project.config.clone()).unwrap_or_default(),
            options: options.into_iter().collect(),
            grant: self.grant.clone(),
            files: Connector::new(None, String::new())
                .config_files(&self.project.name, &self.grant),
        };
        // Opening sends nothing, so a replay too learns whether the grant covers the endpoints.
        let open = |endpoints: &[Endpoint]| -> Result<Arc<dyn Transport>, LoadError> {
            match Connector::new(None, String::new()).open(
                &self.project.name,
                endpoints,
                &self.grant,
            ) {
                Ok(real) => Ok(traffic.transport(self.record.then_some(real))),
                Err(LoadError::Denied(denial)) => Err(not_granted(denial)),
                Err(other) => Err(other),
            }
        };
        let env = |name: &str| file.env.get(name).cloned();
        match Plugin::start_with_env(self.compiled.clone(), inputs, env, open).await {
            Err(LoadError::Denied(denial)) => Err(not_granted(denial)),
            started => started,
        }
    }

    async fn ask(&self, plugin: &Plugin, case: &Case) -> anyhow::Result<PluginOutput> {
        let usual = if plugin.exports().policy { Role::Policy } else { Role::Instances };
        let role = case.role.unwrap_or(usual);
        ensure!(self.grant.roles.contains(&role), "add {role} to the roles in grant.yaml");
        let author = Author { name: plugin.name(), grant: &self.grant };
        let node = case.node.to_contract(plugin.name());
        let answer = match role {
            Role::Policy => {
                let subject = Subject { node, instance: case.instance.to_contract() };
                only(plugin.evaluate(&[subject]).await).flatten().and_then(|outcome| {
                    CheckedOutcome::check(&outcome, author)?;
                    Ok(outcome.into())
                })
            }
            Role::Instances | Role::Lifecycle => {
                let purpose =
                    if role == Role::Lifecycle { Purpose::Lifecycle } else { Purpose::Describe };
                let query = Query { purpose, alone: true, max_age_ms: 0, options: Vec::new() };
                only(plugin.lookup(&query, &[node]).await).and_then(|verdict: Verdict| {
                    Lookup::check(verdict.clone(), author)?;
                    Ok(verdict.into())
                })
            }
            Role::Routes | Role::LoadBalancers => {
                bail!("a case is about a node, so its role is policy, instances or lifecycle")
            }
        };
        Ok(answer.unwrap_or_else(PluginOutput::from))
    }
}

fn only<T>(answers: Result<Vec<T>, Failure>) -> Result<T, Failure> {
    answers?.pop().ok_or_else(|| Failure::permanent("the plugin gave no answer"))
}

fn not_granted(Denial { action, field, entry, .. }: Denial) -> LoadError {
    LoadError::Invalid(printable(&format!(
        "{action} is not granted: add {entry:?} to {field} in grant.yaml"
    )))
}

fn text(results: &[CaseResult]) -> String {
    let (green, red) = (AnsiColor::Green.on_default(), AnsiColor::Red.on_default().bold());
    let mut text = String::new();
    for case in results {
        let (style, word) = if case.passed { (green, "ok  ") } else { (red, "FAIL") };
        text += &format!("{style}{word}{style:#} {}: {}\n", case.file.display(), case.name);
        for difference in &case.differences {
            text += &format!("       {difference}\n");
        }
        for request in &case.unanswered {
            text += &format!("       no recorded reply to {request}: run with --record\n");
        }
    }
    let passed = results.iter().filter(|case| case.passed).count();
    text + &format!("{passed} passed, {} failed", results.len() - passed)
}
