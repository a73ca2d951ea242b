use wasm_ccm_testing::protobuf_field as field;

use super::*;

fn enveloped(object: &[u8]) -> Vec<u8> {
    [MAGIC, &field(1, &field(2, b"Node")), &field(2, object)].concat()
}

fn frame(kind: &str, object: &[u8]) -> Vec<u8> {
    let event = [field(1, kind.as_bytes()), field(2, &field(1, &enveloped(object)))].concat();
    [&(event.len() as u32).to_be_bytes()[..], &event].concat()
}

fn node(name: &str) -> Vec<u8> {
    field(1, &[field(1, name.as_bytes()), field(6, b"7")].concat())
}

#[test]
fn events_are_whole_however_the_network_cuts_them() {
    let expired = [field(3, b"too old"), vec![6 << 3, 0x9a, 0x03]].concat();
    let body = [frame("ADDED", &node("a")), frame("ERROR", &expired)].concat();
    for size in 1..=body.len() {
        let (mut events, mut seen) = (Events::new(Encoding::Protobuf), Vec::new());
        for piece in body.chunks(size) {
            events.extend(piece);
            seen.extend(std::iter::from_fn(|| events.next().unwrap()));
        }
        let [(added, object), (error, status)] = &seen[..] else { panic!("not two events") };
        assert_eq!([added, error], ["ADDED", "ERROR"]);
        assert_eq!(object.1, node("a"));
        assert_eq!(object.metadata().unwrap().resource_version, "7");
        assert_eq!(status.status().unwrap(), Status::failure("too old", "").with_code(410));
    }
}

#[test]
fn an_event_has_a_longest_length() {
    for encoding in [Encoding::Json, Encoding::Protobuf] {
        let mut events = Events::new(encoding);
        events.extend(&vec![b'x'; LONGEST_EVENT + 1]);
        assert!(matches!(events.next(), Err(Malformed::TooLong)));
    }
}

/// It would pass for the deletion of the Nodes that it lacks.
#[test]
fn no_part_of_a_list_is_taken_for_a_list() {
    let items = [field(2, &node("a")), field(2, &node("b"))].concat();
    let whole = Bytes::from(enveloped(&[field(1, &field(2, b"9")), items].concat()));
    let page = |bytes| Encoding::Protobuf.open(bytes)?.page();
    assert_eq!(page(whole.clone()).unwrap().items.len(), 2);
    assert!((0..whole.len()).all(|length| page(whole.slice(..length)).is_err()));
}
