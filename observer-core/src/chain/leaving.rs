//! Takes the gate out of the CNI chain.

use super::{ChainEntry, Files, files::is_drop_in, list::List, set_aside};

/// The files without the gate, byte for byte as they were before it joined.
/// For `is_alive`, see [`Host::is_alive`](super::Host::is_alive).
pub fn leave(files: &Files, is_alive: &dyn Fn(&str) -> bool) -> Files {
    without_entries(set_aside::put_back(files, is_alive), |_| true)
}

pub(super) fn without_entries(
    mut files: Files,
    should_remove: impl Fn(&ChainEntry) -> bool,
) -> Files {
    files.retain(|path, _| !is_drop_in(path));
    for file in files.values_mut() {
        while let Some(text) =
            (List::parse(&file.text).ok()).and_then(|it| it.without(&should_remove))
        {
            file.text = text;
        }
    }
    files
}
