//! `plugin conformance`: holds a plugin to the rules that protect a cluster.
//!
//! The plugin's own cases say what is true of its cloud. `probes` asks further questions of that
//! cloud. `outages` plays each case again while a `fault` spoils the replies, and `judge` decides
//! whether the answer was still safe.

mod coverage;
mod fault;
mod faulty_cloud;
mod judge;
mod outages;
mod probes;
mod report;
mod rule;

use std::process::ExitCode;

use anyhow::Context;
use wasm_ccm_base::output::Output;
use wasm_ccm_base::progress;
use wasm_ccm_base::settings::{LogFormat, LoggingSettings};

use self::report::{Findings, Place};
use self::rule::Rule;
use crate::test::file::{Case, TestFile};
use crate::test::session::{Run, Suite, SuiteArgs};

/// Check that a plugin stays safe when its cloud fails, with no cluster
///
/// Plays the cases of tests/*.yaml again and again, while requests are refused, time out or get
/// broken replies. The faults are made up here and never reach an endpoint. The exit status is 1
/// if a rule is broken.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  wasm-ccm plugin conformance                            # from the recorded traffic
  wasm-ccm plugin conformance --record --allow-changes   # record first, in a test account")]
pub struct Args {
    #[command(flatten)]
    suite: SuiteArgs,
    /// Show the plugin's log
    #[arg(short, long)]
    verbose: bool,
    #[command(flatten)]
    output: Output,
}

/// A case that passed, and so shows what is true.
struct Baseline<'a> {
    case: &'a Case,
    run: Run,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (suite, files) = Suite::open(args.suite).await?;
    if args.verbose {
        wasm_ccm_base::logging::start(LoggingSettings { verbosity: 4, format: LogFormat::Text });
    }
    let (mut findings, mut baselines) = (Findings::default(), Vec::new());
    for file in &files {
        let name = file.path.display();
        let checked =
            progress::during(format!("Checking {name}"), check(&suite, file, &mut findings));
        baselines.extend(checked.await.with_context(|| name.to_string())?);
    }
    coverage::check(&suite, &baselines, &mut findings);
    let report = findings.into_report();
    args.output.print(&report, report::text)?;
    Ok(if report.passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn check<'a>(
    suite: &'a Suite,
    file: &'a TestFile,
    findings: &mut Findings,
) -> anyhow::Result<Vec<Baseline<'a>>> {
    let mut session = suite.start(file).await?;
    let mut baselines = Vec::new();
    for case in &file.cases {
        let (result, run) = session.play(case).await?;
        let place = Place::new(file, case);
        let problems = (!result.passed).then(|| result.problems().join("; "));
        findings.check(Rule::Cases, &place, problems);
        judge::any_run(&run, &place, findings);
        if result.passed {
            baselines.push(Baseline { case, run });
        }
        // The next case must not notice the probes, since `plugin test` plays it without them.
        let after_case = session.plugin.snapshot();
        if result.passed {
            probes::after_last(&session, &baselines, findings).await;
        }
        session.plugin.restore(&after_case);
    }
    session.save()?;
    session.plugin.set_really_sleeps(false);
    for baseline in &baselines {
        outages::check(&session, baseline, &baselines, findings).await;
    }
    Ok(baselines)
}
