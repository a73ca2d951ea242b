//! What is refused before anything is sent.

use super::*;

fn grant(urls: &[&str], credentials: &[&str]) -> Grant {
    let owned = |list: &[&str]| list.iter().map(|&entry| entry.to_owned()).collect();
    Grant { urls: owned(urls), credentials: owned(credentials), ..Grant::default() }
}

fn refusal(endpoint: Endpoint, grant: &Grant) -> Option<String> {
    connector(&[]).open("cloud", &[endpoint], grant).err().map(|error| error.to_string())
}

#[test]
fn a_denial_names_the_entry_that_would_allow_it() {
    let wanted = || with_credential(&["https://a.test/v1"], "bearer", &[("token", "env:A|env:B")]);
    for (grant, fix) in [
        (grant(&[], &[]), r#"add "https://a.test/v1" to grants.cloud.urls"#),
        (grant(&["https://a.test"], &["env:C"]), r#"add "env:A" to grants.cloud.credentials"#),
        (grant(&["a.test"], &[]), "grants.cloud.urls in the host config"),
    ] {
        let message = refusal(wanted(), &grant).unwrap();
        assert!(message.contains(fix), "{message}");
    }
}

#[tokio::test]
async fn a_source_outside_the_grant_is_never_read() {
    let server = ok_server().await;
    let wanted = with_credential(&[&server.url], "bearer", &[("token", "env:A|env:B")]);
    let connector = connector(&[("A", "first"), ("B", "second")]);
    let api = connector.open("cloud", &[wanted], &grant(&[&server.url], &["env:B"])).unwrap();
    get(&api, "").await.unwrap();
    assert_eq!(header(&server.seen()[0], "authorization"), "Bearer second");
}

#[test]
fn only_the_operator_can_send_a_granted_credential_to_an_unproven_server() {
    for (source, option, granted, allowed) in [
        ("env:A", ("insecure", "true"), &["env:A"][..], false),
        ("value:x|env:A", ("ca", "value:pem"), &["env:A"], false),
        ("env:A", ("ca", "file:/ca.pem"), &["env:A"], false),
        ("env:A", ("ca", "file:/ca.pem"), &["env:A", "file:/ca.pem"], true),
        ("env:A", ("insecure", "true"), &["env:A", "tls:insecure"], true),
        ("value:x", ("insecure", "true"), &[], true),
    ] {
        let wanted = with_credential(&["https://a.test"], "bearer", &[("token", source)]);
        let wanted = Endpoint { options: pairs(&[option]), ..wanted };
        let opened = connector(&[]).open("cloud", &[wanted], &grant(&["*"], granted));
        assert_eq!(opened.is_ok(), allowed, "{source} {option:?} {granted:?}");
        assert!(!matches!(opened, Err(LoadError::Invalid(_))));
    }
}

#[test]
fn a_token_url_needs_a_grant_too() {
    let mut wanted = with_credential(&["https://a.test"], "google", &[("key", "metadata:google")]);
    wanted.credential.as_mut().unwrap().options = pairs(&[("token-url", "https://b.test/token")]);
    let message = refusal(wanted, &grant(&["https://a.test"], &["metadata:google"])).unwrap();
    assert!(message.contains("https://b.test/token is not granted"), "{message}");
}

#[test]
fn a_granted_file_cannot_be_posted_as_a_token_body() {
    for body in ["env-file:TALOSCONFIG", "env:UNSET|file:/key.json", "file:/key.json|value:x"] {
        let secrets = [("key", "value:{}"), ("token-body", body)];
        let wanted = with_credential(&["https://a.test"], "google", &secrets);
        let message = refusal(wanted, &Grant::unrestricted()).unwrap();
        assert!(message.contains("token-body can come only from value:"), "{message}");
    }
}

#[test]
fn a_malformed_endpoint_is_named_and_no_secret_is_repeated() {
    let url = &["https://a.test"];
    for (wanted, problem) in [
        (endpoint(&[]), "no URL"),
        (with_credential(url, "oauth", &[]), "none of bearer, basic"),
        (with_credential(url, "basic", &[("username", "value:hunter2")]), "username and password"),
        (with_credential(url, "bearer", &[("token", "hunter2")]), "is not env:NAME"),
        (with_credential(&["http://a.test"], "talos", &[("config", "env:A")]), "https:// only"),
        (Endpoint { options: pairs(&[("service", "talos")]), ..endpoint(url) }, "NAMESPACE/NAME"),
    ] {
        let message = refusal(wanted, &Grant::unrestricted()).unwrap();
        assert!(
            message.starts_with("endpoint \"api\": ") && message.contains(problem),
            "{message}"
        );
        assert!(!message.contains("hunter2"), "{message}");
    }
    assert!(
        connector(&[]).open("cloud", &[endpoint(url), endpoint(url)], &grant(url, &[])).is_err()
    );
}
