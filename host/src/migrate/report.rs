//! What `migrate` prints: a values file, with all else as comments.

use serde::Serialize;
use serde_json::Value;
use wasm_ccm_base::text::printable;

use crate::plan::Plan;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub replaces: Vec<String>,
    /// The release's.
    pub namespace: String,
    pub values: Value,
    /// In order.
    pub steps: Vec<String>,
    pub differences: Vec<String>,
    pub preview: Option<Plan>,
    /// Why there is none.
    pub preview_error: Option<String>,
}

impl Report {
    pub fn preview_warning(&self) -> Option<String> {
        let error = printable(self.preview_error.as_ref()?);
        Some(format!("The changes to each Node, route and balancer are NOT listed: {error}"))
    }

    pub fn render(&self) -> anyhow::Result<String> {
        let title =
            format!("Values for the chart wasm-ccm, in place of {}.", self.replaces.join(" and "));
        let mut lines = vec!["Steps".to_owned()];
        let steps = self.steps.iter().zip(1..);
        lines.extend(steps.map(|(step, number)| format!("{number:3}. {}", printable(step))));
        lines.extend(["", "What differs after the takeover"].map(str::to_owned));
        lines.extend(self.differences.iter().map(|text| format!("  - {}", printable(text))));
        lines.push(String::new());
        match &self.preview {
            Some(plan) => {
                lines.push("What the takeover would change now".to_owned());
                let text = anstream::adapter::strip_str(&plan.to_string()).to_string();
                lines.extend(text.lines().map(|line| format!("  {line}")));
            }
            None => lines.extend(self.preview_warning()),
        }
        let comments: String = lines.iter().map(|line| comment(line)).collect();
        Ok(format!("{}{}\n{comments}", comment(&title), serde_saphyr::to_string(&self.values)?))
    }
}

fn comment(line: &str) -> String {
    // Helm's YAML ends a line at these too.
    format!("# {}", line.replace(['\u{2028}', '\u{2029}'], " ")).trim_end().to_owned() + "\n"
}
