//! The chart, told nothing about the node, wherever the node keeps its socket and folders.

mod moving;
mod other_runtimes;
mod upgrading;

use anyhow::{Result, ensure};
use lab::deploy::{self, Release};
use lab::{Lab, Layout, Namespace, Options, PodSpec, wait_until};
use serde_json::{Value, json};

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn as_k3s() -> Result<()> {
    with_and_without_privilege(Layout::K3s, |_| Ok(()))
}

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_as_k0s() -> Result<()> {
    with_and_without_privilege(Layout::K0s, |_| Ok(()))
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn full_matrix_as_microk8s_also_through_a_refresh() -> Result<()> {
    with_and_without_privilege(Layout::MicroK8s, moving::a_snap_is_refreshed)
}

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_as_gke() -> Result<()> {
    with_and_without_privilege(Layout::Gke, |_| Ok(()))
}

fn with_and_without_privilege(layout: Layout, then: fn(&Installed) -> Result<()>) -> Result<()> {
    let lab = &Lab::start(Options {
        layout,
        ..Options::default()
    })?;
    let node = Installed::on(lab, &json!({}))?;
    node.publishes_early()?;
    let checked = node.release.exec(&["check"])?;
    for (name, path) in [
        ("criSocket", layout.cri_socket()),
        ("cniConfDirectory", layout.cni_conf_dir()),
        ("cniBinDirectory", layout.cni_bin_dir()),
    ] {
        assert_eq!(node.found(name)?["value"], path);
        assert!(checked.contains(path), "{checked}");
    }

    for privileged in [true, false] {
        let values = json!({"gate": patient_gate(), "security": {"privileged": privileged}});
        node.release.upgrade(&values)?;
        node.release.wait_rollout()?;
        node.holds_a_pod()?;
    }
    then(&node)
}

/// No story here depends on speed.
fn patient_gate() -> Value {
    json!({"enabled": true, "timeout": "20s"})
}

struct Installed<'a> {
    lab: &'a Lab,
    pods: Namespace<'a>,
    release: Release<'a>,
}

impl<'a> Installed<'a> {
    fn on(lab: &'a Lab, values: &Value) -> Result<Self> {
        Ok(Self {
            release: deploy::install(lab, values)?,
            pods: lab.namespace("layout")?,
            lab,
        })
    }

    fn found(&self, name: &str) -> Result<Value> {
        let status = self.release.exec(&["status", "-o", "json"])?;
        Ok(serde_json::from_str::<Value>(&status)?["found"][name].take())
    }

    /// Returns the pod's name.
    fn publishes_early(&self) -> Result<String> {
        let name = format!("pod-{}", self.pods.names().len());
        self.pods.create(PodSpec::new(&name).held())?;
        self.pods.wait_early(&name)?;
        self.pods.release(&name)?;
        let pod = format!("{}/{name}", self.pods.name);
        let story = self.release.exec(&["explain", &pod, "-o", "json"])?;
        ensure!(
            story.contains("executed CNI ADD") && story.contains("the kernel shows"),
            "the kernel did not show {name}: {story}"
        );
        Ok(name)
    }

    fn holds_a_pod(&self) -> Result<()> {
        wait_until("the gate to hold", || {
            Ok(self.release.metric("gate", &[("state", "holding")])? == 1.0)
        })?;
        let pod = format!("{}/{}", self.pods.name, self.publishes_early()?);
        let story = self.release.exec(&["explain", &pod, "-o", "json"])?;
        ensure!(story.contains("in-force"), "{pod} was not held: {story}");
        Ok(())
    }
}
