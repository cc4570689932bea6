use std::{
    io::{self, IsTerminal},
    sync::OnceLock,
};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{
    Layer, filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt,
};

use super::args::{Log, LogFormat};

static FORMAT: OnceLock<LogFormat> = OnceLock::new();

/// Also takes in the `log` crate's records, and so those of aya-log, whose target is `probes`.
pub fn start(log: &Log) {
    let level = log.log_level;
    let filter = Targets::new()
        .with_targets([(env!("CARGO_CRATE_NAME"), level), ("probes", level)])
        .with_default(if level == LevelFilter::TRACE {
            LevelFilter::DEBUG
        } else {
            level.min(LevelFilter::WARN)
        });
    let layer = fmt::layer()
        .with_writer(io::stderr)
        .log_internal_errors(false);
    let layer = match FORMAT.get_or_init(|| log.log_format) {
        LogFormat::Text => layer.with_ansi(io::stderr().is_terminal()).boxed(),
        LogFormat::Json => layer.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry()
        .with(layer)
        .with(filter)
        .init();
}

/// Says why the program ends, in the log's format if that is JSON.
pub fn fatal(error: &anyhow::Error) {
    if FORMAT.get() == Some(&LogFormat::Json) && tracing::enabled!(tracing::Level::ERROR) {
        tracing::error!("{error:#}");
    } else {
        eprintln!("error: {error:#}");
    }
}
