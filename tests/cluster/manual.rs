//! The commands of `docs/install.md`, so that the page has no step that is not run.

use wasm_ccm_harness::repository;

/// The shell blocks under one heading.
pub fn commands(heading: &str) -> String {
    let page = std::fs::read_to_string(repository().join("docs/install.md"));
    let page = page.expect("read docs/install.md");
    let section = page.split("\n## ").find(|section| section.lines().next() == Some(heading));
    let blocks = section.unwrap_or_default().split("```").skip(1).step_by(2);
    let commands: String = blocks.filter_map(|block| block.strip_prefix("sh\n")).collect();
    assert!(!commands.is_empty(), "docs/install.md has no commands under {heading:?}");
    commands
}
