//! The flags that say how to watch the kernel.

use std::{path::PathBuf, sync::Arc};

use observer_core::Tier;

use crate::host::Host;

#[derive(Clone, Debug)]
pub struct Options {
    /// `None` takes the best that attaches.
    pub tier: Option<Tier>,
    pub host: Arc<Host>,
    pub btf: Option<PathBuf>,
    pub ring_bytes: u32,
}
