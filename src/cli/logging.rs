//! The message log on standard error, and its level.

use std::io::{self, IsTerminal};

use tracing::level_filters::LevelFilter;
use tracing::warn;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, Layer, Registry, fmt, reload};

use crate::admin::control::SetLogLevel;
use crate::config::log_level_named;

#[derive(clap::Args)]
pub struct Options {
    /// The form of the log on standard error
    #[arg(
        long,
        global = true,
        env = "IRONKEEPER_LOG_FORMAT",
        default_value = "text"
    )]
    log_format: LogFormat,

    /// off, error, warn, info, debug or trace. RUST_LOG overrides it, and a server's
    /// ironkeeper.logLevel overrides both
    #[arg(long, global = true, env = "ZOO_LOG_LEVEL", default_value = "info")]
    log_level: String,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

pub fn start(options: &Options) -> SetLogLevel {
    let named = log_level_named(&options.log_level);
    let given = named.unwrap_or(LevelFilter::INFO);
    let (layer, handle) = reload::Layer::<_, Registry>::new(filter(None, given));
    let lines = fmt::layer()
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .with_target(false)
        // The subscriber would report a full disk under stderr on stderr, and panic.
        .log_internal_errors(false);
    let lines = match options.log_format {
        LogFormat::Text => lines.boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry()
        .with(layer)
        .with(lines)
        .init();
    if named.is_none() {
        let name = &options.log_level;
        warn!("ZOO_LOG_LEVEL or --log-level: {name:?} is no level, so info is used");
    }
    Box::new(move |level| {
        let replaced = handle.reload(filter(level, given));
        replaced.expect("the subscriber lives as long as the process")
    })
}

fn filter(configured: Option<LevelFilter>, given: LevelFilter) -> EnvFilter {
    let at = |level: LevelFilter| EnvFilter::builder().with_default_directive(level.into());
    let filter = match configured {
        Some(level) => at(level).parse_lossy(""),
        None => at(given).from_env_lossy(),
    };
    // No level turns the audit log off.
    filter.add_directive("audit=info".parse().expect("the directive is valid"))
}
