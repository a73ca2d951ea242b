//! Holds `docs/metrics.md`, the alerts and the dashboard to the metrics that the code declares.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use regex::Regex;

fn in_checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

fn read(path: &Path) -> String {
    std::fs::read_to_string(path).unwrap()
}

/// The Rust source under `path`, without its inline tests.
fn source(path: &Path) -> String {
    if path.is_dir() {
        return path.read_dir().unwrap().map(|entry| source(&entry.unwrap().path())).collect();
    }
    let text = if path.extension() == Some("rs".as_ref()) { read(path) } else { String::new() };
    text.split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned()
}

/// Each metric's type, by its name. A metric registers on first use, so only the source has all.
fn declared() -> BTreeMap<String, String> {
    let declaration = Regex::new(r#"\b(counter|gauge|histogram)\(\s*"(\w+)""#).unwrap();
    let source = source(&in_checkout("host"));
    let found = declaration.captures_iter(&source).map(|it| (it[2].to_owned(), it[1].to_owned()));
    let process = Regex::new(r"# TYPE (process_\w+) (\w+)").unwrap();
    let rendered = wasm_ccm_base::metrics::render();
    let collected = process.captures_iter(&rendered).map(|it| {
        let suffix = if &it[2] == "counter" { "_total" } else { "" };
        (format!("{}{suffix}", &it[1]), it[2].to_owned())
    });
    found.chain(collected).collect()
}

#[test]
fn the_manual_lists_every_metric_and_no_other() {
    let row = Regex::new(r"(?m)^\| `(\w+)` \| (\w+) \|").unwrap();
    let manual = read(&in_checkout("docs/metrics.md"));
    let listed: BTreeMap<_, _> =
        row.captures_iter(&manual).map(|it| (it[1].to_owned(), it[2].to_owned())).collect();
    let declared = declared();
    let missing: Vec<_> =
        declared.iter().filter(|(name, kind)| listed.get(*name) != Some(kind)).collect();
    let surplus: Vec<_> = listed.keys().filter(|name| !declared.contains_key(*name)).collect();
    assert!(
        missing.is_empty() && surplus.is_empty(),
        "docs/metrics.md lacks {missing:?}, and has {surplus:?} too many"
    );
}

#[test]
fn the_alerts_and_the_dashboard_use_only_metrics_that_exist() {
    let declared = declared();
    let selector = Regex::new(r"(\w+)\{job=").unwrap();
    for file in ["alerts.yaml", "dashboard.json"] {
        let text = read(&in_checkout("charts/wasm-ccm/monitoring").join(file));
        let used: Vec<String> = selector.captures_iter(&text).map(|it| it[1].to_owned()).collect();
        assert!(used.len() >= text.matches("expr").count(), "{file} has a query without a job");
        for series in used {
            let stem =
                ["_bucket", "_sum", "_count"].iter().find_map(|end| series.strip_suffix(end));
            let is_part =
                stem.and_then(|stem| declared.get(stem)).is_some_and(|it| it == "histogram");
            assert!(is_part || declared.contains_key(&series), "{file} uses {series}");
        }
    }
}
