//! Multus comes, restarts and goes. Pods start at every step, and `status` says whether they are held.

use anyhow::{Result, ensure};
use lab::engines::Engine;
use lab::{CONFLIST, DaemonSpec, Lab, Multus, Options, PodSpec, wait_until};
use serde_json::{Value, json};

use super::Joining::{self, DropIn, EditedList};
use super::{STRICT_UNDER_KUBE_ROUTER, cni_configuration};
use crate::installs::tests;
use crate::scene::Scene;

tests! {
    full_matrix_with_a_drop_in: stories(DropIn),
    full_matrix_with_an_edited_list: stories(EditedList),
    full_matrix_what_the_last_release_set_aside: migrations(),
}

fn start_lab(joining: Joining) -> Result<Lab> {
    let lab = joining.start_lab(Options::default())?;
    // Multus takes its own version from this, and writes a lone file only below 1.0.0.
    let mut list = lab.default_conflist();
    list["cniVersion"] = "0.4.0".into();
    lab.write_conflist(&list)?;
    Ok(lab)
}

impl Scene<'_> {
    fn is_true_beside(&self, multus: Option<Multus>) -> Result<()> {
        let has_problem = |words| {
            let status = self.daemon.json(&["status"])?;
            anyhow::Ok(status["problems"].to_string().contains(words))
        };
        wait_until("the status to follow", || {
            Ok(
                has_problem("a lone plugin")? == (multus == Some(Multus::Thin))
                    && has_problem("default-network")? == (multus == Some(Multus::Thick)),
            )
        })?;
        if let Some(multus) = multus {
            wait_until("the runtime to have loaded Multus", || {
                let pod = self.run(PodSpec::new(&format!("pod-{}", self.names().len())))?;
                Ok(self
                    .get(pod.name())?
                    .annotation("k8s.v1.cni.cncf.io/network-status")
                    .is_some())
            })?;
            self.lab.read_file(multus.file())?;
        }
        match multus {
            Some(Multus::Thin) => self.daemon.wait_gate("disconnected")?,
            _ => self.gates_the_next_pod()?,
        }
        ensure!(!cni_configuration(self.lab)?.contains(".podip-observer"));
        self.empty()
    }
}

fn stories(joining: Joining) -> Result<()> {
    let lab = &start_lab(joining)?;
    let _engine = Engine::KubeRouter.start(lab)?;
    for multus in [Multus::Thick, Multus::Thin, Multus::ThinWithList] {
        if multus == Multus::ThinWithList {
            lab.write_conflist(&lab.default_conflist())?;
        }
        for comes_first in [true, false] {
            tools::progress(format_args!(
                "{joining:?}, {multus:?}, first: {comes_first}"
            ));
            comes_restarts_and_goes(lab, multus, comes_first)?;
        }
    }
    Ok(())
}

fn comes_restarts_and_goes(lab: &Lab, multus: Multus, comes_first: bool) -> Result<()> {
    let list = lab.read_file(CONFLIST)?;
    let early = comes_first.then(|| multus.start(lab)).transpose()?;
    let mut scene = Scene::on(lab, "multus", DaemonSpec::new(&STRICT_UNDER_KUBE_ROUTER))?;
    scene.is_true_beside(comes_first.then_some(multus))?;
    let mut process = early.map_or_else(|| multus.start(lab), Ok)?;
    scene.crash_daemon()?;
    scene.is_true_beside(Some(multus))?;
    process.stop()?;
    scene.is_true_beside(None)?;
    process = multus.start(lab)?;
    scene.is_true_beside(Some(multus))?;
    if multus == Multus::Thick {
        a_list_around_the_shim_leaves_no_way_around(&scene)?;
    }

    // The one that came first goes first.
    let leave = || tools::run(&mut scene.daemon.command(&["cleanup", "--only-gate"]));
    if comes_first {
        process.stop()?;
        scene.is_true_beside(None)?;
        leave()?;
    } else {
        leave()?;
        scene.run(PodSpec::new("without-the-gate"))?;
        scene.empty()?;
        process.stop()?;
    }
    scene.run(PodSpec::new("without-either"))?;
    ensure!(lab.read_file(CONFLIST)? == list && lab.read_file(multus.file()).is_err());
    scene.empty()
}

/// The cure that `status` prints.
fn a_list_around_the_shim_leaves_no_way_around(scene: &Scene) -> Result<()> {
    let (lab, path) = (scene.lab, "/etc/cni/net.d/00-multus-list.conflist");
    let mut other = lab.conflist_for(&["10.250.0.0/24"]);
    lab::merge(&mut other, &json!({"name": "other", "cniVersion": "0.4.0"}));
    other["plugins"][0]["bridge"] = "other0".into();
    let definition = json!({
        "apiVersion": "k8s.cni.cncf.io/v1",
        "kind": "NetworkAttachmentDefinition",
        "spec": {"config": other.to_string()},
    });
    let definitions =
        "/apis/k8s.cni.cncf.io/v1/namespaces/kube-system/network-attachment-definitions";
    lab.api()
        .apply(&format!("{definitions}/other"), &definition)?;
    let elsewhere = |name, outcome| {
        scene.run(PodSpec::new(name).annotation("v1.multus-cni.io/default-network", "other"))?;
        scene.expect_gate_outcome(name, outcome)?;
        scene.empty()
    };
    elsewhere("around", "not-gated")?;

    let shim: Value = serde_json::from_str(&lab.read_file(Multus::Thick.file())?)?;
    let list = json!({"cniVersion": shim["cniVersion"], "name": shim["name"], "plugins": [shim]});
    lab.write_file(path, 0o644, list.to_string())?;
    scene.is_true_beside(None)?;
    elsewhere("through", "in-force")?;
    lab.remove_file(path)?;
    scene.is_true_beside(Some(Multus::Thick))
}

fn migrations() -> Result<()> {
    let lab = &start_lab(DropIn)?;
    let last_release = DaemonSpec {
        binary: Some(tools::build::last_release_daemon()?),
        ..DaemonSpec::new(&["--gate=on"])
    };
    for (multus, is_uninstalled, gate) in [
        (Multus::Thick, false, "on"),
        (Multus::Thin, false, "off"),
        (Multus::Thin, true, "off"),
        (Multus::Thick, true, "on"),
    ] {
        let mut process = multus.start(lab)?;
        let original = lab.read_file(multus.file())?;
        let mut old = last_release.start(lab)?;
        old.wait_gate("holding")?;
        ensure!(
            lab.read_file(multus.file()).is_err(),
            "it was not set aside"
        );
        old.stop()?;
        if is_uninstalled {
            process.stop()?;
        }

        let scene = Scene::on(lab, "migration", DaemonSpec::new(&["--gate", gate]))?;
        wait_until("the wrapper to go", || {
            Ok(!cni_configuration(lab)?.contains(".podip-observer.conflist"))
        })?;
        ensure!(lab.read_file(multus.file()).ok() == (!is_uninstalled).then_some(original));
        match gate {
            "on" => scene.gates_the_next_pod()?,
            _ => drop(scene.run(PodSpec::new("after"))?),
        }
        scene.empty()?;
        if !is_uninstalled {
            process.stop()?;
        }
    }
    Ok(())
}
