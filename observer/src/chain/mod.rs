//! The node's CNI chain as the runtime has it on disk. The gate edits it, and `--write-after auto`
//! goes by it. Both wait for the disk, so they share a thread of their own.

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
