//! How the demo looks in a terminal.

use anstream::println;
use anstyle::{AnsiColor, Style};
use k8s_openapi::api::core::v1::Node;
use wasm_ccm_harness::{ControlPlane, NodeView};

const HEADING: Style = Style::new().bold();
const COMMAND: Style = AnsiColor::Cyan.on_default();
const HEADER: Style = Style::new().dimmed();

pub fn heading(text: &str) {
    println!("\n{HEADING}{text}{HEADING:#}");
}

pub fn say(text: &str) {
    println!("  {text}");
}

pub fn command(words: &[&str]) {
    println!("  {COMMAND}$ {}{COMMAND:#}", words.join(" "));
}

pub fn output(text: &str) {
    text.lines().for_each(say);
}

/// A column of [`nodes`]: its title and how to read it.
#[derive(Clone, Copy)]
pub struct Column(pub &'static str, pub fn(&Node) -> Option<String>);

pub const PROVIDER_ID: Column = Column("PROVIDER ID", |node| node.provider_id().map(Into::into));
pub const ZONE: Column =
    Column("ZONE", |node| node.label("topology.kubernetes.io/zone").map(Into::into));
pub const TYPE: Column =
    Column("TYPE", |node| node.label("node.kubernetes.io/instance-type").map(Into::into));
pub const TAINTS: Column = Column("TAINTS", |node| {
    let taints = node.spec.as_ref()?.taints.as_ref()?;
    Some(
        taints
            .iter()
            .filter_map(|taint| taint.key.rsplit('/').next())
            .collect::<Vec<_>>()
            .join(","),
    )
});

/// Prints every Node as the API server has it now.
pub async fn nodes(plane: &ControlPlane, columns: &[Column]) {
    let nodes = plane.nodes().list(&Default::default()).await.expect("list Nodes").items;
    let mut lines = vec![String::new(); nodes.len() + 1];
    for Column(title, read) in
        [&[Column("NAME", |node| Some(node.name().into()))], columns].concat()
    {
        let values = nodes.iter().map(|node| read(node).unwrap_or_else(|| "-".into()));
        let cells: Vec<String> = std::iter::once(title.to_owned()).chain(values).collect();
        let width = cells.iter().map(String::len).max().unwrap_or_default();
        for (line, cell) in lines.iter_mut().zip(cells) {
            *line += &format!("{cell:width$}   ");
        }
    }
    println!("\n  {HEADER}{}{HEADER:#}", lines[0].trim_end());
    lines[1..].iter().for_each(|line| say(line.trim_end()));
}
