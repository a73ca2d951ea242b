//! `plugin test`: runs a plugin's cases in the real sandbox, with no cluster.

pub(crate) mod answer;
mod changes;
mod exchange;
pub(crate) mod file;
pub(crate) mod question;
mod service;
pub(crate) mod session;
pub(crate) mod traffic;

use std::process::ExitCode;

use anstyle::AnsiColor;
use anyhow::Context;
use wasm_ccm_base::output::Output;
use wasm_ccm_base::settings::{LogFormat, LoggingSettings};

pub(crate) use self::exchange::{Body, Reply, Request, Response};
use self::session::{CaseResult, Suite, SuiteArgs};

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
        labels: {example.com/capacity: spot}
    - name: a node gets its route
      call: create-routes               # or list-routes, delete-routes, ensure, delete
      nodes: [{metadata: {name: web-1}, spec: {podCIDRs: [10.244.1.0/24]}}]
      expect:
        done: true
        changes: [{method: POST, path: routes}]")]
pub struct Args {
    #[command(flatten)]
    suite: SuiteArgs,
    /// Show the plugin's debug log too
    #[arg(short, long)]
    verbose: bool,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let verbosity = if args.verbose { 4 } else { 0 };
    let (suite, files) = Suite::open(args.suite).await?;
    wasm_ccm_base::logging::start(LoggingSettings { verbosity, format: LogFormat::Text });

    let mut results = Vec::new();
    for file in &files {
        let run_file = async {
            let mut session = suite.start(file).await?;
            for case in &file.cases {
                results.push(session.play(case).await?.0);
            }
            session.save()
        };
        run_file.await.with_context(|| file.path.display().to_string())?;
    }
    args.output.print(&results, |results| text(results))?;
    Ok(if results.iter().all(|case| case.passed) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn text(results: &[CaseResult]) -> String {
    let (green, red) = (AnsiColor::Green.on_default(), AnsiColor::Red.on_default().bold());
    let mut text = String::new();
    for case in results {
        let (style, word) = if case.passed { (green, "ok  ") } else { (red, "FAIL") };
        text += &format!("{style}{word}{style:#} {}: {}\n", case.file.display(), case.name);
        for problem in case.problems() {
            text += &format!("       {problem}\n");
        }
    }
    let passed = results.iter().filter(|case| case.passed).count();
    text + &format!("{passed} passed, {} failed", results.len() - passed)
}
