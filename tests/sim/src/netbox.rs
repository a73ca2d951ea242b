//! NetBox's list of devices: `GET /api/dcim/devices/`, with `limit`, `offset` and `fields`.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Query, State};
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use url::form_urlencoded::Serializer;

pub const TOKEN: &str = "0123456789abcdef0123456789abcdef01234567";
/// What the chart's examples have in place of [`Netbox::url`].
pub const EXAMPLE_URL: &str = "https://netbox.example.com";
const PATH: &str = "/api/dcim/devices/";

#[derive(Clone)]
pub struct Device {
    pub id: usize,
    pub name: String,
    pub rack: Option<String>,
    pub status: &'static str,
    pub ip: Option<String>,
}

pub struct Data {
    pub devices: Vec<Device>,
    /// NetBox's `MAX_PAGE_SIZE`.
    pub max_page_size: usize,
    /// Pages from this offset on get a 502.
    pub fails_from: Option<usize>,
    /// The offset of each request that had the token.
    pub offsets: Vec<usize>,
    url: String,
}

pub struct Netbox {
    data: Arc<Mutex<Data>>,
    _server: JoinSet<()>,
}

impl Netbox {
    pub async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await;
        let listener = listener.expect("a free loopback port");
        let data = Arc::new(Mutex::new(Data {
            devices: Vec::new(),
            max_page_size: 1000,
            fails_from: None,
            offsets: Vec::new(),
            url: format!("http://{}", listener.local_addr().expect("the port just bound")),
        }));
        let app =
            axum::Router::new().route(PATH, axum::routing::get(list)).with_state(data.clone());
        let mut server = JoinSet::new();
        server.spawn(async move { axum::serve(listener, app).await.expect("serving never ends") });
        Self { data, _server: server }
    }

    pub fn url(&self) -> String {
        self.data.lock().url.clone()
    }

    /// Adds an active device. IDs count from 1.
    pub fn add(&self, name: &str, rack: &str, ip: Option<&str>) {
        self.edit(|data| {
            let id = data.devices.iter().map(|device| device.id).max().unwrap_or(0) + 1;
            let (name, rack, ip) = (name.into(), Some(rack.into()), ip.map(Into::into));
            data.devices.push(Device { id, name, rack, status: "active", ip });
        });
    }

    pub fn edit<T>(&self, change: impl FnOnce(&mut Data) -> T) -> T {
        change(&mut self.data.lock())
    }
}

async fn list(
    State(data): State<Arc<Mutex<Data>>>,
    Query(mut query): Query<BTreeMap<String, String>>,
    headers: HeaderMap,
) -> Result<Json<Value>, (StatusCode, Json<Value>)> {
    let refusal = |status, detail| (status, Json(json!({"detail": detail})));
    let authorization = headers.get("authorization").and_then(|value| value.to_str().ok());
    if !matches!(authorization.and_then(|it| it.split_once(' ')), Some(("Token" | "Bearer", TOKEN)))
    {
        return Err(refusal(StatusCode::FORBIDDEN, "Invalid v1 token"));
    }
    let mut data = data.lock();
    let number = |key: &str| query.get(key).and_then(|text| text.parse::<usize>().ok());
    let limit = number("limit").unwrap_or(50).clamp(1, data.max_page_size);
    let offset = number("offset").unwrap_or(0);
    data.offsets.push(offset);
    if data.fails_from.is_some_and(|first| offset >= first) {
        return Err(refusal(StatusCode::BAD_GATEWAY, "Bad Gateway"));
    }
    let page = data.devices.iter().skip(offset).take(limit);
    let results: Vec<Value> = page.map(|device| device.json(query.get("fields"))).collect();
    query.insert("limit".into(), limit.to_string());
    query.insert("offset".into(), (offset + limit).to_string());
    let next = (offset + limit < data.devices.len()).then(|| {
        format!(
            "{}{PATH}?{}",
            data.url,
            Serializer::new(String::new()).extend_pairs(&query).finish()
        )
    });
    Ok(Json(json!({"count": data.devices.len(), "next": next, "results": results})))
}

impl Device {
    fn json(&self, fields: Option<&String>) -> Value {
        let mut device = json!({
            "id": self.id,
            "name": self.name,
            "status": {"value": self.status},
            "site": {"id": 1, "name": "Amsterdam 1", "slug": "ams-1"},
            "device_type": {"id": 1, "model": "Server 1U", "slug": "server-1u"},
            "rack": self.rack.as_ref().map(|name| json!({"name": name})),
            "tenant": {"id": 1, "name": "Shop", "slug": "shop"},
            "primary_ip4": self.ip.as_ref().map(|ip| json!({"address": format!("{ip}/24")})),
            "primary_ip6": null,
        });
        if let (Some(fields), Some(all)) = (fields, device.as_object_mut()) {
            all.retain(|key, _| fields.split(',').any(|field| field == key));
        }
        device
    }
}
