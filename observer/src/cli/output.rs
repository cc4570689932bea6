//! Output of the commands that run on a node. The JSON is a stable interface.

use std::{collections::BTreeMap, io, thread, time::SystemTime};

pub use observer_client::output::*;
use rustix::event::{PollFd, PollFlags, poll};
use serde::Serialize;

use crate::feed::api;

/// Ends when standard output has lost its reader, even while nothing is being printed.
pub async fn reader_gone() {
    // If the thread cannot start, the next printed line still notices the closed pipe.
    let _ = thread::Builder::new().spawn(|| {
        let stdout = io::stdout();
        // With no event asked for, only a hang-up or an error ends the wait.
        let wait = || poll(&mut [PollFd::new(&stdout, PollFlags::empty())], None);
        if rustix::io::retry_on_intr(wait).is_ok() {
            READER_GONE.notify_one();
        }
    });
    READER_GONE.notified().await;
}

pub fn wire_timestamp(time: Option<prost_types::Timestamp>) -> String {
    time.and_then(|time| SystemTime::try_from(time).ok())
        .map(timestamp)
        .unwrap_or_default()
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    sandbox_id: String,
    namespace: String,
    name: String,
    uid: String,
    ips: Vec<String>,
    state: String,
    netns_path: String,
    interface: String,
    host_interface: String,
    observed_at: String,
    source: String,
    metadata_known: bool,
    labels: BTreeMap<String, String>,
    service_account: String,
}

impl From<api::Record> for Record {
    fn from(record: api::Record) -> Self {
        let word = |name: &str| {
            name.split_once('_')
                .map_or(name, |(_, word)| word)
                .to_lowercase()
        };
        Self {
            state: word(record.state().as_str_name()),
            source: word(record.source().as_str_name()),
            observed_at: wire_timestamp(record.observed_at),
            sandbox_id: record.sandbox_id,
            namespace: record.namespace,
            name: record.name,
            uid: record.uid,
            ips: record.ips,
            netns_path: record.netns_path,
            interface: record.interface,
            host_interface: record.host_interface,
            metadata_known: record.metadata_known,
            labels: record.labels,
            service_account: record.service_account,
        }
    }
}

impl Record {
    pub const HEADING: [&str; 7] = [
        "NAMESPACE",
        "NAME",
        "IPS",
        "STATE",
        "SOURCE",
        "SANDBOX",
        "HOST INTERFACE",
    ];

    pub fn row(&self) -> Vec<String> {
        let (ips, sandbox) = (self.ips.join(","), format!("{:.13}", self.sandbox_id));
        cells(&[
            &self.namespace,
            &self.name,
            &ips,
            &self.state,
            &self.source,
            &sandbox,
            &self.host_interface,
        ])
    }
}
