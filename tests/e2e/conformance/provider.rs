//! A component in the host's own sandbox and endpoints, asked as the host asks it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use wasm_ccm_config::grant::Grant;
use wasm_ccm_contract::{Code, LoadError};
use wasm_ccm_contract::{FailureKind, Node, Query, Verdict};
use wasm_ccm_egress::Connector;
use wasm_ccm_harness::plugin_cache;
use wasm_ccm_plugins::checked::machine;
use wasm_ccm_plugins::checked::outcome::Author;
use wasm_ccm_sandbox::compiler::Compiler;
use wasm_ccm_sandbox::{Compiled, Inputs, Plugin, Sandbox};

const NAME: &str = "provider";
/// How long a provider may go on failing after its cloud has recovered.
const RECOVERY_LIMIT: Duration = Duration::from_secs(90);
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// `binary` is `wasm-ccm`, which compiles in a child process.
pub async fn compile(binary: &str, code: &Code) -> Compiled {
    let sandbox = Sandbox::with_compiler(Some(plugin_cache(binary)), Compiler::new(binary));
    sandbox.expect("start the sandbox").compile(code).await.expect("compile the provider")
}

pub struct Provider {
    plugin: Plugin,
    grant: Arc<Grant>,
}

impl Provider {
    /// Variables and credentials come from this process's environment.
    pub async fn start(compiled: Compiled, config: &str) -> Self {
        let grant = Arc::new(Grant::unrestricted());
        let inputs = Inputs {
            name: NAME.into(),
            config: config.into(),
            options: Vec::new(),
            grant: grant.clone(),
            files: Connector::new(None, "default".into()).config_files(NAME, &grant),
        };
        let plugin = Plugin::start(compiled, inputs, |endpoints| {
            let opened = Connector::new(None, "default".into()).open(NAME, endpoints, &grant);
            opened.map_err(|error| LoadError::Invalid(error.to_string()))
        });
        Self { plugin: plugin.await.expect("configure the provider"), grant }
    }

    pub fn batch_size(&self) -> usize {
        self.plugin.setup().batch_size as usize
    }

    /// One call. A call that fails, or an answer that the host would reject, counts as `failed`.
    async fn ask_at_once(&self, query: &Query, nodes: &[Node]) -> Vec<Verdict> {
        let author = Author { name: NAME, grant: &self.grant };
        let checked = |verdict: Verdict| {
            machine::Lookup::check(verdict.clone(), author)
                .map_or_else(Verdict::Failed, |_| verdict)
        };
        match self.plugin.lookup(query, nodes).await {
            Ok(verdicts) => verdicts.into_iter().map(checked).collect(),
            Err(failure) => vec![Verdict::Failed(failure); nodes.len()],
        }
    }

    /// In batches of the size that the provider asked for.
    pub async fn ask(&self, query: &Query, nodes: &[Node]) -> Vec<Verdict> {
        let mut verdicts = Vec::new();
        for batch in nodes.chunks(self.batch_size()) {
            verdicts.extend(self.ask_at_once(query, batch).await);
        }
        verdicts
    }

    /// Asks again while a failure says that it may pass.
    pub async fn ask_patiently(&self, query: &Query, nodes: &[Node]) -> Vec<Verdict> {
        let may_pass = |verdict: &Verdict| match verdict {
            Verdict::Failed(failure) => failure.kind != FailureKind::Permanent,
            _ => false,
        };
        let start = Instant::now();
        loop {
            let verdicts = self.ask(query, nodes).await;
            if !verdicts.iter().any(may_pass) || start.elapsed() > RECOVERY_LIMIT {
                return verdicts;
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }
}
