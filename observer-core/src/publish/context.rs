use crate::{Settings, sandboxes::Sandboxes};

/// What publishing reads of the node, besides the pods.
#[derive(Clone, Copy)]
pub struct PublishContext<'a> {
    pub settings: &'a Settings,
    pub sandboxes: &'a Sandboxes,
    pub are_claims_withdrawn: bool,
}
