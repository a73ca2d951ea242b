//! The gRPC methods of the Talos API: COSI `Get`, `List` and `Watch`, and `Version`.

use std::sync::Arc;

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use http::HeaderMap;
use prost::Message;
use tonic::Status;

use super::{
    Request,
    pki::Caller,
    proto::{GetRequest, ListRequest, WatchRequest, Writer},
    resources::{DEFINITIONS, Definition, Spec},
    state::{Shared, Stored},
};

pub(super) type Replies = BoxStream<'static, Vec<u8>>;

const READING_ROLES: [&str; 3] = ["os:admin", "os:operator", "os:reader"];
const CREATED: u64 = 0;
const UPDATED: u64 = 1;
const DESTROYED: u64 = 2;
const BOOTSTRAPPED: u64 = 3;

/// One client's connection.
pub(super) struct Session {
    pub shared: Arc<Shared>,
    pub listener: usize,
    pub caller: Caller,
}

impl Session {
    pub async fn call(
        &self,
        path: &str,
        headers: &HeaderMap,
        message: &[u8],
    ) -> Result<Replies, Status> {
        let malformed = |error: prost::DecodeError| Status::internal(error.to_string());
        match path {
            "/machine.MachineService/Version" => self.version(headers).await,
            "/cosi.resource.State/Get" => {
                self.get(headers, GetRequest::decode(message).map_err(malformed)?).await
            }
            "/cosi.resource.State/List" => {
                self.list(headers, ListRequest::decode(message).map_err(malformed)?).await
            }
            "/cosi.resource.State/Watch" => {
                self.watch(headers, WatchRequest::decode(message).map_err(malformed)?).await
            }
            _ if path.starts_with("/cosi.resource.State/") => {
                Err(Status::permission_denied("not authorized"))
            }
            _ => Err(Status::unimplemented(format!("unknown method {path}"))),
        }
    }

    async fn version(&self, headers: &HeaderMap) -> Result<Replies, Status> {
        let message = |metadata: Writer, stored: Arc<Stored>| {
            let version = Writer::default().field(1, "v1.12.0").field(5, "linux").field(6, "amd64");
            Writer::default()
                .field(1, metadata)
                .field(2, version)
                .field(3, Writer::default().field(1, &stored.machine.platform))
                .field(4, Writer::default().number(1, 1))
        };
        let mut messages = Vec::new();
        for node in header_values(headers, "nodes") {
            let metadata = Writer::default().field(1, node);
            messages.push(match self.admit("Version", Some(node), None).await {
                Ok(stored) => message(metadata, stored),
                Err(status) => Writer::default().field(1, metadata.field(2, status.message())),
            });
        }
        if messages.is_empty() {
            let stored = self.admit("Version", single_node(headers)?, None).await?;
            messages.push(message(Writer::default(), stored));
        }
        Ok(stream::iter([Writer::default().repeated(1, messages).finish()]).boxed())
    }

    async fn get(&self, headers: &HeaderMap, request: GetRequest) -> Result<Replies, Status> {
        let (definition, stored) =
            self.open("Get", headers, &request.namespace, &request.r#type).await?;
        let specs = definition.specs(&stored, &self.shared.state.lock());
        let spec = specs.iter().find(|spec| spec.id == request.id).ok_or_else(|| {
            let GetRequest { namespace, r#type, id } = &request;
            Status::not_found(format!("resource {type}({namespace}/{id}@undefined) doesn't exist"))
        })?;
        Ok(stream::iter([Writer::default()
            .field(1, definition.resource(spec, stored.version))
            .finish()])
        .boxed())
    }

    async fn list(&self, headers: &HeaderMap, request: ListRequest) -> Result<Replies, Status> {
        let (definition, stored) =
            self.open("List", headers, &request.namespace, &request.r#type).await?;
        let specs = definition.specs(&stored, &self.shared.state.lock());
        let reply = move |spec| {
            Writer::default().field(1, definition.resource(&spec, stored.version)).finish()
        };
        Ok(stream::iter(specs).map(reply).boxed())
    }

    async fn watch(&self, headers: &HeaderMap, request: WatchRequest) -> Result<Replies, Status> {
        let changed = self.shared.changed.subscribe();
        let (definition, stored) =
            self.open("Watch", headers, &request.namespace, &request.r#type).await?;
        let node = single_node(headers)?.map(str::to_owned);
        let mut watch = Watch {
            shared: self.shared.clone(),
            definition,
            node,
            id: request.id,
            seen: Vec::new(),
        };

        // Clients wait for one empty reply, and discard it.
        let mut opening = vec![Vec::new()];
        let present = watch.events_since_last(&stored);
        match &watch.id {
            Some(id) if present.is_empty() => {
                opening.push(watch.event(DESTROYED, &Spec::tombstone(id), &stored))
            }
            Some(_) => opening.extend(present),
            None if request.options.is_some_and(|options| options.bootstrap_contents) => {
                opening.extend(present);
                opening.push(watch.event(BOOTSTRAPPED, &Spec::tombstone(""), &stored));
            }
            None => {}
        }
        let later = stream::unfold((watch, changed), async |(mut watch, mut changed)| {
            changed.changed().await.ok()?;
            let stored = watch.shared.state.lock().route(watch.node.as_deref())?;
            Some((stream::iter(watch.events_since_last(&stored)), (watch, changed)))
        });
        Ok(stream::iter(opening).chain(later.flatten()).boxed())
    }

    /// The checks that all COSI calls share.
    async fn open(
        &self,
        method: &str,
        headers: &HeaderMap,
        namespace: &str,
        type_name: &str,
    ) -> Result<(&'static Definition, Arc<Stored>), Status> {
        if headers.contains_key("nodes") {
            return Err(Status::invalid_argument(
                "one-2-many proxying is not supported for this method",
            ));
        }
        let definition = DEFINITIONS.iter().find(|definition| definition.type_name == type_name);
        let stored = self.admit(method, single_node(headers)?, definition).await?;
        match definition {
            None => Err(Status::permission_denied(format!(
                "resource type {type_name:?} is not supported"
            ))),
            Some(definition) if definition.namespace != namespace => {
                Err(Status::permission_denied(format!("namespace {namespace:?} is not supported")))
            }
            Some(definition) => Ok((definition, stored)),
        }
    }

    /// Logs the call, applies faults, checks the role and finds the machine.
    async fn admit(
        &self,
        method: &str,
        node: Option<&str>,
        definition: Option<&Definition>,
    ) -> Result<Arc<Stored>, Status> {
        let (stored, fault) = {
            let mut state = self.shared.state.lock();
            let stored = state.route(node);
            let fault = state.admit(Request {
                listener: self.listener,
                certificate: self.caller.certificate,
                method: method.into(),
                node: node.map(str::to_owned),
                machine: stored.as_ref().map(|stored| stored.machine.name.clone()),
                kind: definition.map(|definition| definition.kind),
            });
            (stored, fault)
        };
        if let Some(fault) = fault {
            fault.apply().await?;
        }
        let stored = stored.ok_or_else(|| {
            let node = node.unwrap_or_default().trim_matches(['[', ']']);
            let host = if node.contains(':') { format!("[{node}]") } else { node.to_owned() };
            Status::unavailable(format!(
                "connection error: dial tcp {host}:50000: connect: no route to host"
            ))
        })?;
        if !self.caller.roles.iter().any(|role| READING_ROLES.contains(&role.as_str())) {
            return Err(Status::permission_denied("not authorized"));
        }
        Ok(stored)
    }
}

struct Watch {
    shared: Arc<Shared>,
    definition: &'static Definition,
    node: Option<String>,
    id: Option<String>,
    seen: Vec<Spec>,
}

impl Watch {
    fn events_since_last(&mut self, stored: &Stored) -> Vec<Vec<u8>> {
        let mut now = self.definition.specs(stored, &self.shared.state.lock());
        now.retain(|spec| self.id.as_ref().is_none_or(|id| *id == spec.id));
        let has_id = |specs: &[Spec], spec: &Spec| specs.iter().any(|other| other.id == spec.id);
        let destroyed =
            self.seen.iter().filter(|spec| !has_id(&now, spec)).map(|spec| (DESTROYED, spec));
        let written = now.iter().filter(|spec| !self.seen.contains(spec));
        let written =
            written.map(|spec| (if has_id(&self.seen, spec) { UPDATED } else { CREATED }, spec));
        let events =
            destroyed.chain(written).map(|(event, spec)| self.event(event, spec, stored)).collect();
        self.seen = now;
        events
    }

    fn event(&self, event_type: u64, spec: &Spec, stored: &Stored) -> Vec<u8> {
        let event = Writer::default()
            .field(1, self.definition.resource(spec, stored.version))
            .number(2, event_type);
        Writer::default().field(1, event).finish()
    }
}

fn header_values<'a>(headers: &'a HeaderMap, name: &str) -> Vec<&'a str> {
    headers.get_all(name).iter().map(|value| value.to_str().unwrap_or_default()).collect()
}

fn single_node(headers: &HeaderMap) -> Result<Option<&str>, Status> {
    match header_values(headers, "node")[..] {
        [] => Ok(None),
        [node] => Ok(Some(node)),
        _ => Err(Status::invalid_argument("node metadata must be single-valued")),
    }
}
