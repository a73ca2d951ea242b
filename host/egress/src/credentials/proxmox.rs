//! Proxmox VE's tickets, for a user name and password.

use std::time::Duration;

use http::{HeaderName, header};
use serde::Deserialize;
use wasm_ccm_contract::{Failure, FailureKind};

use super::{Link, Material, Token, ask, issued, unauthorized};
use crate::dial::Message;
use crate::urls::join;

const TICKET_LIFETIME: Duration = Duration::from_secs(2 * 3600);

#[derive(Deserialize)]
struct Login {
    /// Some versions answer a wrong password with 200 and no data.
    data: Option<Ticket>,
}

#[derive(Deserialize)]
struct Ticket {
    ticket: String,
    #[serde(rename = "CSRFPreventionToken")]
    csrf_token: String,
    #[serde(rename = "NeedTFA")]
    needs_second_factor: Option<u8>,
}

/// Every host of a Proxmox cluster accepts the ticket of the first that answers.
pub async fn log_in(material: &Material, link: &Link) -> Result<Token, Failure> {
    let (user, password) = (material.line("username")?, material.line("password")?);
    let mut outcome = Err(Failure::permanent("there is no URL to log in at"));
    for base in &link.urls {
        let url = join(base, "access/ticket", &[]).map_err(Failure::permanent)?;
        let request = Message::form(url.clone(), &[("username", user), ("password", password)]);
        outcome = issued::<Login>(&url, ask(&link.dialer, request).await);
        if !outcome.as_ref().is_err_and(|failure| failure.kind == FailureKind::Retryable) {
            break;
        }
    }
    let ticket = outcome?.data.ok_or_else(|| unauthorized("the user or password was refused"))?;
    if ticket.needs_second_factor == Some(1) {
        return Err(unauthorized("the user needs a second factor: use an API token instead"));
    }
    let mut token = Token { lifetime: Some(TICKET_LIFETIME), ..Token::default() };
    token.redactor.add(user);
    token.redactor.add(password);
    token.set(header::COOKIE, "PVEAuthCookie=", &ticket.ticket)?;
    token.set(HeaderName::from_static("csrfpreventiontoken"), "", &ticket.csrf_token)?;
    Ok(token)
}
