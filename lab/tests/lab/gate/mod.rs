//! The gate on real runtimes. A lab takes long to start, so each test tells several stories on one.
//!
//! Stories about holding give the gate its longest timeout, so that none depends on speed.

mod chain;
pub mod dataplanes;
mod failing_open;
mod felix;
mod holding;
mod installers;
mod kube_router;
mod multus;
mod peers;
mod refusing;
mod taint;

use anyhow::{Result, ensure};
use lab::{Containerd, DaemonSpec, Families, Lab, Options, Setting, wait_for, wait_until};

use crate::scene::Scene;

const PATIENT_GATE: &str = "--gate-timeout=20s";
const STRICT_UNDER_KUBE_ROUTER: [&str; 3] = [
    "--gate=strict",
    "--gate-engine=kube-router",
    "--gate-require-persistence=off",
];

/// The two ways into the CNI chain, each with a runtime that needs it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Joining {
    DropIn,
    EditedList,
}

impl Joining {
    pub fn start_lab(self, options: Options) -> Result<Lab> {
        Lab::start(match self {
            Self::DropIn => Setting::Current.of(options),
            Self::EditedList => Options {
                containerd: Containerd::V1_6,
                ..options
            },
        })
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn holding_with_a_drop_in() -> Result<()> {
    holding_stories(&Joining::DropIn.start_lab(Options::default())?)
}

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_holding_with_an_edited_list() -> Result<()> {
    holding_stories(&Joining::EditedList.start_lab(Options::default())?)
}

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_waiting_for_peers_when_things_go_wrong() -> Result<()> {
    let lab = &Joining::DropIn.start_lab(Options {
        families: Families::V6V4,
        ..Options::default()
    })?;
    peers::until_they_accept(lab)?;
    peers::not_behind_a_mesh(lab)?;
    peers::and_never_refusing_for_them(lab)
}

fn holding_stories(lab: &Lab) -> Result<()> {
    holding::until_a_stalled_apiserver_has_the_ip(lab)?;
    holding::until_each_subscriber_of_the_name_has_acknowledged(lab)?;
    holding::not_what_cannot_be_waited_for(lab)?;
    holding::not_a_pod_that_was_force_deleted_before_its_call(lab)?;
    holding::without_bpf_and_after_set_up(lab)?;
    holding::each_pod_by_itself_and_through_a_reload(lab)?;
    holding::behind_a_plugin_that_waits_for_dad(lab)?;
    felix::only_a_file_about_this_sandbox_counts(lab)?;
    felix::no_file_counts_for_a_family_without_chains(lab)?;
    peers::until_they_accept(lab)?;
    failing_open::on_a_dead_subscriber(lab)?;
    failing_open::on_a_hung_stopped_or_killed_daemon(lab)
}

/// A scene whose gate is holding.
fn gated<'a>(lab: &'a Lab, topic: &str, flags: &[&str]) -> Result<Scene<'a>> {
    let spec = DaemonSpec::new(&[&["--gate=on"], flags].concat());
    let scene = Scene::on(lab, topic, spec)?;
    scene.daemon.wait_gate("holding")?;
    Ok(scene)
}

/// Every file and folder of the CNI configuration, with its mode and its bytes.
pub fn cni_configuration(lab: &Lab) -> Result<String> {
    let listing = "cd /etc/cni/net.d; find . -printf '%p %m\\n' -type f -exec cat {} ';'";
    lab.run(&["sh", "-c", listing])
}

impl Scene<'_> {
    fn expect_gate_outcome(&self, pod: &str, expected: &str) -> Result<()> {
        let start = wait_for("the pod to come through the gate", || {
            Ok(self.explain(pod)?.pop().filter(|it| it["gate"] != ""))
        })?;
        ensure!(start["gate"] == expected, "not {expected}: {start:#}");
        Ok(())
    }

    fn wait_held(&self, pod: &str) -> Result<()> {
        wait_until("the pod to be at the gate", || {
            let start = self.explain(pod)?.pop().unwrap_or_default();
            Ok(start["gate"] == "" && start["steps"].to_string().contains("asks the gate"))
        })
    }
}
