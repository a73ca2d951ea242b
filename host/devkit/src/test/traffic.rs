//! Records what a plugin's endpoints answer, and plays it back.
//!
//! The host adds credentials below this layer, so a recording holds none.

use std::fs;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, anyhow};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use wasm_ccm_base::text;
use wasm_ccm_contract::{Access, Transport};
use wasm_ccm_contract::{Failure, GrpcRequest, GrpcResponse, HttpRequest, HttpResponse, Pairs};

use super::exchange::{Reply, Request, Response};

/// The `method` under which the facts of an endpoint are kept, as the `headers` of a reply.
const FACTS: &str = "facts";

#[derive(Clone)]
pub struct Traffic(Arc<Mutex<State>>);

/// Answers in place of the recording and of the real endpoints. It is told if a request is a change.
pub type StandIn = Box<dyn FnMut(&Request, bool) -> Option<Reply> + Send>;

struct State {
    exchanges: Vec<Exchange>,
    started_ms: u64,
    step: Step,
    stand_in: Option<StandIn>,
    sent: Vec<Sent>,
}

/// What the requests of the moment belong to.
#[derive(Clone, Default)]
pub struct Step {
    /// Counted from 1.
    pub case: usize,
    /// A further question that `plugin conformance` asks after the case.
    pub probe: Option<&'static str>,
    /// The cases that see the same cloud, so that one's replies serve another. A case that changes
    /// the cloud has none.
    pub peers: Range<usize>,
}

/// A request that the plugin made.
#[derive(Clone)]
pub struct Sent {
    pub request: Request,
    pub is_change: bool,
    pub fate: Fate,
}

#[derive(Clone)]
pub enum Fate {
    Answered(Reply),
    Unanswered,
    /// A change in a call that may only read.
    Refused,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Exchange {
    /// On the first: the time at which the plugin's clock starts, which also seeds its random numbers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    recorded_at_ms: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    case: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    probe: Option<String>,
    request: Request,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    response: Option<Response>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    failure: Option<Failure>,
    #[serde(skip)]
    played: bool,
}

impl Sent {
    pub fn is_unanswered(&self) -> bool {
        matches!(self.fate, Fate::Unanswered)
    }

    pub fn is_refused(&self) -> bool {
        matches!(self.fate, Fate::Refused)
    }

    /// The reply, if it tells of success.
    pub fn success(&self) -> Option<&Response> {
        match &self.fate {
            Fate::Answered(Ok(response)) if response.is_success(&self.request) => Some(response),
            _ => None,
        }
    }
}

impl Exchange {
    fn reply(&self) -> Option<Reply> {
        self.response.clone().map(Ok).or_else(|| self.failure.clone().map(Err))
    }
}

impl Traffic {
    pub fn empty() -> Self {
        Self::of(Vec::new())
    }

    fn of(exchanges: Vec<Exchange>) -> Self {
        let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        let started_ms = exchanges.iter().find_map(|it| it.recorded_at_ms).unwrap_or_else(now);
        let (step, stand_in, sent) = Default::default();
        Self(Arc::new(Mutex::new(State { exchanges, started_ms, step, stand_in, sent })))
    }

    /// Without a file, no request has an answer.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let read = || -> anyhow::Result<_> {
            match fs::read(path) {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
                bytes => {
                    Ok(serde_json::from_str(&text::decode(&bytes?).map_err(|why| anyhow!(why))?)?)
                }
            }
        };
        read().map(Self::of).with_context(|| path.display().to_string())
    }

    /// Keeps the old file if the endpoints answered nothing at all.
    pub fn save(&self, path: &Path) -> anyhow::Result<()> {
        let State { exchanges, started_ms, .. } = &mut *self.0.lock();
        let mut requests = exchanges.iter().filter(|exchange| exchange.request.method != FACTS);
        if !requests.any(|exchange| exchange.response.is_some()) {
            eprintln!("No reply came, so {} was not written", path.display());
            return Ok(());
        }
        exchanges[0].recorded_at_ms = Some(*started_ms);
        fs::write(path, serde_json::to_string_pretty(exchanges)? + "\n")
            .with_context(|| path.display().to_string())?;
        eprintln!("Wrote {}: read it before you share it", path.display());
        Ok(())
    }

    pub fn started_ms(&self) -> u64 {
        self.0.lock().started_ms
    }

    /// Records from `real`, or else plays back.
    pub fn transport(&self, real: Option<Arc<dyn Transport>>) -> Arc<dyn Transport> {
        Arc::new(Player { traffic: self.clone(), real })
    }

    pub fn begin(&self, step: Step) {
        let mut state = self.0.lock();
        (state.step, state.stand_in) = (step, None);
    }

    /// Until the next step begins, nothing reaches an endpoint or the recording.
    pub fn stand_in(&self, stand_in: StandIn) {
        self.0.lock().stand_in = Some(stand_in);
    }

    /// The requests since the last time, in the order in which the plugin made them.
    pub fn take_sent(&self) -> Vec<Sent> {
        std::mem::take(&mut self.0.lock().sent)
    }
}

impl State {
    fn record(&mut self, request: Request, reply: Reply) {
        self.exchanges.push(Exchange {
            case: Some(self.step.case),
            probe: self.step.probe.map(str::to_owned),
            request,
            response: reply.clone().ok(),
            failure: reply.err(),
            ..Exchange::default()
        });
    }

    /// Equal requests get their replies in order, and then the last one again. The step's own come
    /// first, then those that name no case, then those of its peers.
    fn play(&mut self, request: &Request) -> Option<Reply> {
        let Step { case, probe, peers } = &self.step;
        let is_own = |it: &Exchange| it.case == Some(*case) && it.probe.as_deref() == *probe;
        let mut equal: Vec<_> =
            self.exchanges.iter_mut().filter(|it| it.request == *request).collect();
        if equal.iter().any(|it| is_own(it)) {
            equal.retain(|it| is_own(it));
        } else if probe.is_none() && equal.iter().any(|it| it.case.is_none()) {
            equal.retain(|it| it.case.is_none());
        } else {
            // A borrowed reply is not used up, since its own case may still come.
            equal.retain(|it| it.case.map_or(!peers.is_empty(), |case| peers.contains(&case)));
            return equal.iter().rfind(|it| it.played).or(equal.first())?.reply();
        }
        let next = equal.iter().position(|it| !it.played).unwrap_or(equal.len() - 1);
        equal[next].played = true;
        equal[next].reply()
    }
}

struct Player {
    traffic: Traffic,
    real: Option<Arc<dyn Transport>>,
}

impl Player {
    fn live(&self) -> Option<&Arc<dyn Transport>> {
        if self.traffic.0.lock().stand_in.is_some() { None } else { self.real.as_ref() }
    }

    fn replay(&self, request: Request, is_change: bool) -> Reply {
        let state = &mut *self.traffic.0.lock();
        let reply = match &mut state.stand_in {
            Some(stand_in) => stand_in(&request, is_change),
            None => state.play(&request),
        };
        let fate = reply.clone().map_or(Fate::Unanswered, Fate::Answered);
        state.sent.push(Sent { request, is_change, fate });
        reply.unwrap_or_else(|| Err(Failure::permanent("no reply was recorded")))
    }

    async fn record<R: Clone + Into<Response>>(
        &self,
        request: Request,
        is_change: bool,
        send: impl Future<Output = Result<R, Failure>>,
    ) -> Result<R, Failure> {
        // Replies may overtake each other, so the request takes its place now.
        let place = {
            let sent = &mut self.traffic.0.lock().sent;
            sent.push(Sent { request: request.clone(), is_change, fate: Fate::Unanswered });
            sent.len() - 1
        };
        let reply = send.await;
        let (noted, mut state) = (reply.clone().map(Into::into), self.traffic.0.lock());
        if let Some(sent) = state.sent.get_mut(place) {
            sent.fate = Fate::Answered(noted.clone());
        }
        state.record(request, noted);
        reply
    }
}

#[async_trait::async_trait]
impl Transport for Player {
    async fn http(&self, request: HttpRequest, access: &Access) -> Result<HttpResponse, Failure> {
        let (is_change, key) = (request.is_change(), Request::from(request.clone()));
        if is_change && !matches!(access, Access::Write(_)) {
            let message = format!("{key} is a change, and this call may only read");
            self.traffic.0.lock().sent.push(Sent { request: key, is_change, fate: Fate::Refused });
            return Err(Failure::permanent(message));
        }
        match self.live() {
            Some(real) => self.record(key, is_change, real.http(request, access)).await,
            None => self.replay(key, is_change)?.into_http(),
        }
    }

    async fn grpc(&self, request: GrpcRequest) -> Result<GrpcResponse, Failure> {
        let key = Request::from(request.clone());
        match self.live() {
            Some(real) => self.record(key, false, real.grpc(request)).await,
            None => self.replay(key, false)?.into_grpc(),
        }
    }

    fn back_off(&self, endpoint: &str, delay: Duration) {
        if let Some(real) = self.live() {
            real.back_off(endpoint, delay);
        }
    }

    async fn facts(&self, endpoint: &str) -> Pairs {
        let key = Request { endpoint: endpoint.into(), method: FACTS.into(), ..Request::default() };
        let Some(real) = self.live() else {
            let mut state = self.traffic.0.lock();
            let any = state.exchanges.iter().find(|it| it.request == key).and_then(Exchange::reply);
            return state.play(&key).or(any).and_then(Result::ok).unwrap_or_default().headers;
        };
        let facts = real.facts(endpoint).await;
        let reply = Response { headers: facts.clone(), ..Response::default() };
        self.traffic.0.lock().record(key, Ok(reply));
        facts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(path: &str) -> Request {
        Request { path: path.into(), ..Request::default() }
    }

    fn traffic(exchanges: &[(Option<usize>, &str, u16)]) -> Traffic {
        let exchange = |&(case, path, status): &(_, &str, _)| Exchange {
            case,
            request: request(path),
            response: Some(Response { status, ..Response::default() }),
            ..Exchange::default()
        };
        Traffic::of(exchanges.iter().map(exchange).collect())
    }

    fn status(traffic: &Traffic, path: &str) -> Option<u16> {
        Some(traffic.0.lock().play(&request(path))?.unwrap().status)
    }

    #[test]
    fn equal_requests_get_their_replies_in_order() {
        let traffic = traffic(&[(None, "a", 503), (None, "b", 404), (None, "a", 200)]);
        let statuses = ["a", "a", "a", "b", "c"].map(|path| status(&traffic, path));
        assert_eq!(statuses, [Some(503), Some(200), Some(200), Some(404), None]);
    }

    #[test]
    fn a_reply_serves_another_case_only_if_no_change_lies_between_them() {
        let traffic = traffic(&[(Some(1), "a", 404), (Some(3), "a", 201), (Some(4), "a", 200)]);
        let seen_by = |case, probe, peers| {
            traffic.begin(Step { case, probe, peers });
            status(&traffic, "a")
        };
        assert_eq!(seen_by(2, None, 1..3), Some(404));
        assert_eq!(seen_by(3, None, 0..0), Some(201));
        assert_eq!(seen_by(3, Some("again"), 0..0), None);
        assert_eq!(seen_by(5, Some("again"), 4..6), Some(200));
    }

    #[test]
    fn a_probe_uses_up_no_reply_of_a_later_case() {
        let traffic = traffic(&[(None, "a", 404), (None, "a", 200)]);
        for (case, probe, expected) in [(1, None, 404), (1, Some("again"), 404), (2, None, 200)] {
            traffic.begin(Step { case, probe, peers: 1..3 });
            assert_eq!(status(&traffic, "a"), Some(expected));
        }
    }
}
