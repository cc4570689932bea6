//! The files in the runtime's CNI configuration directory.

use std::collections::BTreeMap;

/// The name of the gate's drop-in, in a directory named after the network. Drop-ins run in the
/// order of their names, and this one sorts last.
pub const DROP_IN: &str = "zz-podip-observer.conf";

/// Files by their paths relative to the configuration directory.
pub type Files = BTreeMap<String, File>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct File {
    pub text: String,
    pub mode: u32,
    /// Why the file cannot be read. That matters only if the runtime uses it.
    pub fault: Option<String>,
}

/// Whether the file configures a network. A runtime uses the first such file in the order of names.
pub fn is_network(path: &str) -> bool {
    let extensions = [".conf", ".conflist", ".json"];
    !path.contains('/') && extensions.iter().any(|it| path.ends_with(it))
}

pub(super) fn is_drop_in(path: &str) -> bool {
    path.split_once('/')
        .is_some_and(|(_, name)| name == DROP_IN)
}
