//! A `RUSTC_WRAPPER` that keeps this machine's folders out of symbol names.
//!
//! Cargo derives symbol hashes from the path of the standard library's source, which differs
//! between machines. This derives them from each package's name and version.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, io};

fn main() -> io::Result<()> {
    let mut arguments = env::args().skip(1);
    let rustc = arguments.next().ok_or(io::ErrorKind::InvalidInput)?;
    let mut arguments: Vec<_> = arguments.collect();
    let has = |word| arguments.iter().any(|argument| argument == word);
    if has("--target") {
        // The standard library has its own copies of some crates.
        let is_standard = has("force-unstable-if-unmarked");
        let [name, version] =
            ["CARGO_PKG_NAME", "CARGO_PKG_VERSION"].map(|key| env::var(key).unwrap_or_default());
        for argument in (arguments.iter_mut()).filter(|it| it.starts_with("metadata=")) {
            *argument = format!("metadata={name}-{version}-{is_standard}");
        }
    }
    Err(Command::new(rustc).args(arguments).exec())
}
