//! The node's CNI configuration on disk. The gate edits it, and `--write-after auto` reads it. Both
//! can block on the disk, so they share a thread apart from the rest of the daemon.

mod changes;
mod conf_dir;
pub mod write_after;

use std::{io, thread};

pub use self::{changes::Changes, conf_dir::ConfDir};

pub fn spawn(job: impl Future<Output = ()> + Send + 'static) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let thread = thread::Builder::new().name("cni-chain".into());
    thread.spawn(move || runtime.block_on(job)).map(drop)
}
