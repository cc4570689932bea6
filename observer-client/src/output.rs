//! Tables and JSON. The JSON is a stable interface: fields may be added, never changed.

use std::{
    fmt::Display,
    io::{self, Write},
    time::SystemTime,
};

use serde::Serialize;
use tokio::sync::Notify;

/// Notified when standard output has lost its reader.
pub static READER_GONE: Notify = Notify::const_new();

/// Prints a line in one write, and flushes it. A closed pipe, as after `head`, is not an error, so
/// the exit code still gives the command's answer.
pub fn line(text: impl Display) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    let written = stdout.write_all(format!("{text}\n").as_bytes());
    match written.and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => READER_GONE.notify_one(),
        result => result?,
    }
    Ok(())
}

/// Prints a line on standard error, and ignores a failure to do so.
pub fn remark(text: impl Display) {
    let _ = io::stderr().write_all(format!("{text}\n").as_bytes());
}

pub fn json_line(value: &impl Serialize) -> io::Result<()> {
    line(serde_json::to_string(value)?)
}

pub fn json(value: &impl Serialize) -> io::Result<()> {
    line(serde_json::to_string_pretty(value)?)
}

/// Columns that widen as needed, so that a stream of rows stays aligned.
#[derive(Default)]
pub struct Columns(Vec<usize>);

impl Columns {
    pub fn fit(&mut self, row: &[String]) {
        self.0.resize(self.0.len().max(row.len()), 1);
        for (width, cell) in self.0.iter_mut().zip(row) {
            *width = cell.chars().count().max(*width);
        }
    }

    pub fn print(&mut self, row: &[String]) -> io::Result<()> {
        self.fit(row);
        let cells = row
            .iter()
            .map(|cell| if cell.is_empty() { "-" } else { cell });
        let text: String = cells
            .zip(&self.0)
            .map(|(cell, width)| format!("{cell:width$}  "))
            .collect();
        line(text.trim_end())
    }

    pub fn print_all(&mut self, rows: &[Vec<String>]) -> io::Result<()> {
        rows.iter().for_each(|row| self.fit(row));
        rows.iter().try_for_each(|row| self.print(row))
    }
}

/// Like "1 node" or "3 nodes".
pub fn count_of_nodes(count: usize) -> String {
    format!("{count} {}", if count == 1 { "node" } else { "nodes" })
}

pub fn cells(texts: &[&str]) -> Vec<String> {
    texts.iter().map(|&text| text.to_owned()).collect()
}

pub fn table(heading: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> io::Result<()> {
    Columns::default().print_all(&[cells(heading)].into_iter().chain(rows).collect::<Vec<_>>())
}

/// RFC 3339, in UTC.
pub fn timestamp(time: SystemTime) -> String {
    format!("{:.6}", jiff::Timestamp::try_from(time).unwrap_or_default())
}

pub fn time_of_day(time: SystemTime) -> String {
    jiff::Timestamp::try_from(time)
        .unwrap_or_default()
        .strftime("%T%.6f")
        .to_string()
}
