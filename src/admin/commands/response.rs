//! A command's response, in the JSON of Java's AdminServer.

use std::io::{self, Write};

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde_json::ser::{Formatter, PrettyFormatter, Serializer};
use serde_json::{Map, Value};

#[derive(Default)]
pub struct CommandResponse {
    pub fields: Map<String, Value>,
    pub headers: HeaderMap,
    /// Sent in place of the fields.
    pub stream: Option<Body>,
}

pub struct CommandError(StatusCode, String);

impl From<Value> for CommandResponse {
    fn from(report: Value) -> Self {
        let Value::Object(fields) = report else {
            unreachable!("a report is an object")
        };
        Self {
            fields,
            ..Self::default()
        }
    }
}

impl CommandResponse {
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

/// The cause may name files, so only the log has it.
impl<E: Into<anyhow::Error>> From<E> for CommandError {
    fn from(cause: E) -> Self {
        tracing::error!("an AdminServer command failed: {}", cause.into());
        let message = "The command failed; see the server's log";
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }
}

impl CommandError {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self(status, message.into())
    }

    pub fn forbidden(message: &str) -> Self {
        Self::new(StatusCode::FORBIDDEN, message)
    }

    pub fn unavailable(message: &str) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    pub fn respond(self, command: &str) -> Response {
        (self.0, json(Map::new(), command, Some(self.1))).into_response()
    }
}

/// A key to a line, with a blank before its colon: probes search for that.
fn json(mut fields: Map<String, Value>, command: &str, error: Option<String>) -> Response {
    let error = fields.shift_remove("error").unwrap_or(error.into());
    fields.extend([("command".into(), command.into()), ("error".into(), error)]);
    let mut text = Vec::new();
    let mut serializer = Serializer::with_formatter(&mut text, Spaced(PrettyFormatter::new()));
    let written = fields.serialize(&mut serializer);
    written.expect("JSON goes into memory");
    ([(CONTENT_TYPE, "application/json")], text).into_response()
}

struct Spaced(PrettyFormatter<'static>);

impl Formatter for Spaced {
    fn begin_object<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.0.begin_object(out)
    }

    fn end_object<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.0.end_object(out)
    }

    fn begin_object_key<W: Write + ?Sized>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        self.0.begin_object_key(out, first)
    }

    fn begin_object_value<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        out.write_all(b" : ")
    }

    fn end_object_value<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.0.end_object_value(out)
    }
}
