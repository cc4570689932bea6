//! The log. A thread writes it, and lines that find its queue full are dropped, so that nothing
//! else waits for whoever reads standard error.

use std::{
    io::{self, IsTerminal, Write},
    sync::{Mutex, OnceLock, mpsc},
    thread,
    time::Duration,
};

use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::{
    Layer, filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt,
};

use super::args::{Log, LogFormat};

const QUEUED_LINES: usize = 2048;
const LAST_LINES: Duration = Duration::from_secs(1);

static STARTED: OnceLock<(LogFormat, NonBlocking)> = OnceLock::new();
static WORKER: Mutex<Option<WorkerGuard>> = Mutex::new(None);

/// Starts the log, and returns its queue. The log includes the `log` crate's
/// records, and so those of aya-log, whose target is `probes`.
pub fn start(log: &Log) -> NonBlocking {
    let level = log.log_level;
    let filter = Targets::new()
        .with_targets([(env!("CARGO_CRATE_NAME"), level), ("probes", level)])
        .with_default(if level == LevelFilter::TRACE {
            LevelFilter::DEBUG
        } else {
            level.min(LevelFilter::WARN)
        });
    let (writer, worker) = NonBlockingBuilder::default()
        .buffered_lines_limit(QUEUED_LINES)
        .thread_name("log")
        .finish(io::stderr());
    let _ = WORKER.lock().map(|mut slot| *slot = Some(worker));
    let (format, writer) = STARTED.get_or_init(|| (log.log_format, writer));
    let layer = fmt::layer()
        .with_writer(writer.clone())
        .log_internal_errors(false);
    let layer = match format {
        LogFormat::Text => layer.with_ansi(io::stderr().is_terminal()).boxed(),
        LogFormat::Json => layer.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry()
        .with(layer)
        .with(filter)
        .init();
    writer.clone()
}

/// Prints the error that ends the program, as JSON if the log is JSON.
pub fn fatal(error: &anyhow::Error) {
    let line = format!("error: {error:#}\n");
    // There is nowhere to report that this failed.
    let _ = match STARTED.get() {
        Some((LogFormat::Json, _)) if tracing::enabled!(tracing::Level::ERROR) => {
            return tracing::error!("{error:#}");
        }
        Some((_, writer)) => writer.clone().write_all(line.as_bytes()),
        None => io::stderr().write_all(line.as_bytes()),
    };
}

/// Gives the queued lines a moment to be written.
pub fn finish() {
    let Some(worker) = WORKER.lock().ok().and_then(|mut slot| slot.take()) else {
        return;
    };
    // If the queue is full, dropping the guard prints to standard output, which may be a full pipe
    // too. So it is dropped on another thread.
    let (flushing, flushed) = mpsc::channel::<()>();
    let _ = thread::Builder::new().spawn(move || drop((worker, flushing)));
    let _ = flushed.recv_timeout(LAST_LINES);
}
