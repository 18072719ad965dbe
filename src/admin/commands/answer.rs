//! What a command answers, in the JSON of Java's AdminServer.

use std::fmt::Display;

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use serde_json::Value;

#[derive(Default)]
pub struct Answer {
    pub fields: Vec<(&'static str, Value)>,
    pub headers: HeaderMap,
    /// Sent in place of the fields.
    pub stream: Option<Body>,
}

pub struct Refusal(StatusCode, String);

impl Answer {
    pub fn respond(self, command: &str) -> Response {
        match self.stream {
            Some(body) => {
                let kind = [(CONTENT_TYPE, "application/octet-stream")];
                (kind, self.headers, body).into_response()
            }
            None => (self.headers, json(self.fields, command, None)).into_response(),
        }
    }
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self(status, message.into())
    }

    /// The cause may name files, so only the log has it.
    pub fn failure(cause: impl Display) -> Self {
        tracing::error!("an AdminServer command failed: {cause}");
        Self::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            "The command failed; see the server's log",
        )
    }

    pub fn respond(self, command: &str) -> Response {
        (self.0, json(Vec::new(), command, Some(self.1))).into_response()
    }
}

/// A key to a line, with a blank before its colon: probes search for that.
fn json(mut fields: Vec<(&str, Value)>, command: &str, error: Option<String>) -> Response {
    fields.extend([("command", command.into()), ("error", error.into())]);
    let line = |(key, value): &(&str, Value)| format!("  \"{key}\" : {value}");
    let lines: Vec<_> = fields.iter().map(line).collect();
    let text = format!("{{\n{}\n}}", lines.join(",\n"));
    ([(CONTENT_TYPE, "application/json")], text).into_response()
}
