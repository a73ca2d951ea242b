//! Acme's lists and servers.

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use wasm_ccm_sdk::paging::{self, Page};
use wasm_ccm_sdk::{Failure, http::Request, provider_id::MachineId};

pub const ENDPOINT: &str = "acme";

#[derive(Deserialize, Serialize)]
pub struct Server {
    pub id: u64,
    pub name: String,
    pub status: String,
    pub zone: String,
    pub ip: String,
}

pub struct ServerId(pub u64);

impl MachineId for ServerId {
    const SCHEMES: &[&str] = &["acme"];
    const FORM: &str = "acme://NUMBER";

    fn parse(_scheme: &str, rest: &str) -> Option<Self> {
        rest.parse().ok().map(ServerId)
    }
}

#[derive(Deserialize)]
struct Reply<T> {
    items: Vec<T>,
    next: Option<String>,
}

pub fn list<T: DeserializeOwned>(path: &str) -> Result<Vec<T>, Failure> {
    paging::all(path, |cursor| {
        let request = Request::get(ENDPOINT, path).query("cursor", cursor.unwrap_or_default());
        let reply: Reply<T> = request.fetch()?;
        Ok(Page::new(reply.items, reply.next))
    })
}
