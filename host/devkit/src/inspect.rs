//! `plugin inspect`: what a plugin is, and what it would ask of the operator.

use std::process::ExitCode;
use std::sync::Arc;

use indicatif::HumanBytes;
use serde::Serialize;
use wasm_ccm_base::output::Output;
use wasm_ccm_base::text::printable;
use wasm_ccm_config::grant::Grant;
use wasm_ccm_contract::{Endpoint, Setup};
use wasm_ccm_egress::Connector;
use wasm_ccm_sandbox::{Inputs, Plugin, Sandbox};

use crate::project::ProjectArgs;

/// Show a plugin's digest and roles, and the endpoints and credentials that it asks for
///
/// The plugin runs in the sandbox, with no environment variables, and can send no request. The
/// exit status is 1 if it refuses its config.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  wasm-ccm plugin inspect downloaded.wasm
  wasm-ccm plugin inspect builtin:rules --config rules.yaml")]
pub struct Args {
    #[command(flatten)]
    project: ProjectArgs,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    name: String,
    version: String,
    summary: String,
    digest: String,
    size: usize,
    exports: Vec<&'static str>,
    imports: Vec<String>,
    env: Vec<String>,
    setup: Option<SetupReport>,
    config_error: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct SetupReport {
    endpoints: Vec<EndpointReport>,
    batch_size: u32,
    concurrency: u32,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct EndpointReport {
    name: String,
    urls: Vec<String>,
    credentials: Vec<String>,
    /// Where the host would log in, as a grant's `logins` writes it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    logins: Vec<String>,
}

pub async fn run(Args { project, output }: Args) -> anyhow::Result<ExitCode> {
    let project = project.open()?;
    let code = project.code()?;
    let compiled = crate::project::compile(&Sandbox::new(None)?, &code).await?;
    let inputs = Inputs {
        name: project.name.clone(),
        config: project.config.clone().unwrap_or_default(),
        options: vec![wasm_ccm_plugins::builtin::config_marks()],
        grant: Arc::new(Grant { limits: project.grant()?.limits, ..Grant::default() }),
        files: Connector::new(None, String::new()).config_files(&project.name, &Grant::default()),
    };
    let description = Plugin::describe(&compiled, &inputs).await?;
    let no_endpoints = |_: &[Endpoint]| {
        Connector::new(None, String::new()).open(&project.name, &[], &Grant::default())
    };
    let started = Plugin::start_with_env(compiled.clone(), inputs, |_| None, no_endpoints).await;
    let report = Report {
        name: description.name,
        version: description.version,
        summary: description.summary,
        digest: code.digest().to_owned(),
        size: code.size(),
        exports: compiled.exports().names(),
        imports: compiled.imports(),
        env: description.env,
        setup: started.as_ref().ok().map(|plugin| setup_report(plugin.setup())),
        config_error: started.err().map(|error| error.to_string()),
    };
    output.print(&report, text)?;
    Ok(if report.config_error.is_none() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn setup_report(setup: &Setup) -> SetupReport {
    let endpoint = |endpoint: &Endpoint| {
        let secrets = endpoint.credential.iter().flat_map(|credential| &credential.secrets);
        EndpointReport {
            name: printable(&endpoint.name),
            urls: endpoint.urls.iter().map(|url| printable(url)).collect(),
            credentials: secrets
                .flat_map(|secret| &secret.sources)
                .map(|s| show_source(s))
                .collect(),
            logins: logins(endpoint),
        }
    };
    SetupReport {
        endpoints: setup.endpoints.iter().map(endpoint).collect(),
        batch_size: setup.batch_size,
        concurrency: setup.concurrency,
        warnings: setup.warnings.clone(),
    }
}

fn logins(endpoint: &Endpoint) -> Vec<String> {
    let mut options = endpoint.credential.iter().flat_map(|credential| &credential.options);
    let login = options.rfind(|(key, _)| key == "login").and_then(|(_, json)| json.parse().ok());
    let login: serde_json::Value = login.unwrap_or_default();
    let mut entries = Vec::new();
    for step in login["steps"].as_array().into_iter().flatten() {
        let method = step["method"].as_str().filter(|method| *method != "POST").unwrap_or_default();
        for url in step["urls"].as_array().into_iter().flatten() {
            let url = url.as_str().and_then(|url| url.split('?').next()).unwrap_or_default();
            entries.push(printable(format!("{method} {url}").trim_start()));
        }
    }
    entries.dedup();
    entries
}

/// A `value:` source is the secret itself.
fn show_source(source: &str) -> String {
    if source.starts_with("value:") { "its own config".to_owned() } else { printable(source) }
}

fn text(report: &Report) -> String {
    let ours = report.imports.iter().filter_map(|name| name.strip_prefix("wasm-ccm:plugin/"));
    let mut imports: Vec<_> = ours.filter_map(|name| name.split('@').next()).collect();
    imports.retain(|name| *name != "types");
    if report.imports.iter().any(|name| name.starts_with("wasi:")) {
        imports.push("WASI");
    }
    let mut rows = vec![
        ("Name", format!("{} {}", report.name, report.version)),
        ("Summary", report.summary.clone()),
        ("Digest", report.digest.clone()),
        ("Size", HumanBytes(report.size as u64).to_string()),
        ("Exports", report.exports.join(", ")),
        ("Imports", imports.join(", ")),
        ("Variables", report.env.join(", ")),
        ("Config error", report.config_error.clone().unwrap_or_default()),
    ];
    if let Some(setup) = &report.setup {
        rows.push(("Batches", format!("of {}, {} at once", setup.batch_size, setup.concurrency)));
        for endpoint in &setup.endpoints {
            rows.push(("Endpoint", format!("{} {}", endpoint.name, endpoint.urls.join(", "))));
            rows.push(("  Credentials", endpoint.credentials.join(", ")));
            rows.push(("  Logins", endpoint.logins.join(", ")));
        }
        rows.extend(setup.warnings.iter().map(|warning| ("Warning", warning.clone())));
    }
    let rows = rows.into_iter().filter(|(_, value)| !value.is_empty());
    rows.map(|(label, value)| format!("{label:<14} {value}\n")).collect()
}

#[cfg(test)]
mod tests {
    use wasm_ccm_contract::Credential;

    use super::*;

    #[test]
    fn logins_are_shown_as_a_grant_names_them() {
        let login = r#"{"steps": [{"method": "PUT", "urls": ["http://a.test/token"]},
            {"method": "POST", "urls": ["https://b.test/login?version=2"]}]}"#;
        let options = vec![("login".to_owned(), login.to_owned())];
        let credential = Some(Credential { kind: "described".into(), secrets: vec![], options });
        let endpoint = Endpoint { name: "api".into(), urls: vec![], credential, options: vec![] };
        assert_eq!(logins(&endpoint), ["PUT http://a.test/token", "https://b.test/login"]);
    }
}
