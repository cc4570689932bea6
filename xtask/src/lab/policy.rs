//! The chart's opt-in admission policies, one at a time.

use anyhow::Result;

use super::Lab;
use crate::tools;

/// In force until it drops.
pub struct Policy<'a> {
    lab: &'a Lab,
    file: String,
}

impl<'a> Policy<'a> {
    /// The apiserver takes a moment to enforce it.
    pub fn apply(lab: &'a Lab, name: &str) -> Result<Self> {
        let file = format!(
            "{}/deploy/policies/{name}.v1beta1.yaml",
            tools::workspace().display()
        );
        lab.kubectl(&["apply", "-f", &file])?;
        Ok(Self { lab, file })
    }
}

impl Drop for Policy<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.lab.kubectl(&["delete", "-f", &self.file]) {
            eprintln!("cannot remove {}: {error:#}", self.file);
        }
    }
}
