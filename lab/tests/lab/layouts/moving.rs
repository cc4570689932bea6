//! The node's folders are swapped under a running daemon, and under one that is rolled back.

use std::time::Instant;

use anyhow::Result;
use lab::{Lab, Options, PodSpec, SNAP_LINK, Service, wait_until};
use serde_json::json;
use tools::chart::{NAME, NAMESPACE, helm};

use super::{Installed, patient_gate};
use crate::gate::{Joining, cni_configuration};

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_strict_gate_follows_its_folders_and_goes_with_a_rollback() -> Result<()> {
    let lab = &Joining::DropIn.start_lab(Options::default())?;
    let before = cni_configuration(lab)?;
    let node = Installed::on(lab, &json!({"security": {"privileged": false}}))?;
    let mut gate = patient_gate();
    gate["strict"] = true.into();
    node.release.upgrade(&json!({"gate": gate}))?;
    node.release.wait_rollout()?;
    node.holds_a_pod()?;

    // The folder is replaced by a link, and then that is pointed elsewhere. Each new folder has the
    // marker of an earlier install, which must not turn this gate off.
    for (folder, swap) in [("one", "mv bin old; ln -s"), ("two", "ln -sfT")] {
        let copy =
            format!("cp -a bin/. {folder}; mv {folder}/podip-observer {folder}/podip-observer.off");
        let script = format!("cd /opt/cni; {copy}; {swap} /opt/cni/{folder} bin");
        node.recovers_from(|| shell(lab, &script), "ls /opt/cni/bin/podip-observer")?;
    }
    let swap = || {
        shell(
            lab,
            "cd /etc/cni; mkdir new; cp net.d/*.conflist new; mv net.d old; mv new net.d",
        )?;
        lab.restart_service(Service::Containerd)
    };
    node.recovers_from(swap, "grep -rq gate.sock /etc/cni/net.d")?;

    a_rollback_past_a_missing_image_frees_the_node(&node, &before)
}

fn a_rollback_past_a_missing_image_frees_the_node(node: &Installed, before: &str) -> Result<()> {
    let lab = node.lab;
    let missing = json!({"image": {"tag": "missing", "pullPolicy": "Never"}});
    node.release.upgrade(&missing)?;
    wait_until("the image to be missed", || {
        Ok(node.release.pod()?["status"]
            .to_string()
            .contains("ErrImageNeverPull"))
    })?;
    assert!(cni_configuration(lab)?.contains("gate.sock"));

    let rollback = ["rollback", NAME, "1", "--namespace", NAMESPACE];
    tools::run(lab.command(helm()?).args(rollback))?;
    wait_until("the gate to go", || Ok(cni_configuration(lab)? == before))?;
    node.pods.run(PodSpec::new("freed")).map(drop)
}

/// The new revision has neither the binary nor the entry.
pub fn a_snap_is_refreshed(node: &Installed) -> Result<()> {
    let lab = node.lab;
    let refresh = || {
        let copy = "cp -a 1 2; rm 2/opt/cni/bin/podip-observer";
        shell(
            lab,
            &format!("cd {SNAP_LINK}/..; {copy}; ln -sfT 2 current"),
        )?;
        lab.write_conflist(&lab.default_conflist())?;
        lab.restart_service(Service::Containerd)
    };
    let is_back = format!("cd {SNAP_LINK}; ls opt/cni/bin/podip-observer; grep -rq gate.sock args");
    node.recovers_from(refresh, &is_back)?;

    let felix = format!("{SNAP_LINK}/var/run/calico/endpoint-status");
    lab.run(&["mkdir", "-p", &felix])?;
    let check = || node.release.exec(&["check", "--gate-engine=calico"]);
    assert!(check().is_err(), "files alone are no sign of life");
    let stand_in = "printf calico-node >/proc/self/comm; while sleep 1; do :; done";
    let _felix = lab.spawn("sh", |it| it.args(["-c", stand_in]))?;
    let checked = lab::wait_for("the check to pass", || check().map(Some))?;
    assert!(checked.contains(&felix), "{checked}");
    Ok(())
}

impl Installed<'_> {
    /// Pods end, start and are held again, once the script `is_back` succeeds.
    fn recovers_from(&self, change: impl Fn() -> Result<()>, is_back: &str) -> Result<()> {
        change()?;
        let changed_at = Instant::now();
        wait_until("the gate to follow", || {
            shell(self.lab, is_back)?;
            Ok(self.release.metric("gate", &[("state", "holding")])? == 1.0)
        })?;
        eprintln!("the gate was back after {:.1?}", changed_at.elapsed());
        self.pods.empty()?;
        self.holds_a_pod()
    }
}

fn shell(lab: &Lab, script: &str) -> Result<()> {
    lab.run(&["sh", "-ec", script]).map(drop)
}
