//! The socket's way to the daemon's core.

use std::sync::Arc;

use observer_core::{Input, Node};

use crate::gate::engines::EngineSearch;

/// The daemon's core, for the calls that the records alone cannot serve.
pub trait Core: Send + Sync {
    fn deliver(self: Arc<Self>, input: Input);
    fn inspect(&self, look: &mut dyn FnMut(&Node));
    fn engine_search(&self) -> Option<EngineSearch> {
        None
    }
}
