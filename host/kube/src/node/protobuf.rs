//! Reads a [`Node`] from the API server's protobuf, under the field numbers of `core/v1`.
//!
//! Strings are declared as bytes: that copies nothing, and Go's need not be UTF-8.

use bytes::Bytes;
use jiff::Timestamp;
use prost::Message;
use wasm_ccm_base::intern::{Text, TextMap};

use super::{Effect, decode};

#[derive(Message)]
struct Node {
    #[prost(message, required, tag = 1)]
    metadata: Metadata,
    #[prost(message, required, tag = 2)]
    spec: Spec,
    #[prost(message, required, tag = 3)]
    status: Status,
}

#[derive(Message)]
struct Metadata {
    #[prost(bytes = "bytes", tag = 1)]
    name: Bytes,
    #[prost(bytes = "bytes", tag = 5)]
    uid: Bytes,
    #[prost(string, tag = 6)]
    resource_version: String,
    #[prost(message, required, tag = 8)]
    creation_timestamp: Time,
    #[prost(message, required, tag = 9)]
    deletion_timestamp: Time,
    #[prost(message, repeated, tag = 11)]
    labels: Vec<Pair>,
    #[prost(message, repeated, tag = 12)]
    annotations: Vec<Pair>,
}

#[derive(Message)]
struct Spec {
    #[prost(bytes = "bytes", tag = 3)]
    provider_id: Bytes,
    #[prost(message, repeated, tag = 5)]
    taints: Vec<Taint>,
    #[prost(bytes = "bytes", repeated, tag = 7)]
    pod_cidrs: Vec<Bytes>,
}

#[derive(Message)]
struct Taint {
    #[prost(bytes = "bytes", tag = 1)]
    key: Bytes,
    #[prost(bytes = "bytes", tag = 2)]
    value: Bytes,
    #[prost(string, tag = 3)]
    effect: String,
    #[prost(message, required, tag = 4)]
    time_added: Time,
}

#[derive(Message)]
struct Status {
    #[prost(message, repeated, tag = 4)]
    conditions: Vec<Condition>,
    #[prost(message, repeated, tag = 5)]
    addresses: Vec<Pair>,
    #[prost(message, required, tag = 7)]
    node_info: NodeInfo,
}

#[derive(Message)]
struct Condition {
    #[prost(bytes = "bytes", tag = 1)]
    kind: Bytes,
    #[prost(bytes = "bytes", tag = 2)]
    status: Bytes,
    #[prost(bytes = "bytes", tag = 5)]
    reason: Bytes,
}

#[derive(Message)]
struct NodeInfo {
    #[prost(bytes = "bytes", tag = 2)]
    system_uuid: Bytes,
    #[prost(bytes = "bytes", tag = 5)]
    os_image: Bytes,
}

/// An entry of a map, or an address after its type.
#[derive(Message)]
struct Pair {
    #[prost(bytes = "bytes", tag = 1)]
    key: Bytes,
    #[prost(bytes = "bytes", tag = 2)]
    value: Bytes,
}

#[derive(Message)]
struct Time {
    #[prost(int64, optional, tag = 1)]
    seconds: Option<i64>,
}

impl Time {
    fn get(&self) -> Option<Timestamp> {
        Timestamp::from_second(self.seconds?).ok()
    }
}

fn text(bytes: &Bytes) -> Text {
    Text::from(&*String::from_utf8_lossy(bytes))
}

fn map(pairs: &[Pair]) -> TextMap {
    pairs.iter().map(|pair| (text(&pair.key), text(&pair.value))).collect()
}

pub(super) fn read(bytes: Bytes) -> Option<super::Node> {
    let Node { metadata, spec, status } = Node::decode(bytes).ok()?;
    let taint = |taint: &Taint| {
        Some(super::Taint {
            key: text(&taint.key),
            value: text(&taint.value),
            effect: Effect::parse(&taint.effect)?,
            time_added: taint.time_added.get().map(|time| time.to_string().as_str().into()),
        })
    };
    let address = |it: &Pair| decode::AnyAddress { kind: text(&it.key), address: text(&it.value) };
    let condition = |it: &Condition| decode::AnyCondition {
        kind: text(&it.kind),
        status: text(&it.status),
        reason: text(&it.reason),
    };
    let whole = decode::Whole {
        metadata: decode::Metadata {
            name: text(&metadata.name),
            uid: text(&metadata.uid),
            resource_version: metadata.resource_version.into(),
            creation_timestamp: metadata.creation_timestamp.get(),
            deletion_timestamp: metadata.deletion_timestamp.get(),
            labels: map(&metadata.labels),
            annotations: map(&metadata.annotations),
        },
        spec: decode::Spec {
            provider_id: Some(text(&spec.provider_id)),
            taints: spec.taints.iter().map(taint).collect::<Option<_>>()?,
            pod_cidrs: spec.pod_cidrs.iter().map(text).collect(),
        },
        status: decode::Status {
            addresses: status.addresses.iter().map(address).collect(),
            conditions: status.conditions.iter().map(condition).collect(),
            node_info: decode::NodeInfo {
                system_uuid: text(&status.node_info.system_uuid),
                os_image: text(&status.node_info.os_image),
            },
        },
    };
    Some(whole.into())
}

#[cfg(test)]
mod tests {
    use wasm_ccm_testing::protobuf_field as field;

    use super::*;

    #[test]
    fn a_string_that_is_not_utf8_does_not_hide_its_node() {
        let status = field(3, &field(7, &field(5, b"Deb\xffian")));
        let node = read([field(1, &field(1, b"w1")), status].concat().into()).unwrap();
        assert_eq!([&*node.name, &*node.os_image], ["w1", "Deb\u{fffd}ian"]);
    }
}
