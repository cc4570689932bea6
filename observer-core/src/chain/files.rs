//! The files in the runtime's CNI configuration directory.

use std::collections::BTreeMap;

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

/// A runtime uses the first of these in the order of their names.
pub fn is_network(path: &str) -> bool {
    let extensions = [".conf", ".conflist", ".json"];
    !path.contains('/') && extensions.iter().any(|it| path.ends_with(it))
}

pub(super) fn is_drop_in(path: &str) -> bool {
    path.split_once('/')
        .is_some_and(|(_, name)| name == DROP_IN)
}
