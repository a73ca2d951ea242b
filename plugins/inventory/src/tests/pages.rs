//! The whole list, or a failure.

use super::*;

const STYLES: [&str; 6] = [
    "{by: link, next: reply.link, total: reply.total}",
    "{by: cursor, parameter: offset, next: reply.cursor, total: reply.total}",
    "{by: offset, total: \"headers['x-total']\"}",
    "{by: page, total: reply.total}",
    "{by: offset}",
    "{by: page}",
];

fn paged(paging: &str) -> Inventory {
    let source = "url: https://cmdb.test/hosts?site=a%26b\nrecords: reply.data.hosts\n";
    plugin(&[source, &format!("paging: {paging}\n"), BY_NAME, RACKS])
}

/// The page that a request asks for, in every style at once.
fn page(records: &[Value], size: usize, request: &Request) -> Response {
    let number = |key| value_of(&request.query, key).map(|text| text.parse::<usize>().unwrap());
    let start = number("offset").or(number("page").map(|page| (page - 1) * size)).unwrap_or(0);
    let hosts: Vec<_> = records.iter().skip(start).take(size).collect();
    let cursor = (start + size < records.len()).then_some(start + size);
    let link = cursor.map(|next| format!("http://backend:8080/hosts?site=a%26b&offset={next}"));
    let reply =
        json!({"data": {"hosts": hosts}, "total": records.len(), "cursor": cursor, "link": link});
    let mut response = Response::with_json(200, &reply);
    response.headers.push(("x-total".into(), records.len().to_string()));
    response
}

#[test]
fn each_style_asks_for_each_page_once() {
    let by_offset = ["", "&offset=2", "&offset=4", "&offset=5"];
    let by_page = ["&page=1", "&page=2", "&page=3", "&page=4"];
    let (offsets, pages) = (&by_offset[..3], &by_page[..3]);
    for (style, expected) in
        STYLES.iter().zip([offsets, offsets, offsets, pages, &by_offset, &by_page])
    {
        let host = FakeHost::install();
        host.on_http(|request| Ok(page(&records(5), 2, request)));
        assert_eq!(labels(&paged(style), "w4").unwrap(), ["rack=r4"], "{style}");
        let expected: Vec<_> = expected.iter().map(|rest| format!("site=a&b{rest}")).collect();
        assert_eq!(queries(&host), expected, "{style}");
        // Not even a link to another host leads away from the endpoint.
        assert!(host.http_requests().iter().all(|request| request.path.is_empty()));
    }
}

#[test]
fn a_cursor_can_come_from_the_last_record() {
    let host = FakeHost::install();
    host.on_http(|request| {
        let start =
            value_of(&request.query, "after").map_or(0, |id| id.parse::<usize>().unwrap() + 1);
        let hosts: Vec<_> = records(3).into_iter().skip(start).take(2).collect();
        Ok(Response::with_json(200, &json!({"data": {"hosts": hosts}})))
    });
    let plugin = paged("{by: cursor, parameter: after, next: 'last.?id'}");
    assert_eq!(labels(&plugin, "w2").unwrap(), ["rack=r2"]);
    assert_eq!(queries(&host), ["site=a&b", "site=a&b&after=1", "site=a&b&after=2"]);
}

#[test]
fn a_later_page_that_goes_wrong_fails_the_nodes_of_the_first_too() {
    let login_page = Response { body: "<html>".into(), ..Response::with_json(200, &json!(0)) };
    for style in STYLES {
        for (reply, expected) in [
            (Response::with_json(502, &json!({})), "HTTP 502"),
            (Response::with_json(206, &json!({})), "HTTP 206"),
            (Response::with_json(302, &json!({})), "is a redirect"),
            (Response::with_json(200, &json!({"error": 1})), "has no `data`, but has: error"),
            (Response::with_json(200, &json!({"data": {"hosts": {}}})), "is not a list"),
            (login_page.clone(), "not the expected JSON"),
        ] {
            let mut replies = 0;
            FakeHost::install().on_http(move |request| {
                replies += 1;
                Ok(if replies == 1 { page(&records(5), 2, request) } else { reply.clone() })
            });
            assert_fails(labels(&paged(style), "w0"), expected);
        }
    }
}

#[test]
fn a_server_that_ignores_the_page_is_found_out() {
    for style in STYLES {
        let host = FakeHost::install();
        host.on_http(|_| Ok(page(&records(4), 2, &Request::get("", ""))));
        assert!(labels(&paged(style), "w0").is_err(), "{style}");
        assert_eq!(host.http_requests().len(), 2, "{style}");
    }
}

#[test]
fn a_list_that_is_edited_while_it_is_read_gives_no_node_a_wrong_answer() {
    let mut random = fastrand::Rng::with_seed(18);
    for round in 0..600 {
        let (count, size, is_added) = (random.usize(2..12), random.usize(1..5), random.bool());
        let (when, place) = (random.usize(1..4), random.usize(..count));
        let (mut list, mut replies) = (records(count), 0);
        FakeHost::install().on_http(move |request| {
            if replies == when && is_added {
                list.insert(place, json!({"id": 99, "name": "new", "rack": "r99"}));
            } else if replies == when {
                list.remove(place);
            }
            replies += 1;
            Ok(page(&list, size, request))
        });
        let style = STYLES[round % 4];
        let plugin = paged(style);
        for node in (0..count).filter(|node| is_added || *node != place) {
            match labels(&plugin, &format!("w{node}")) {
                Ok(labels) => assert_eq!(labels, [format!("rack=r{node}")]),
                Err(why) => assert!(why.contains("the list "), "{round} {style}: {why}"),
            }
        }
    }
}

#[test]
fn an_empty_or_short_list_is_a_failure_in_both_roles() {
    for (reply, expected) in [
        (json!({"all": [], "total": 0}), "the list is empty"),
        (json!({"all": null, "total": 0}), "the list is empty"),
        (json!({"all": records(2), "total": 3}), "changed while it was read"),
        (json!({"all": records(2), "total": "many"}), "line 3: `paging.total`"),
    ] {
        let _host = serve(reply);
        let source =
            "url: https://a.test\nrecords: reply.all\npaging: {by: none, total: reply.total}\n";
        let plugin = plugin(&[source, BY_NAME, RACKS, PROVIDER]);
        assert_fails(labels(&plugin, "w0"), expected);
        assert!(matches!(lookup(&plugin, &Node::new("w0")), Verdict::Failed(_)));
    }
}
