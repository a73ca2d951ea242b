//! Requests with a short deadline, whose failure is one more fact.

use std::time::Duration;

use http::{Request, header};
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use wasm_ccm_kube::client::{describe, status_code};

const PAGE_SIZE: &str = "500";

pub type Read<T> = Result<T, ReadError>;

#[derive(Debug, Clone)]
pub struct ReadError {
    /// The HTTP status, if the API server answered.
    pub code: Option<u16>,
    pub message: String,
}

pub struct Api {
    pub client: kube::Client,
    pub timeout: Duration,
}

#[derive(Deserialize)]
struct Page<T> {
    #[serde(default)]
    metadata: PageMetadata,
    items: Option<Vec<T>>,
}

#[derive(Default, Deserialize)]
struct PageMetadata {
    #[serde(default, rename = "continue")]
    next: String,
}

impl Api {
    /// The API server's clock, by which objects are stamped. Ours may differ.
    pub async fn now(&self) -> Read<Timestamp> {
        let request = Request::get("/version").body(Vec::new().into());
        let reply = self
            .in_time(async { self.client.send(request.map_err(kube::Error::HttpError)?).await });
        let reply = reply.await?;
        let date = reply.headers().get(header::DATE).and_then(|date| date.to_str().ok());
        let date = date
            .and_then(|date| jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(date).ok());
        Ok(date.unwrap_or_else(Timestamp::now))
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Read<T> {
        self.send(Request::get(path).body(Vec::new())).await
    }

    pub async fn create(&self, path: &str, object: &Value) -> Read<Value> {
        let request = Request::post(path).header(header::CONTENT_TYPE, "application/json");
        self.send(request.body(object.to_string().into_bytes())).await
    }

    pub async fn list<T: DeserializeOwned>(
        &self,
        path: &str,
        selectors: &[(&str, &str)],
    ) -> Read<Vec<T>> {
        let (mut items, mut next) = (Vec::new(), String::new());
        loop {
            let query = url::form_urlencoded::Serializer::new(String::new())
                .extend_pairs(selectors)
                .extend_pairs([("limit", PAGE_SIZE), ("continue", &next)])
                .finish();
            let page: Page<T> = self.get(&format!("{path}?{query}")).await?;
            items.extend(page.items.into_iter().flatten());
            next = page.metadata.next;
            if next.is_empty() {
                return Ok(items);
            }
        }
    }

    /// One list from several namespaces.
    pub async fn list_in<T: DeserializeOwned>(
        &self,
        group: &str,
        resource: &str,
        namespaces: &[&str],
    ) -> Read<Vec<T>> {
        let paths: Vec<_> = namespaces
            .iter()
            .map(|it| format!("/apis/{group}/namespaces/{it}/{resource}"))
            .collect();
        let lists = futures::future::try_join_all(paths.iter().map(|path| self.list(path, &[])));
        Ok(lists.await?.into_iter().flatten().collect())
    }

    async fn send<T: DeserializeOwned>(&self, request: http::Result<Request<Vec<u8>>>) -> Read<T> {
        self.in_time(async { self.client.request(request.map_err(kube::Error::HttpError)?).await })
            .await
    }

    async fn in_time<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Read<T> {
        let Ok(reply) = tokio::time::timeout(self.timeout, request).await else {
            let message = format!("no answer from the API server within {:?}", self.timeout);
            return Err(ReadError { code: None, message });
        };
        reply.map_err(|error| ReadError { code: status_code(&error), message: describe(&error) })
    }
}
