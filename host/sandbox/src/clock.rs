//! Time and chance as a plugin sees them: the real ones, or a script that a test can play again.

use std::time::{Duration, SystemTime};

use ring::digest::{SHA256, digest};
use ring::rand::{SystemRandom, generate};
use wasmtime::{Result, format_err};

#[derive(Clone, Default)]
pub struct Clock {
    pub script: Option<Script>,
}

#[derive(Clone, Default)]
pub struct Script {
    pub now: Duration,
    pub seed: String,
    pub drawn: u64,
}

impl Clock {
    pub fn now(&mut self) -> Duration {
        let Some(script) = &mut self.script else {
            return SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        };
        // Or a plugin that watches the clock would wait for ever.
        script.now += Duration::from_millis(1);
        script.now
    }

    pub fn random(&mut self) -> Result<u64> {
        let bytes = match &mut self.script {
            // Not `fastrand`: its state would let a plugin predict the numbers of others.
            None => generate(&SystemRandom::new())
                .map_err(|_| format_err!("the system has no random numbers"))?
                .expose(),
            // Recordings hold these numbers, so the formula cannot change.
            Some(script) => {
                script.drawn += 1;
                let text = format!("{} {}", script.seed, script.drawn);
                digest(&SHA256, text.as_bytes()).as_ref()[..8].try_into()?
            }
        };
        Ok(u64::from_le_bytes(bytes))
    }
}
