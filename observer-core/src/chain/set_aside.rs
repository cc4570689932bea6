//! Undoes what release 0.3 did to a lone `X.conf`: it renamed the file, and wrote a list that wraps
//! it.

use super::{Files, Network};

pub const SUFFIX: &str = ".podip-observer";
const WRAPPER_SUFFIX: &str = ".podip-observer.conflist";

/// Restores the renamed files, except those whose plugin has been uninstalled meanwhile. Its
/// uninstaller could not delete the renamed file, and restoring it would fail every pod.
pub fn put_back(found: &Files, is_alive: &dyn Fn(&str) -> bool) -> Files {
    let mut files = found.clone();
    for name in (found.keys()).filter_map(|path| path.strip_suffix(WRAPPER_SUFFIX)) {
        files.remove(&format!("{name}{WRAPPER_SUFFIX}"));
        let aside = format!("{name}{SUFFIX}");
        let Some(original) = found.get(&aside) else {
            continue;
        };
        let network = Network::parse(&original.text);
        let is_wanted = network.is_ok_and(|it| it.lone_plugin().is_some_and(is_alive));
        if is_wanted || found.contains_key(name) {
            files.remove(&aside);
            files.entry(name.into()).or_insert_with(|| original.clone());
        }
    }
    files
}
