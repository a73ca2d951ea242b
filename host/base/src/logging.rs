//! Logs on standard error, as text or JSON.

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::{Layer, fmt};

use crate::settings::{LogFormat, LoggingSettings};

pub fn start(settings: LoggingSettings) {
    let lines = fmt::layer().with_writer(std::io::stderr).log_internal_errors(false);
    let lines = match settings.format {
        LogFormat::Text => lines.with_target(false).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
    };
    let subscriber = tracing_subscriber::registry().with(lines).with(filter(settings.verbosity));
    if tracing::subscriber::set_global_default(subscriber).is_ok() {
        crate::health::panics::exit_on_panic();
    }
}

/// Libraries stay silent at every level: some log whole replies, and a reply may be a Secret.
fn filter(verbosity: u32) -> Targets {
    let level = match verbosity {
        0..=3 => LevelFilter::INFO,
        4..=5 => LevelFilter::DEBUG,
        _ => LevelFilter::TRACE,
    };
    Targets::new().with_target("wasm_ccm", level).with_target("plugin", level)
}

#[cfg(test)]
mod tests {
    use tracing::Level;

    use super::*;

    #[test]
    fn verbosity_opens_our_own_logs_and_never_a_library_s() {
        assert!(!filter(2).would_enable("wasm_ccm::election", &Level::DEBUG));
        assert!(filter(4).would_enable("wasm_ccm::election", &Level::DEBUG));
        assert!(!filter(10).would_enable("kube_client::client", &Level::WARN));
    }
}
