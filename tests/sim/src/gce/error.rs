//! The API's errors, in the form of a reply and of a failed operation.

use serde_json::{Value, json};

#[derive(Debug, Clone)]
pub struct Error {
    pub status: u16,
    pub reason: String,
    pub message: String,
}

impl Error {
    pub fn new(status: u16, reason: &str, message: impl Into<String>) -> Self {
        Self { status, reason: reason.to_owned(), message: message.into() }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(400, "invalid", message)
    }

    pub fn invalid_field(field: &str, value: &Value, why: &str) -> Self {
        Self::invalid(format!("Invalid value for field 'resource.{field}': '{value}'. {why}"))
    }

    pub fn not_found(path: &str) -> Self {
        Self::new(404, "notFound", format!("The resource '{path}' was not found"))
    }

    pub fn not_ready(path: &str) -> Self {
        Self::new(400, "resourceNotReady", format!("The resource '{path}' is not ready"))
    }

    pub fn in_use(path: &str, user: &str) -> Self {
        let message = format!("The resource '{path}' is already being used by '{user}'");
        Self::new(400, "resourceInUseByAnotherResource", message)
    }

    pub fn unavailable() -> Self {
        Self::new(503, "backendError", "The service is currently unavailable.")
    }

    pub fn body(&self) -> Value {
        let domain = if self.reason == "rateLimitExceeded" { "usageLimits" } else { "global" };
        let detail = json!({"domain": domain, "reason": self.reason, "message": self.message});
        json!({"error": {"code": self.status, "message": self.message, "errors": [detail]}})
    }

    /// The reason as an operation spells it.
    pub fn operation_code(&self) -> String {
        match self.reason.as_str() {
            "alreadyExists" => "RESOURCE_ALREADY_EXISTS".into(),
            "notFound" => "RESOURCE_NOT_FOUND".into(),
            reason => reason.chars().fold(String::new(), |mut code, letter| {
                code.extend(letter.is_ascii_uppercase().then_some('_'));
                code.push(letter.to_ascii_uppercase());
                code
            }),
        }
    }
}
