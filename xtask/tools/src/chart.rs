//! The Helm chart, rendered without a cluster.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::{conda, run, workspace};

/// The name of the release, and of the DaemonSet and its account.
pub const NAME: &str = "podip-observer";
pub const NAMESPACE: &str = "kube-system";

/// A path below `deploy/`.
pub fn path(relative: &str) -> PathBuf {
    workspace().join("deploy").join(relative)
}

pub fn helm() -> Result<PathBuf> {
    Ok(conda("helm", &["kubernetes-helm=4.2.0"])?.join("bin/helm"))
}

/// `helm template` with `values` over the chart's defaults. It contacts no cluster.
pub fn template(values: &Value) -> Result<Command> {
    let mut command = Command::new(helm()?);
    command
        .args(["template", NAME, "--namespace", NAMESPACE])
        .arg(path("chart"))
        .args(["--set-json", &values.to_string()]);
    Ok(command)
}

/// The objects that the chart gives for `values`.
pub fn render(values: &Value) -> Result<Objects> {
    Objects::parse(&run(&mut template(values)?)?)
}

/// The documents of a YAML file.
pub struct Objects(pub Vec<Value>);

impl Objects {
    pub fn parse(yaml: &str) -> Result<Self> {
        Ok(Self(serde_saphyr::from_str_multiple(yaml)?))
    }

    /// The first object of a kind.
    pub fn get(&self, kind: &str) -> Result<&Value> {
        let found = self.0.iter().find(|object| object["kind"] == kind);
        found.with_context(|| format!("the chart gave no {kind}"))
    }
}

/// The elements of an array; none for anything else.
pub fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

/// The default limit on the daemon's memory, in bytes.
pub fn memory_limit() -> Result<u64> {
    let values: Value = serde_saphyr::from_str(&fs::read_to_string(path("chart/values.yaml"))?)?;
    let limit = values["resources"]["limits"]["memory"].as_str();
    let mebibytes = limit.and_then(|limit| limit.strip_suffix("Mi")?.parse::<u64>().ok());
    Ok(mebibytes.context("the chart's memory limit is not a number of Mi")? << 20)
}
