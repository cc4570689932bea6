//! The chart's mutating admission policies one at a time, and the API that serves them.

use anyhow::Result;

use super::{Lab, Service};

impl Lab {
    /// Restarts the apiserver with these versions of MutatingAdmissionPolicy, in place of its flags.
    pub fn serve_mutating_policies(&mut self, versions: &[&str]) -> Result<()> {
        let serve =
            |version| format!("--runtime-config=admissionregistration.k8s.io/{version}=true");
        let gate = "--feature-gates=MutatingAdmissionPolicy=true".to_owned();
        self.options.apiserver_flags = versions.iter().map(serve).chain([gate]).collect();
        self.restart_service(Service::Apiserver)
    }
}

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
