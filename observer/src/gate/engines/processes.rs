//! Whether a program runs on the node. Rules and files outlive their engine, so they do not tell.

use std::{fs, path::Path};

/// Whether a process whose name starts with one of `programs` is neither stopped nor dead.
pub fn is_any_running(programs: &[&str]) -> bool {
    let is_running = |process: &Path| {
        let stat = fs::read_to_string(process.join("stat")).ok()?;
        let (name, state) = stat.split_once('(')?.1.rsplit_once(") ")?;
        Some(programs.iter().any(|it| name.starts_with(it)) && !state.starts_with(['T', 'Z']))
    };
    let mut entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.any(|it| is_running(&it.path()) == Some(true))
}
