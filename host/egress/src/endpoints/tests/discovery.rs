//! URLs and files that a plugin learns of after its grant was written.

use serde_json::Value;
use wasm_ccm_contract::LoadError;

use super::*;

#[tokio::test]
async fn a_discovered_url_gets_the_credential_only_under_the_grant() {
    let (server, other) = (ok_server().await, ok_server().await);
    let wanted = with_credential(&[], "bearer", &[("token", "value:t")]);
    let wanted = Endpoint { options: pairs(&[("discovered", "true")]), ..wanted };
    let grant = Grant { urls: vec![format!("{}/v2", server.url)], ..Grant::default() };
    let api = connector(&[]).open("cloud", &[wanted], &grant).unwrap();

    let next = request("GET", &format!("{}/v2/servers?marker=a%20b", server.url));
    api.http(HttpRequest { query: pairs(&[("limit", "1")]), ..next }, &Access::Read).await.unwrap();
    let authority = server.url.trim_start_matches("http://");
    for (url, problem) in [
        (format!("{}/v2", other.url), "to grants.cloud.urls"),
        (format!("{}/v2/../admin", server.url), "is not granted"),
        (format!("{}/v2/..%2fadmin", server.url), "encoded slash"),
        (format!("{}?@{authority}/v2", other.url), "is not granted"),
        (format!("http://{authority}@{}/v2", &other.url[7..]), "user or password"),
        ("servers".to_owned(), "a whole URL"),
    ] {
        assert_fails(get(&api, &url).await, FailureKind::Permanent, problem);
    }
    let [seen] = &server.seen()[..] else { panic!("{:?}", server.seen()) };
    assert_eq!(seen.uri(), "/v2/servers?marker=a%20b&limit=1");
    assert_eq!(header(seen, "authorization"), "Bearer t");
    assert!(other.seen().is_empty());

    let fixed = open(&connector(&[]), endpoint(&[&server.url]));
    assert_fails(get(&fixed, &other.url).await, FailureKind::Permanent, "is refused");
}

#[tokio::test]
async fn a_files_secrets_reach_the_server_and_follow_the_file_but_never_reach_the_plugin() {
    let (server, directory) = (ok_server().await, tempfile::tempdir().unwrap());
    let path = directory.path().join("clouds.yaml");
    let write = |secret: &str| {
        let auth = format!("{{username: me, password: {secret}, pin: {secret}, id: {secret}}}");
        std::fs::write(&path, format!("\u{feff}# {secret}\r\nclouds:\r\n  a: {auth}\r\n")).unwrap();
    };
    let source = format!("file:{}", path.display());
    let grant = Grant {
        urls: vec![server.url.clone()],
        files: vec![source.clone()],
        secret_fields: vec!["pin".into()],
        ..Grant::default()
    };
    let connector = connector(&[]);
    let files = connector.config_files("cloud", &grant);
    assert_eq!(files.read(&source, &[]).await, Ok(None));

    write("hunter1");
    let json = files.read(&source, &["id".into()]).await.unwrap().unwrap();
    assert!(!json.contains("hunter") && json.contains(r#""username":"me""#), "{json}");
    let json: Value = json.parse().unwrap();
    let stand_in = format!("value:{}", json["clouds"]["a"]["password"].as_str().unwrap());
    let wanted = with_credential(&[&server.url], "bearer", &[("token", &stand_in)]);
    let api = connector.open("cloud", std::slice::from_ref(&wanted), &grant).unwrap();
    for secret in ["hunter1", "hunter2"] {
        write(secret);
        skip(2).await;
        get(&api, "").await.unwrap();
        assert_eq!(
            header(server.seen().last().unwrap(), "authorization"),
            format!("Bearer {secret}")
        );
    }

    let insecure = Endpoint { options: pairs(&[("insecure", "true")]), ..wanted.clone() };
    assert!(matches!(connector.open("cloud", &[insecure], &grant), Err(LoadError::Denied(_))));

    // A file that is granted as a credential, such as a key, is not open to being picked apart.
    let grant = Grant { files: Vec::new(), credentials: vec![source.clone()], ..grant };
    let denied = connector.config_files("cloud", &grant).read(&source, &[]).await.unwrap_err();
    assert!(denied.to_string().contains("to grants.cloud.files"), "{denied}");
    assert!(matches!(connector.open("cloud", &[wanted], &grant), Err(LoadError::Denied(_))));

    std::fs::write(&path, "hunter2\n").unwrap();
    let error = files.read(&source, &[]).await.unwrap_err().to_string();
    assert!(error.contains("clouds.yaml: line 1") && !error.contains("hunter"), "{error}");
}

#[test]
fn a_secret_that_the_operator_withholds_counts_as_a_granted_one() {
    let wanted = with_credential(&["https://a.test"], "bearer", &[("token", "withheld:x")]);
    let wanted = Endpoint { options: pairs(&[("insecure", "true")]), ..wanted };
    let grant = Grant { urls: vec!["*".into()], ..Grant::default() };
    assert!(matches!(connector(&[]).open("cloud", &[wanted], &grant), Err(LoadError::Denied(_))));
}
