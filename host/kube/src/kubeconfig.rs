//! Finds the API server's address and our credentials for it.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use kube::config::{Config, Kubeconfig, KubeconfigError};
use wasm_ccm_base::settings::ApiSettings;

/// Notes the context in `settings`, so that `kubectl config use-context` does not move a later load.
pub fn load(settings: &mut ApiSettings) -> anyhow::Result<Config> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    let in_pod = variable("KUBERNETES_SERVICE_HOST").is_some();
    let home = variable("HOME").map(|home| Path::new(&home).join(".kube/config"));
    let mut config = if let Some(file) = settings.kubeconfig.clone() {
        from_files(&[file], settings).context("--kubeconfig")?
    } else if let Some(list) = variable("KUBECONFIG") {
        // As for kubectl, a listed file need not exist.
        let files: Vec<_> = std::env::split_paths(&list).filter(|file| file.exists()).collect();
        if files.is_empty() {
            bail!("KUBECONFIG is {list:?}, but there is no such file");
        }
        from_files(&files, settings).context("KUBECONFIG")?
    } else if in_pod && settings.context.is_none() {
        Config::incluster_env().map_err(|error| {
            anyhow!("cannot use the pod's ServiceAccount ({error}): mount it, or pass --kubeconfig")
        })?
    } else if let Some(master) = &settings.master {
        Config::new(master.clone())
    } else if let Some(file) = home.filter(|file| file.exists()) {
        from_files(&[file], settings)?
    } else {
        bail!("no cluster to talk to: pass --kubeconfig, set KUBECONFIG, or run in a pod");
    };
    if let Some(master) = &settings.master {
        config.cluster_url = master.clone();
    }
    if config.cluster_url.scheme().is_none() {
        config.cluster_url = format!("https://{}", config.cluster_url)
            .parse()
            .context("the kubeconfig's `server` is not a URL: write it like https://HOST:6443")?;
    }
    // As in client-go, credentials never travel in the clear.
    if config.cluster_url.scheme_str() != Some("https") {
        config.auth_info = Default::default();
    }
    Ok(config)
}

fn from_files(files: &[PathBuf], settings: &mut ApiSettings) -> anyhow::Result<Config> {
    let mut merged = Kubeconfig::default();
    for file in files {
        merged = Kubeconfig::read_from(file)
            .and_then(|next| merged.merge(next))
            .map_err(|error| anyhow!("{}: {}", file.display(), without_content(&error)))?;
    }
    if let Some(context) = &settings.context {
        let names: Vec<_> = merged.contexts.iter().map(|named| named.name.as_str()).collect();
        if !names.contains(&context.as_str()) {
            bail!("there is no context {context:?}; there are: {}", names.join(", "));
        }
        merged.current_context = Some(context.clone());
    }
    settings.context.clone_from(&merged.current_context);
    let files: Vec<_> = files.iter().map(|file| file.display().to_string()).collect();
    Config::try_from(merged)
        .map_err(|error| anyhow!("{}: {}", files.join(", "), without_content(&error)))
}

/// A YAML error goes on to quote the lines around the fault, which may hold a token.
fn without_content(error: &KubeconfigError) -> String {
    error.to_string().lines().next().unwrap_or_default().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "clusters: [{name: c, cluster: {server: 'https://127.0.0.1:1'}}]
contexts: [{name: x, context: {cluster: c, user: u}}]
current-context: x
users: [{name: u, user: {token: hush}}]
";

    fn load_text(text: &str, settings: ApiSettings) -> Result<Config, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        load(&mut ApiSettings { kubeconfig: Some(file.path().into()), ..settings })
            .map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn master_replaces_the_address_in_a_file_saved_on_windows() {
        let master = Some("https://127.0.0.1:2".parse().unwrap());
        let text = format!("\u{feff}{}", FILE.replace('\n', "\r\n"));
        let config = load_text(&text, ApiSettings { master, ..Default::default() }).unwrap();
        assert_eq!(config.cluster_url.port_u16(), Some(2));
        assert!(config.auth_info.token.is_some());
    }

    #[test]
    fn no_token_goes_to_a_plain_http_address() {
        let config = load_text(&FILE.replace("https", "http"), ApiSettings::default()).unwrap();
        assert!(config.auth_info.token.is_none());
    }

    #[test]
    fn errors_name_the_flag_and_quote_no_token() {
        let error = load_text(&format!("{FILE}]broken"), ApiSettings::default()).unwrap_err();
        assert!(error.starts_with("--kubeconfig: /") && !error.contains("hush"), "{error}");
        let context = Some("y".into());
        let error = load_text(FILE, ApiSettings { context, ..Default::default() }).unwrap_err();
        assert!(error.ends_with("no context \"y\"; there are: x"), "{error}");
    }
}
