//! Which of a Node's keys are this install's, as far as its [`Managed`] annotation can be trusted.
//!
//! A kubelet can write that annotation, but no label under `node-restriction.kubernetes.io`. So one
//! such label, the seal, holds a hash of the entries for keys that a kubelet cannot remove itself.

use std::collections::{BTreeMap, BTreeSet};

use ring::digest::{SHA256, digest};
use wasm_ccm_base::intern::Text;
use wasm_ccm_base::names;

use super::managed::{Kind, Managed};
use super::{Node, keys};
use crate::install::Install;

#[derive(Debug, Default)]
pub struct Record {
    /// Without the entries that lack their seal.
    pub managed: Managed,
    /// The install that has the plain annotation, if it is another. Addresses are then its own.
    pub first_install: Option<Text>,
    /// Whether any other install has a record here.
    pub is_shared: bool,
    owners: BTreeMap<(Kind, Text), Text>,
    of_other_installs: BTreeSet<(Kind, Text)>,
    install: Install,
}

/// Whether a forged entry for this key would gain a kubelet anything.
fn needs_seal(kind: Kind, key: &str) -> bool {
    match kind {
        Kind::Taint => true,
        Kind::Label => {
            names::is_reserved(key)
                && !keys::is_topology(key)
                && !names::is_under(key, keys::PROVIDER_DOMAIN)
        }
        Kind::Annotation => false,
    }
}

/// `None` if no entry needs it. It covers the install too, or one could be handed another's record.
fn seal(managed: &Managed, install: &str) -> Option<Text> {
    // With a forged mark for facts, a kubelet could keep policies away from its Node. No real
    // annotation is sealed, so the mark can pose as one.
    let mark = Text::from("facts");
    let marked = managed.plugins.iter().filter(|(_, owned)| owned.facts);
    let marks = marked.map(|(plugin, _)| (plugin, Kind::Annotation, &mark));
    let sealed: Vec<_> =
        managed.entries().filter(|(_, kind, key)| needs_seal(*kind, key)).chain(marks).collect();
    if sealed.is_empty() {
        return None;
    }
    let hash = digest(&SHA256, &serde_json::to_vec(&(install, sealed)).ok()?);
    Some(hex::encode(&hash.as_ref()[..16]).as_str().into())
}

impl Record {
    /// `trusts` says which entries count without a seal.
    pub fn read(
        node: &Node,
        install: &Install,
        trusts: impl Fn(&Text, Kind, &str) -> bool,
    ) -> Self {
        let mut record = Self { install: install.clone(), ..Self::default() };
        let first = node.annotations.get(keys::INSTALL);
        if node.annotations.get(keys::MANAGED).is_some() && !install.owns(first.map(|it| &**it)) {
            record.first_install = first.cloned();
        }
        for (key, text) in node.annotations.iter() {
            let Some(suffix) = key.strip_prefix(keys::MANAGED) else { continue };
            let mut managed = Managed::parse(text);
            let sealed_for = match suffix {
                "" if record.first_install.is_none() => first.map_or("", |names| names),
                _ if !suffix.is_empty() && suffix == install.suffix() => suffix,
                _ => {
                    let entries = managed.entries().map(|(_, kind, key)| (kind, key.clone()));
                    record.of_other_installs.extend(entries);
                    record.is_shared = true;
                    continue;
                }
            };
            let is_sealed = seal(&managed, sealed_for).as_deref()
                == node.label(&format!("{}{suffix}", keys::SEAL));
            managed.retain(|plugin, kind, key| {
                !keys::is_the_hosts(kind, key)
                    && (is_sealed || !needs_seal(kind, key) || trusts(plugin, kind, key))
            });
            managed.plugins.values_mut().for_each(|owned| owned.facts &= is_sealed);
            record.managed.plugins.extend(managed.plugins);
        }
        let owner =
            |(plugin, kind, key): (&Text, Kind, &Text)| ((kind, key.clone()), plugin.clone());
        record.owners = record.managed.entries().map(owner).collect();
        record
    }

    pub fn owner(&self, kind: Kind, key: &Text) -> Option<&Text> {
        self.owners.get(&(kind, key.clone()))
    }

    pub fn is_of_another_install(&self, kind: Kind, key: &Text) -> bool {
        self.owner(kind, key).is_none() && self.of_other_installs.contains(&(kind, key.clone()))
    }

    /// The values that the host's own keys must have for the Node to record `managed`.
    pub fn keys_for(&self, managed: &Managed) -> Vec<(Kind, Text, Option<Text>)> {
        let suffix = self.install.suffix();
        let pair = |suffix: &str, managed: &Managed, sealed_for: &str| {
            let key = |stem: &str| Text::from(format!("{stem}{suffix}").as_str());
            [
                (Kind::Annotation, key(keys::MANAGED), managed.to_annotation()),
                (Kind::Label, key(keys::SEAL), seal(managed, sealed_for)),
            ]
        };
        if self.first_install.is_some() {
            return pair(&suffix, managed, &suffix).into();
        }
        let names = self.install.annotation();
        let is_needed = !managed.plugins.is_empty() && !names.is_empty();
        let first = (Kind::Annotation, keys::INSTALL.into(), is_needed.then(|| names.clone()));
        [pair("", managed, names), pair(&suffix, &Managed::default(), "")]
            .into_iter()
            .flatten()
            .chain([first])
            .collect()
    }
}
