//! The AdminServer: commands over HTTP.

mod access;
mod invocation;
mod reports;
mod response;
mod restore;
mod shed;
mod snapshot;
mod table;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::Router;
use axum::extract::{ConnectInfo, Query, Request, State};
use axum::http::{Method, StatusCode};
use axum::middleware::map_request_with_state;
use axum::response::{Html, IntoResponse, Response};
use serde_json::{Value, json};

use super::{Admin, Cost, NOT_SERVING, http, metrics_server};
use crate::meter::Count;
use crate::server::status::Mode;
use invocation::{AdminServer, Invocation, Privilege};
use response::{CommandError, CommandResponse};
use table::{COMMANDS, CommandAction};

#[derive(Debug, thiserror::Error)]
#[error("the AdminServer cannot listen on {0}; see admin.serverPort and admin.enableServer")]
pub struct AdminServerError(SocketAddr, #[source] std::io::Error);

/// Binds at once, and serves for as long as the current tokio runtime lives.
pub fn start_admin_server(admin: Arc<Admin>) -> Result<(), AdminServerError> {
    let Some(settings) = admin.config.admin.commands.clone() else {
        return Ok(());
    };
    let failure = |cause| AdminServerError(settings.address, cause);
    let listener = http::bind(settings.address, &admin.config).map_err(failure)?;
    let address = listener.local_addr().map_err(failure)?;
    let tls = admin.security.admin_tls.clone();
    tracing::info!(
        "the AdminServer is at {}://{address}{}",
        if tls.is_some() { "https" } else { "http" },
        settings.path.escape_debug()
    );
    let idle_timeout = settings.idle_timeout;
    let shared = metrics_server::shared_routes(address, settings.trust_forwarded_for);
    let (snapshots, restores) = Default::default();
    let server = AdminServer {
        admin: admin.clone(),
        settings,
        snapshots,
        restores,
    };
    let routes = Router::new().fallback(route).with_state(Arc::new(server));
    let routes = routes.merge(shared.with_state(admin.clone()));
    let counted = routes.layer(map_request_with_state(admin, count_insecure));
    tokio::spawn(http::serve(listener, tls, counted, idle_timeout));
    Ok(())
}

/// Shows who has yet to move to HTTPS, on a port that takes both.
async fn count_insecure(State(admin): State<Arc<Admin>>, request: Request) -> Request {
    let is_plain = matches!(request.extensions().get(), Some(http::IsPlain(true)));
    if is_plain && admin.security.admin_tls.is_some() {
        admin.monitor.meter.count(Count::PlainAdmin);
    }
    request
}

async fn route(
    State(server): State<Arc<AdminServer>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    Query(parameters): Query<HashMap<String, String>>,
    request: Request,
) -> Response {
    if request.method() == Method::TRACE {
        return StatusCode::FORBIDDEN.into_response();
    }
    let name = match request.uri().path().strip_prefix(&server.settings.path) {
        Some("" | "/") => return index(&server.settings.path).into_response(),
        Some(rest) if rest.starts_with('/') => &rest[1..],
        _ => return StatusCode::NOT_FOUND.into_response(),
    };
    let Some((names, action)) = COMMANDS.iter().find(|(names, _)| names.contains(&name)) else {
        return CommandError::new(StatusCode::OK, format!("Unknown command: {name}")).respond(name);
    };
    let performed = perform(names[0], *action, server, peer, parameters, request).await;
    performed.unwrap_or_else(|error| error.respond(names[0]))
}

async fn perform(
    name: &'static str,
    action: CommandAction,
    server: Arc<AdminServer>,
    peer: SocketAddr,
    parameters: HashMap<String, String>,
    request: Request,
) -> Result<Response, CommandError> {
    let method = match action {
        CommandAction::Privileged(Privilege::Restore | Privilege::Shed) => Method::POST,
        _ => Method::GET,
    };
    let is_report = matches!(
        action,
        CommandAction::Serving(..) | CommandAction::Paths(_) | CommandAction::Always(_)
    );
    let is_probe = request.method() == Method::HEAD && is_report;
    if request.method() != method && !is_probe {
        let message = format!("This command needs {method}");
        return Err(CommandError::new(StatusCode::METHOD_NOT_ALLOWED, message));
    }
    let admin = server.admin.clone();
    let caller = http::caller(peer, request.headers(), server.settings.trust_forwarded_for);
    // Writing a long report out, and freeing it, takes too long for a connection's thread.
    let respond = move |report: Value| CommandResponse::from(report).respond(name);
    let response = match action {
        CommandAction::Serving(cost, report) => {
            let job = move |admin: &Admin| Some(respond(report(admin, &admin.serving_status()?)));
            admin.run_blocking(cost, job).await
        }
        CommandAction::Always(report) => {
            let job = move |admin: &Admin| respond(report(admin, &admin.monitor.status()));
            Some(admin.run_blocking(Cost::Fixed, job).await)
        }
        CommandAction::Paths(list) => {
            let credentials = access::as_client(&admin, caller, &request);
            let job = move |admin: &Admin| {
                admin
                    .monitor
                    .mode()
                    .map(|_| list(admin, &credentials).map(respond))
            };
            admin.run_blocking(Cost::Listing, job).await.transpose()?
        }
        CommandAction::SetTraceMask => {
            let mask = parameters.get("traceMask").and_then(|it| it.parse().ok());
            let advice = "setTraceMask requires long traceMask argument";
            let mask = mask.ok_or(CommandError::new(StatusCode::OK, advice))?;
            admin.trace_mask.store(mask, Relaxed);
            Some(respond(json!({"tracemask": mask})))
        }
        CommandAction::Privileged(privilege) => {
            let tree = admin.monitor.tree();
            let tree = tree.filter(|_| admin.monitor.mode() != Some(Mode::ReadOnly));
            let call = Invocation {
                server,
                // Java says this with 200, which a backup script would take for a backup.
                tree: tree.ok_or(CommandError::unavailable(NOT_SERVING))?,
                privilege,
                caller,
                credentials: access::authenticate(&admin, caller, &request)?,
            };
            access::check_root(&call).await?;
            let body = request.into_body();
            let response = match privilege {
                // A client that hangs up must not end a restore halfway.
                Privilege::Restore => tokio::spawn(restore::run(call, parameters, body)).await?,
                Privilege::Snapshot => snapshot::run(call, &parameters).await,
                Privilege::Shed => shed::run(call, body).await,
            };
            Some(response?.respond(name))
        }
    };
    response.ok_or(CommandError::new(StatusCode::OK, NOT_SERVING))
}

/// The path has matched a request's, but may still hold a quote.
fn index(path: &str) -> Html<String> {
    let path = path.replace('&', "&amp;").replace('"', "%22");
    let names = COMMANDS.iter().map(|(names, _)| names[0]);
    let links = names.map(|name| format!("<a href=\"{path}/{name}\">{name}</a>\n<br/>\n"));
    Html(links.collect())
}
