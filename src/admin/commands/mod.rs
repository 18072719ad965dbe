//! The AdminServer: commands over HTTP. A command is a row of [`COMMANDS`] and a function.

mod access;
mod answer;
mod snapshot;

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;

use axum::Router;
use axum::extract::{ConnectInfo, Query, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{Html, IntoResponse, Response};

use super::http;
use crate::config::{CommandsConfig, Config};
use crate::server::Monitor;
use crate::tree::Tree;
use answer::{Answer, Refusal};

type Outcome = Pin<Box<dyn Future<Output = Result<Answer, Refusal>> + Send>>;

struct Command {
    /// The first is its own, and the others are aliases.
    names: &'static [&'static str],
    method: Method,
    /// Whether the caller needs every permission on `/`.
    is_guarded: bool,
    run: fn(Call) -> Outcome,
}

static COMMANDS: [Command; 3] = [
    Command {
        names: &["restore", "rest"],
        method: Method::POST,
        is_guarded: true,
        run: |_| {
            let advice = "Stop the server and restore it with `ironkeeper import`";
            Box::pin(async move { Err(Refusal::new(StatusCode::NOT_IMPLEMENTED, advice)) })
        },
    },
    Command {
        names: &["ruok"],
        method: Method::GET,
        is_guarded: false,
        run: |_| Box::pin(async { Ok(Answer::default()) }),
    },
    Command {
        names: &["snapshot", "snap"],
        method: Method::GET,
        is_guarded: true,
        run: |call| Box::pin(snapshot::run(call)),
    },
];

struct AdminServer {
    settings: CommandsConfig,
    config: Config,
    monitor: Arc<Monitor>,
    snapshots: snapshot::Turns,
}

/// What a command is given.
struct Call {
    server: Arc<AdminServer>,
    tree: Arc<Tree>,
    caller: IpAddr,
    parameters: HashMap<String, String>,
}

#[derive(Debug, thiserror::Error)]
#[error("the AdminServer cannot listen on {0}; see admin.serverPort and admin.enableServer")]
pub struct AdminServerError(SocketAddr, #[source] std::io::Error);

/// Binds at once, and serves for as long as the current tokio runtime lives.
pub fn start_commands(config: &Config, monitor: Arc<Monitor>) -> Result<(), AdminServerError> {
    let Some(settings) = config.admin.commands.clone() else {
        return Ok(());
    };
    let failure = |cause| AdminServerError(settings.address, cause);
    let listener = http::bind(settings.address).map_err(failure)?;
    let address = listener.local_addr().map_err(failure)?;
    tracing::info!(
        "the AdminServer is at http://{address}{}",
        settings.path.escape_debug()
    );
    let patience = settings.idle_timeout;
    let server = AdminServer {
        settings,
        config: config.clone(),
        monitor,
        snapshots: snapshot::Turns::default(),
    };
    let routes = Router::new().fallback(route).with_state(Arc::new(server));
    tokio::spawn(http::serve(listener, routes, patience));
    Ok(())
}

async fn route(
    State(server): State<Arc<AdminServer>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    Query(parameters): Query<HashMap<String, String>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
) -> Response {
    if method == Method::TRACE {
        return StatusCode::FORBIDDEN.into_response();
    }
    let name = match uri.path().strip_prefix(&server.settings.path) {
        Some("" | "/") => return index(&server.settings.path).into_response(),
        Some(rest) if rest.starts_with('/') => &rest[1..],
        _ => return StatusCode::NOT_FOUND.into_response(),
    };
    let Some(command) = COMMANDS.iter().find(|it| it.names.contains(&name)) else {
        return Refusal::new(StatusCode::OK, format!("Unknown command: {name}")).respond(name);
    };
    let outcome = async {
        if method != command.method {
            let advice = format!("This command needs {}", command.method);
            return Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, advice));
        }
        let call = Call {
            tree: server.monitor.tree().ok_or_else(|| command.unserved())?,
            caller: access::caller(&server.settings, peer, &headers),
            server,
            parameters,
        };
        if command.is_guarded {
            access::authorize(&call, &headers).await?;
        }
        (command.run)(call).await
    };
    match outcome.await {
        Ok(answer) => answer.respond(command.names[0]),
        Err(refusal) => refusal.respond(command.names[0]),
    }
}

impl Command {
    /// Java says this with 200, which a backup script would take for a backup.
    fn unserved(&self) -> Refusal {
        let status = match self.is_guarded {
            true => StatusCode::SERVICE_UNAVAILABLE,
            false => StatusCode::OK,
        };
        Refusal::new(
            status,
            "This ZooKeeper instance is not currently serving requests",
        )
    }
}

/// The path has matched a request's, but may still hold a quote.
fn index(path: &str) -> Html<String> {
    let path = path.replace('&', "&amp;").replace('"', "%22");
    let names = COMMANDS.iter().map(|command| command.names[0]);
    let links = names.map(|name| format!("<a href=\"{path}/{name}\">{name}</a>\n<br/>\n"));
    Html(links.collect())
}
