//! One list for all Nodes and calls.

use super::*;

#[test]
fn calls_share_the_list_until_it_is_too_old() {
    let (host, reply) = serve(records(1000).into());
    let call = || plugin(&[SOURCE, BY_NAME, RACKS, "maxAge: 2m"]);
    for batch in [0..500, 500..1000] {
        let plugin = call();
        for n in batch {
            assert_eq!(labels(&plugin, &format!("w{n}")).unwrap(), [format!("rack=r{n}")]);
        }
        host.advance(MINUTE / 2);
    }
    reply.borrow_mut()[0]["rack"] = json!("moved");
    assert_eq!(labels(&call(), "w0").unwrap(), ["rack=r0"]);
    assert_eq!(host.http_requests().len(), 1);
    host.advance(MINUTE);
    assert_eq!(labels(&call(), "w0").unwrap(), ["rack=moved"]);
}

#[test]
fn a_slow_pass_serves_the_next_lookup_but_none_that_wants_a_fresh_one() {
    let host = FakeHost::install();
    host.on_http(|_| {
        clock::sleep(Duration::from_secs(5));
        Ok(Response::with_json(200, &records(1).into()))
    });
    for (max_age_ms, requests) in [(1000, 1), (1000, 1), (0, 2)] {
        let query = Query { max_age_ms, ..Query::new(Purpose::Describe) };
        plugin(&[SOURCE, BY_NAME, PROVIDER]).lookup(&query, &[Node::new("w0")]).unwrap();
        assert_eq!(host.http_requests().len(), requests);
    }
}

#[test]
fn a_failure_costs_one_request_for_a_whole_batch_and_keeps_its_kind() {
    for (status, kind) in [(403, FailureKind::Unauthorized), (429, FailureKind::Throttled)] {
        let host = FakeHost::install();
        host.on_http(move |_| Ok(Response::with_json(status, &json!({}))));
        let (plugin, nodes) =
            (plugin(&[SOURCE, BY_NAME, RACKS, PROVIDER]), ["a", "b"].map(Node::new));
        for node in &nodes {
            assert_eq!(plugin.evaluate(node, &Instance::new("a://1")).unwrap_err().kind, kind);
        }
        let verdicts = plugin.lookup(&Query::new(Purpose::Describe), &nodes).unwrap();
        assert!(verdicts.iter().all(|it| matches!(it, Verdict::Failed(it) if it.kind == kind)));
        assert_eq!(host.http_requests().len(), 2);
    }
}

#[test]
fn the_check_counts_the_records_and_hides_the_query() {
    let _host = serve(records(3).into());
    let plugin = plugin(&[&SOURCE.replace("hosts", "hosts?key=1"), BY_NAME]);
    assert_eq!(plugin.check().unwrap(), "https://cmdb.test/hosts lists 3 records");
}
