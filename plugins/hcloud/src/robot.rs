//! The Robot API for dedicated servers. It allows few requests, so its answers are kept longer.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use wasm_ccm_sdk::breaker::Breaker;
use wasm_ccm_sdk::http::{self, Request};
use wasm_ccm_sdk::{Failure, FailureKind, Power, cache};

use crate::api::part;

pub const ENDPOINT: &str = "robot";
/// How old an answer may be when much depends on it.
pub const RECENT: Duration = Duration::from_secs(60);
/// Robot blocks an address after three failed logins in ten minutes.
const LOGIN_PAUSE: Duration = Duration::from_secs(360);

pub struct Robot {
    pub url: String,
    pub cache_time: Duration,
    /// How long to send nothing once the rate limit is hit.
    pub pause: Duration,
    pub forward_internal_ips: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RobotServer {
    pub server_number: u64,
    pub server_name: Option<String>,
    server_ip: Option<String>,
    server_ipv6_net: Option<String>,
    pub product: String,
    pub dc: Option<String>,
}

impl RobotServer {
    pub fn ipv4(&self) -> Option<Ipv4Addr> {
        self.server_ip.as_ref()?.parse().ok()
    }

    /// The first address of its /64.
    pub fn ipv6_prefix(&self) -> Option<Ipv6Addr> {
        self.server_ipv6_net.as_ref()?.parse().ok()
    }
}

enum Answer {
    Body(Value),
    /// With the API's error code.
    NotFound(String),
    NoLogin,
}

pub fn no_login() -> Failure {
    Failure::unauthorized("Robot servers cannot be looked up: set ROBOT_USER and ROBOT_PASSWORD")
}

/// Robot allows 200 lists an hour, and each lookup that may use no cached one takes its own.
pub fn admit_uncached_lookup() -> Result<(), Failure> {
    let breaker = Breaker::new("robot/uncached");
    breaker.check()?;
    breaker.trip(&Failure::throttled("Robot is asked afresh only once a minute", RECENT), RECENT);
    Ok(())
}

impl Robot {
    /// The account's servers; `None` if the host has no login, which is a supported way to run.
    pub fn servers(&self, max_age: Duration) -> Result<Option<Vec<RobotServer>>, Failure> {
        let list = cache::shared("robot/servers", max_age.min(self.cache_time), || {
            match self.get("server")? {
                Answer::Body(Value::Array(items)) => items
                    .iter()
                    .map(|item| part(item, "server"))
                    .collect::<Result<_, _>>()
                    .map(Some),
                Answer::NotFound(code) if code == "SERVER_NOT_FOUND" => Ok(Some(Vec::new())),
                Answer::NoLogin => Ok(None),
                _ => Err(Failure::retryable("Robot sent no list of servers: check ROBOT_ENDPOINT")),
            }
        })?;
        if list.is_none() {
            // It cost no request, and a login may appear at any time.
            cache::remove("robot/servers");
        }
        Ok(list)
    }

    pub fn power(&self, number: u64) -> Result<Power, Failure> {
        let key = format!("robot/power/{number}");
        let status: Value = cache::shared(&key, RECENT.min(self.cache_time), || {
            Ok(match self.get(&format!("reset/{number}"))? {
                Answer::Body(reply) => reply["reset"]["operating_status"].clone(),
                Answer::NotFound(_) | Answer::NoLogin => Value::Null,
            })
        })?;
        Ok(match status.as_str() {
            Some("running") => Power::Running,
            Some("shut off") => Power::Stopped,
            _ => Power::Unknown,
        })
    }

    fn get(&self, path: &str) -> Result<Answer, Failure> {
        let login = Breaker::new("robot/login");
        login.check()?;
        let doing = format!("Robot GET /{path}");
        let response = match Request::get(ENDPOINT, path).timeout(Duration::from_secs(15)).send() {
            Ok(response) => response,
            Err(failure) if failure.kind == FailureKind::Unauthorized => {
                return Ok(Answer::NoLogin);
            }
            Err(failure) => return Err(failure.context(doing)),
        };
        let body = response.json::<Value>();
        let code = body.as_ref().ok().and_then(|body| body["error"]["code"].as_str());
        match (response.status, code) {
            (200, _) => body.map(Answer::Body),
            (404, Some(code)) => Ok(Answer::NotFound(code.to_owned())),
            (401, _) => {
                let refused = Failure::unauthorized(
                    "Robot refused the login: check ROBOT_USER and ROBOT_PASSWORD",
                );
                login.trip(&refused, LOGIN_PAUSE);
                Err(refused)
            }
            (_, Some("RATE_LIMIT_EXCEEDED")) => {
                let pause = self.pause.max(RECENT);
                http::back_off(ENDPOINT, pause);
                Err(Failure::throttled("the rate limit is reached", pause))
            }
            (_, code) => Err(response.failure(code.unwrap_or_default())),
        }
        .map_err(|failure| failure.context(doing))
    }
}
