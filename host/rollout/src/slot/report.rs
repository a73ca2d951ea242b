//! What a slot tells the operator: log lines, Events and its saved status.

use wasm_ccm_plugins::trust::Trust;
use wasm_ccm_plugins::version::{Version, short};

use super::{Blocker, Slot};
use crate::saved::{State, Status};

impl Slot {
    pub(super) fn report_held_back(&self, Blocker { digest, state, problem, .. }: &Blocker) {
        let reason = if *state == State::Refused { "PluginRefused" } else { "PluginDeferred" };
        let kept = self
            .running
            .as_ref()
            .map(|running| format!(" and {} keeps running", running.version.short()));
        let (version, state, kept) = (short(digest), state.name(), kept.unwrap_or_default());
        self.report(false, reason, &format!("version {version} is {state}{kept}: {problem}"));
    }

    pub(super) fn report_stopped(&self, Blocker { digest, problem, .. }: &Blocker) {
        self.report(
            false,
            "PluginStopped",
            &format!("version {} cannot run: {problem}", short(digest)),
        );
    }

    /// Events about what others have decided or done.
    pub(super) fn report_changes(&mut self) {
        let Some(leader) = self.leader() else { return };
        let held = leader.guard.hold(self.name());
        if let Some(hold) = &held
            && held != self.reported_hold
            && !self.by_flag
        {
            let message = hold.describe(&leader.ledger, self.name());
            let map = self.wanted.version.map.reference();
            leader.term.events.warning("wasm-ccm", &map, "ChangeHeld", &message);
        }
        self.reported_hold = held;
        if !self.reported_other_install
            && self.context.saved.iter().any(|it| it.is_shared(self.name()))
        {
            self.reported_other_install = true;
            let message = "another install of wasm-ccm runs a plugin of this name; each keeps a status of its own";
            self.report(false, "OtherInstall", message);
        }
    }

    pub(super) fn report(&self, normal: bool, reason: &str, message: &str) {
        if normal {
            tracing::info!(plugin = self.name(), "{message}")
        } else {
            tracing::warn!(plugin = self.name(), "{message}")
        }
        if !self.by_flag
            && let Some(leader) = self.leader()
        {
            let (events, map) = (&leader.term.events, self.wanted.version.map.reference());
            if normal {
                events.normal("wasm-ccm", &map, reason, message)
            } else {
                events.warning("wasm-ccm", &map, reason, message)
            }
        }
    }

    pub(super) fn status(&self) -> Status {
        let running = self.running.as_ref();
        let last_error = running.and_then(|loaded| loaded.entry.running.as_ref()?.last_error());
        let runs = |digest: &str| running.is_some_and(|loaded| *loaded.version.digest == *digest);
        let rolled_back = || self.rollback_target().is_some_and(|target| runs(&target.digest));
        let guard = self.leader().map(|leader| leader.guard);
        let held = guard.as_ref().and_then(|guard| guard.hold(self.name()));
        let (state, error) = match self.held_back.as_ref().or(self.stopped.as_ref()) {
            Some(blocker) => (blocker.state, Some(blocker.problem.clone())),
            None if runs(&self.wanted.version.digest) => {
                (if last_error.is_some() { State::Degraded } else { State::Running }, last_error)
            }
            None if rolled_back() => (State::RolledBack, last_error),
            None if self.canary.is_some() && self.is_canary(&self.wanted.version) => {
                (State::Canary, None)
            }
            None => (State::Loading, None),
        };
        let (state, error) = match &held {
            _ if !state.is_settled() => (state, error),
            _ if guard.is_some_and(|guard| guard.is_paused(self.name())) => (State::Paused, error),
            Some(hold) => (State::Held, Some(hold.describe(&self.context.ledger, self.name()))),
            None => (state, error),
        };
        let mut warnings = running.map(|loaded| loaded.warnings().to_vec()).unwrap_or_default();
        if let Some(loaded) = running.filter(|loaded| loaded.trust == Trust::Former) {
            warnings.push(format!(
                "its grant trusts other code now, so the last good version runs only until another \
                 is accepted; to stop it, add {} to grants.{}.revoke",
                loaded.code_digest(),
                self.name()
            ));
        }
        Status {
            name: self.name().to_owned(),
            state,
            wanted: self.wanted.version.digest.to_string(),
            current: self.good.as_ref().map(|good| good.digest.to_string()),
            previous: if self.by_flag { None } else { self.previous.clone() },
            running: running.is_some(),
            source: running.map(|loaded| loaded.entry.manifest.source.to_string()),
            code: running.map(|loaded| loaded.code_digest().to_owned()),
            roles: running.iter().flat_map(|loaded| loaded.entry.roles.iter().copied()).collect(),
            error,
            warnings,
            held,
            canary: self.canary_status.clone(),
        }
    }

    /// A failure is tried again in the next round.
    pub(super) async fn save(
        &mut self,
        status: Status,
        current: Option<Version>,
    ) -> anyhow::Result<()> {
        let (Some(saved), Some(leader)) = (&self.context.saved, self.caught_up_leader()) else {
            return Ok(());
        };
        let current = if self.by_flag { None } else { current };
        let written = saved
            .write(&leader.term.client, &status, current.as_ref(), &self.wanted.version.map)
            .await;
        let problem = written.as_ref().err().map(|error| error.to_string());
        if problem != self.save_problem
            && let Some(problem) = &problem
        {
            tracing::warn!(
                plugin = self.name(),
                "cannot save its state and last good version: {problem}"
            );
        }
        self.save_problem = problem;
        written
    }
}
