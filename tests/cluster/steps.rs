//! Progress, in lines that tell clusters apart when several run at once.

use std::sync::OnceLock;
use std::time::Instant;

use crate::scenarios::Scenario;

static RUNNING: OnceLock<(Scenario, Instant)> = OnceLock::new();

pub fn begin(scenario: Scenario) {
    RUNNING.get_or_init(|| (scenario, Instant::now()));
}

pub fn step(text: &str) {
    match RUNNING.get() {
        Some((scenario, start)) => {
            println!("{:<8}{:>4} s  {text}", scenario.to_string(), start.elapsed().as_secs());
        }
        None => println!("{text}"),
    }
}
