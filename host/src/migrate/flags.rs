//! A Go CCM's flags, read as the host reads them.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;

use anyhow::Context;
use wasm_ccm_base::settings::{Controller, Settings};

use super::command_line::CommandLine;
use super::old::OldCcm;
use crate::flags::{host_settings, normal_flags};

pub struct Flags {
    /// Those that the host has too. A `$(NAME)` from a Secret or the kubelet is still in the value.
    pub given: BTreeMap<String, String>,
    /// The names of those that mean nothing to the host.
    pub ignored: BTreeSet<String>,
    pub unknown: BTreeSet<String>,
    /// With the defaults of its binary.
    pub settings: Settings,
    /// Those that it really runs.
    pub controllers: BTreeSet<Controller>,
    /// Whether a shell runs anything besides the CCM.
    pub script_does_more: bool,
}

impl Flags {
    pub fn of(old: &OldCcm) -> anyhow::Result<Self> {
        let (mut given, mut ignored) = (BTreeMap::<String, String>::new(), BTreeSet::new());
        let mut unknown = BTreeSet::new();
        let CommandLine { words, does_more } = CommandLine::of(old)?;
        let words: Vec<OsString> = words.into_iter().map(Into::into).collect();
        let mut rest = &words[..];
        // One at a time, since a newer CCM may have a flag that the host does not know.
        while let Some(first) = rest.first() {
            let mut lengths = 1..=rest.len().min(2);
            let read = lengths.find_map(|n| Some((n, normal_flags(&rest[..n]).ok()?)));
            let Some((length, normal)) = read else {
                let first = first.to_string_lossy();
                if let Some(flag) = first.strip_prefix("--") {
                    unknown.extend(flag.split(['=', ' ']).next().map(str::to_owned));
                }
                rest = &rest[1..];
                continue;
            };
            rest = &rest[length..];
            ignored.extend(normal.ignored);
            for argument in normal.arguments {
                let Some((name, value)) = argument[2..].split_once('=') else { continue };
                let is_list = ["controllers", "authorization-always-allow-paths"].contains(&name);
                let value = match given.get(name) {
                    Some(earlier) if is_list => format!("{earlier},{value}"),
                    _ => value.to_owned(),
                };
                given.insert(name.to_owned(), value);
            }
        }
        given.insert("cloud-provider".to_owned(), old.upstream.name.to_owned());

        let known = given.iter().filter(|(_, value)| !value.contains("$("));
        let known = known.map(|(name, value)| format!("--{name}={value}").into());
        let settings =
            host_settings(known.collect()).with_context(|| format!("the flags of {old}"))?;
        let mut controllers = settings.controllers.clone();
        controllers.retain(|controller| old.upstream.has(*controller));
        if !given.contains_key("cluster-cidr") {
            controllers.remove(&Controller::Route);
        }
        Ok(Self { given, ignored, unknown, settings, controllers, script_does_more: does_more })
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.given.get(name).map(String::as_str)
    }
}
