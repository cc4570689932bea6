//! How the gate joins and leaves the CNI chain: from the files in the runtime's configuration
//! directory to the files that should be there. The adapter writes only those that differ.

mod entry;
mod host;
mod joining;
mod list;
mod network;
mod obstacle;
mod rejoins;
mod set_aside;
mod standing;

use std::collections::BTreeMap;

use self::list::List;
pub use self::{
    entry::{CNI_VERSIONS, ChainEntry, PLUGIN},
    host::{Host, RuntimeTraits},
    joining::{Joined, join},
    network::{ISTIO_PLUGIN, Network},
    obstacle::Obstacle,
    rejoins::Rejoins,
    standing::{DAEMON_LABEL, GATE_LABEL, Standing, emergency_step},
};

/// In a directory named after the network. It sorts last, since drop-ins run in that order.
pub const DROP_IN: &str = "zz-podip-observer.conf";

/// By their paths below the directory.
pub type Files = BTreeMap<String, File>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct File {
    pub text: String,
    pub mode: u32,
    /// Why it cannot be read. That matters only for the file in use.
    pub fault: Option<String>,
}

/// Whether the adapter is to read this file of the directory itself.
pub fn is_relevant(name: &str) -> bool {
    is_network(name) || name.ends_with(set_aside::SUFFIX)
}

/// A runtime uses the first of these in the order of their names.
pub fn is_network(path: &str) -> bool {
    let extensions = [".conf", ".conflist", ".json"];
    !path.contains('/') && extensions.iter().any(|it| path.ends_with(it))
}

fn is_drop_in(path: &str) -> bool {
    path.split_once('/')
        .is_some_and(|(_, name)| name == DROP_IN)
}

/// The files without the gate, byte for byte as they were before it joined.
/// For `is_alive`, see [`Host::is_alive`].
pub fn leave(files: &Files, is_alive: &dyn Fn(&str) -> bool) -> Files {
    without_entries(set_aside::put_back(files, is_alive), |_| true)
}

fn without_entries(mut files: Files, goes: impl Fn(&ChainEntry) -> bool) -> Files {
    files.retain(|path, _| !is_drop_in(path));
    for file in files.values_mut() {
        while let Some(text) = (List::parse(&file.text).ok()).and_then(|it| it.without(&goes)) {
            file.text = text;
        }
    }
    files
}
