//! The gate follows the CNI's installer, and leaves the chain as it found it.

use anyhow::Result;
use lab::{CONFLIST, Daemon, DaemonSpec, Lab, Options, Pod, PodSpec, Service, wait_until};
use serde_json::json;

use super::{Joining, PATIENT_GATE, cni_configuration, gated};
use crate::scene::Scene;

const BINARY: &str = "/opt/cni/bin/podip-observer";

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn with_a_drop_in() -> Result<()> {
    stories(Joining::DropIn)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn with_an_edited_list() -> Result<()> {
    stories(Joining::EditedList)
}

fn stories(joining: Joining) -> Result<()> {
    let lab = &joining.start_lab(Options::default())?;
    let before = cni_configuration(lab)?;
    drop(Daemon::start(lab, &[])?);
    assert!(lab.read_file(BINARY).is_err());

    it_joins_a_busy_node_and_leaves_without_a_trace(lab, joining, &before)?;
    it_follows_the_installer(lab)?;
    it_names_a_directory_that_is_read_only(lab)?;
    it_stops_fighting_an_installer_that_undoes_its_entry(lab)
}

impl Scene<'_> {
    /// A pod can slip through between the installer's write and the daemon's, but not after.
    pub(super) fn gates_the_next_pod(&self) -> Result<()> {
        wait_until("the entry", || {
            Ok(cni_configuration(self.lab)?.contains("gate.sock"))
        })?;
        self.daemon.wait_gate("holding")?;
        let pod = format!("pod-{}", self.names().len());
        self.run(PodSpec::new(&pod))?;
        self.expect_gate_outcome(&pod, "in-force")
    }
}

fn it_joins_a_busy_node_and_leaves_without_a_trace(
    lab: &Lab,
    joining: Joining,
    before: &str,
) -> Result<()> {
    let list = lab.read_file(CONFLIST)?;
    let stopping = lab.namespace("stopping")?;
    let stubborn =
        PodSpec::new("stubborn").script("trap '' TERM; until [ -e /tmp/end ]; do sleep 0.2; done");
    let label = |spec: PodSpec, n| spec.label(&format!("label-{n}"), &"x".repeat(60));
    let stubborn = (0..8000).fold(stubborn, label);
    stopping.run(stubborn.spec(json!({"terminationGracePeriodSeconds": 600})))?;
    stopping.delete("stubborn")?;

    let mut scene = gated(lab, "busy", &[PATIENT_GATE])?;
    scene.gates_the_next_pod()?;
    assert_eq!(lab.read_file(CONFLIST)? == list, joining == Joining::DropIn);
    // The container can end before the command has reported back.
    let _ = stopping.exec("stubborn", &["touch", "/tmp/end"]);

    let stamps = || lab.run(&["find", "/etc/cni", BINARY, "-printf", "%p %i %C@\n"]);
    let written = stamps()?;
    scene.crash_daemon()?;
    lab.restart_service(Service::Containerd)?;
    scene.gates_the_next_pod()?;
    assert_eq!(stamps()?, written);

    lab.run(&["rm", "-r", BINARY, "/run/podip-observer-gate"])?;
    wait_until("the binary and the socket", || {
        lab.run(&["ls", BINARY, "/run/podip-observer-gate/gate.sock"])
            .map(|_| true)
    })?;
    scene.gates_the_next_pod()?;

    scene.daemon.kill()?;
    let _off = Daemon::start(lab, &[])?;
    wait_until(
        "the gate to leave",
        || Ok(cni_configuration(lab)? == before),
    )?;
    scene.run(PodSpec::new("after"))?;
    scene.empty()
}

fn it_follows_the_installer(lab: &Lab) -> Result<()> {
    let _conflist = lab.swap_conflist(&lab.default_conflist())?;
    lab.remove_file(CONFLIST)?;
    let scene = Scene::on(
        lab,
        "installer",
        DaemonSpec::new(&["--gate=on", PATIENT_GATE]),
    )?;
    scene.daemon.wait_problem("holds no CNI configuration")?;
    assert_eq!(scene.daemon.http("/readyz")?.0, 503);

    let mut list = lab.default_conflist();
    for version in ["", "0.2.0"] {
        list["cniVersion"] = version.into();
        lab.write_conflist(&list)?;
        scene
            .daemon
            .wait_problem(&format!("the cniVersion {version:?}"))?;
        assert!(!cni_configuration(lab)?.contains("podip-observer"));
    }
    for (version, name) in [("0.3.1", "lab"), ("0.4.0", "renamed"), ("1.0.0", "lab")] {
        list["cniVersion"] = version.into();
        list["name"] = name.into();
        lab.write_conflist(&list)?;
        wait_until("an entry for this network", || {
            let drop_ins = lab.run(&["ls", &format!("/etc/cni/net.d/{name}")]);
            Ok(drop_ins.is_ok() || lab.read_file(CONFLIST)?.contains("podip-observer"))
        })?;
        scene.gates_the_next_pod()?;
        scene.empty()?;
    }

    let (path, mut lone) = ("/etc/cni/net.d/00-lone.conf", list["plugins"][0].clone());
    lab::merge(&mut lone, &json!({"cniVersion": "1.0.0", "Name": "lab"}));
    lab.write_file(path, 0o644, lone.to_string())?;
    scene.daemon.wait_problem("a lone plugin")?;
    scene.run(PodSpec::new("beside-a-lone-file"))?;
    assert_eq!(lab.read_file(path)?, lone.to_string());
    scene.empty()?;
    lab.remove_file(path)?;
    // The daemon now writes its entry again, and would miss a change of owner in the middle of that.
    scene.daemon.wait_gate("holding")?;

    let unused = "/etc/cni/net.d/99-latin1.conf";
    lab.write_file(unused, 0o644, b"caf\xe9")?;
    lab.run(&["chown", "7:8", CONFLIST])?;
    scene.gates_the_next_pod()?;
    tools::run(&mut scene.daemon.command(&["cleanup", "--only-gate"]))?;
    scene.daemon.wait_problem("cleanup has turned it off")?;
    lab.remove_file(unused)?;
    assert!(!cni_configuration(lab)?.contains("podip-observer"));
    assert_eq!(lab.run(&["stat", "--printf=%u:%g", CONFLIST])?, "7:8");
    scene.empty()
}

fn it_names_a_directory_that_is_read_only(lab: &Lab) -> Result<()> {
    lab.run(&[
        "mount",
        "--bind",
        "-o",
        "ro",
        "/etc/cni/net.d",
        "/etc/cni/net.d",
    ])?;
    let cause = "cannot write to /etc/cni/net.d: Read-only file system";
    let daemon = Daemon::start(lab, &["--gate=on"])?;
    daemon.wait_problem(cause)?;
    let check = daemon.command(&["check", "--gate=on"]).output()?;
    assert!(String::from_utf8(check.stdout)?.contains(cause));
    lab.run(&["umount", "--lazy", "/etc/cni/net.d"])?;
    daemon.wait_gate("holding")
}

fn it_stops_fighting_an_installer_that_undoes_its_entry(lab: &Lab) -> Result<()> {
    let scene = gated(lab, "fight", &[])?;
    let mut undone = 0;
    wait_until("the daemon to give up", || {
        if cni_configuration(lab)?.contains("gate.sock") {
            undone += 1;
            lab.run(&["rm", "-rf", "/etc/cni/net.d/lab"])?;
            lab.write_conflist(&lab.default_conflist())?;
        }
        Ok(scene.daemon.json(&["status"])?["problems"]
            .to_string()
            .contains("cni.exclusive"))
    })?;
    assert!(undone < 10, "{undone}");
    scene.create(PodSpec::new("web"))?;
    scene.wait_first("web", "run", Pod::is_running)?;
    scene.expect_gate_outcome("web", "not-gated")
}
