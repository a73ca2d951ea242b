//! Builders for what a plugin asks of the host.

use crate::{Credential, Description, Endpoint, Secret, Setup};

fn strings(items: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    items.into_iter().map(Into::into).collect()
}

impl Description {
    /// A plugin that reads no environment variable.
    pub fn new(name: &str, version: &str, summary: &str) -> Self {
        Self {
            name: name.into(),
            version: version.into(),
            summary: summary.into(),
            env: Vec::new(),
        }
    }

    /// Asks to read these variables. A secret belongs in a [`Credential`] instead.
    pub fn env(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.env.extend(strings(names));
        self
    }
}

impl Default for Setup {
    /// No endpoints, 64 nodes a call, 4 calls at once.
    fn default() -> Self {
        Self {
            endpoints: Vec::new(),
            batch_size: 64,
            concurrency: 4,
            warnings: Vec::new(),
            options: Vec::new(),
        }
    }
}

impl Setup {
    /// Asks for an endpoint.
    pub fn endpoint(mut self, endpoint: Endpoint) -> Self {
        self.endpoints.push(endpoint);
        self
    }

    /// The most nodes in one call, and the most calls at once.
    pub fn batches(self, batch_size: u32, concurrency: u32) -> Self {
        Self { batch_size, concurrency, ..self }
    }
}

impl Endpoint {
    /// A service at one or more base URLs, without credentials.
    pub fn new(name: impl Into<String>, urls: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { name: name.into(), urls: strings(urls), credential: None, options: Vec::new() }
    }

    /// A service whose URLs are learned at run time, as from a catalog. Each request gives a whole
    /// URL as its path, which the grant's `urls` must cover.
    pub fn discovered(name: impl Into<String>) -> Self {
        Self::new(name, Vec::<String>::new()).option("discovered", "true")
    }

    /// Has the host add this credential to every request.
    pub fn credential(self, credential: Credential) -> Self {
        Self { credential: Some(credential), ..self }
    }

    /// Sets `ca`, `insecure`, `client-cert`, `client-key`, `service` or `discovered`.
    pub fn option(mut self, key: &str, value: impl Into<String>) -> Self {
        self.options.push((key.into(), value.into()));
        self
    }
}

impl Credential {
    /// A credential of one of the host's formats, still without its secrets.
    pub fn new(kind: &str) -> Self {
        Self { kind: kind.into(), secrets: Vec::new(), options: Vec::new() }
    }

    /// `Authorization: Bearer`, from the first source that exists, such as `env:API_TOKEN`.
    pub fn bearer(sources: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::new("bearer").secret("token", sources)
    }

    /// Says where the host finds one secret part.
    pub fn secret(
        mut self,
        name: &str,
        sources: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        self.secrets.push(Secret { name: name.into(), sources: strings(sources) });
        self
    }

    /// Sets one of the format's options.
    pub fn option(mut self, key: &str, value: impl Into<String>) -> Self {
        self.options.push((key.into(), value.into()));
        self
    }
}
