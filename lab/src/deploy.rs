//! The DaemonSet on a lab, installed and removed with the commands in the docs.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;
use tools::chart::{NAME, NAMESPACE, helm, items, path, template};
use tools::{build, image, run};

use crate::cluster::{
    DAEMON_ROLE, Lab, NODE_IPV4, Pod, Process, metric, patience, wait_for, wait_until,
};

/// No node has it.
pub const ABSENT_IMAGE: &str = "localhost/absent:1";
const DAEMONSET: &str = "daemonset/podip-observer";
const SOCKET: &str = "/run/podip-observer/observer.sock";
const SELECTOR: &str = "app.kubernetes.io/name=podip-observer";
pub const WEBHOOK: &str = "deployment/podip-observer-webhook";
const WEBHOOK_SELECTOR: &str = "app.kubernetes.io/name=podip-observer-webhook";
/// The daemon's and the webhook's.
pub const ALL_PODS: &str = "app.kubernetes.io/name in (podip-observer,podip-observer-webhook)";

/// An installation, which is uninstalled on drop.
pub struct Release<'a> {
    lab: &'a Lab,
    /// `None` once uninstalled.
    installer: Option<Installer>,
}

enum Installer {
    Helm,
    /// With this manifest.
    Kubectl(PathBuf),
}

/// Builds the image, imports it, runs `helm install` with `values`, and waits until it is ready.
pub fn install<'a>(lab: &'a Lab, values: &Value) -> Result<Release<'a>> {
    let release = install_unready(lab, values)?;
    release.wait_rollout()?;
    Ok(release)
}

/// Like [`install`], without the wait.
pub fn install_unready<'a>(lab: &'a Lab, values: &Value) -> Result<Release<'a>> {
    let release = Release::prepare(lab, Installer::Helm)?;
    run(&mut helm_on(lab, "install", values)?)?;
    lab.await_policies()?;
    Ok(release)
}

/// The last release's own chart and binary, with `values` over the defaults that it had.
pub fn install_last_release<'a>(lab: &'a Lab, values: &Value) -> Result<Release<'a>> {
    import_last_release(lab)?;
    let release = Release::prepare(lab, Installer::Helm)?;
    let chart = build::last_release_source()?.join("deploy/chart");
    let install = [
        "install",
        NAME,
        "--namespace",
        NAMESPACE,
        "--set-json",
        &values.to_string(),
    ];
    run(lab.command(helm()?).args(install).arg(chart))?;
    lab.await_policies()?;
    release.wait_rollout()?;
    Ok(release)
}

/// Like [`install`], with `kubectl apply -f deploy/podip-observer.yaml`.
pub fn apply(lab: &Lab) -> Result<Release<'_>> {
    apply_file(lab, &path("podip-observer.yaml"))
}

/// Like [`apply`], with the output of `helm template` for `values`.
pub fn apply_rendered<'a>(lab: &'a Lab, values: &Value) -> Result<Release<'a>> {
    let manifest = lab.path("rendered.yaml");
    tools::write(&manifest, run(&mut template(values)?)?)?;
    apply_file(lab, &manifest)
}

fn apply_file<'a>(lab: &'a Lab, manifest: &Path) -> Result<Release<'a>> {
    let release = Release::prepare(lab, Installer::Kubectl(manifest.to_owned()))?;
    run(kubectl_on_manifest(lab, "apply", manifest).arg("--warnings-as-errors"))?;
    lab.await_policies()?;
    release.wait_rollout()?;
    Ok(release)
}

/// A copy of `deploy/` in the lab's folder `base`, with the manifest for `values`, moved to `namespace`.
pub fn write_kustomize_base(lab: &Lab, values: &Value, namespace: &str) -> Result<()> {
    let base = lab.path("base");
    tools::write(
        &base.join("podip-observer.yaml"),
        run(&mut template(values)?)?,
    )?;
    for file in [
        "kustomization.yaml",
        "kustomize/quota.yaml",
        "kustomize/references.yaml",
    ] {
        let text = fs::read_to_string(path(file))?;
        tools::write(&base.join(file), text.replace(NAMESPACE, namespace))?;
    }
    Ok(())
}

/// Gives the lab's runtime the daemon's image under `name`.
pub fn import_image(lab: &Lab, name: &str) -> Result<()> {
    import(lab, lab.daemon_binary()?, name)
}

/// Gives it the last release's image, under the name that that release's chart asks for.
pub fn import_last_release(lab: &Lab) -> Result<()> {
    import(
        lab,
        build::last_release_daemon()?,
        build::LAST_RELEASE_IMAGE,
    )
}

fn import(lab: &Lab, daemon: PathBuf, name: &str) -> Result<()> {
    let archive = lab.path("podip-observer.tar");
    image::pack(&[daemon], name, &archive)?;
    lab.import_image(&archive)
}

/// `helm install` or `helm upgrade` of the chart.
pub fn helm_on(lab: &Lab, verb: &str, values: &Value) -> Result<Command> {
    let mut command = lab.command(helm()?);
    command
        .args([verb, NAME, "--namespace", NAMESPACE])
        .arg(path("chart"))
        .args(["--set-json", &values.to_string()]);
    Ok(command)
}

fn kubectl_on_manifest(lab: &Lab, verb: &str, manifest: &Path) -> Command {
    let mut command = lab.command("kubectl");
    command.args([verb, "-f"]).arg(manifest);
    command
}

impl<'a> Release<'a> {
    fn prepare(lab: &'a Lab, installer: Installer) -> Result<Self> {
        import_image(lab, image::NAME)?;
        // A daemon that the lab ran as a process leaves an account of this name, with wider rights.
        let api = lab.api();
        api.delete(&format!(
            "/api/v1/namespaces/{NAMESPACE}/serviceaccounts/{NAME}"
        ))?;
        api.delete(&DAEMON_ROLE.replace("clusterroles", "clusterrolebindings"))?;
        Ok(Self {
            lab,
            installer: Some(installer),
        })
    }

    /// Runs `helm upgrade` with `values` over the current ones. It does not wait for the rollout.
    pub fn upgrade(&self, values: &Value) -> Result<()> {
        run(helm_on(self.lab, "upgrade", values)?.arg("--reset-then-reuse-values"))?;
        self.lab.await_policies()
    }

    pub fn wait_rollout(&self) -> Result<()> {
        let timeout = format!("--timeout={}s", patience().as_secs());
        let status = self.kubectl(&["rollout", "status", DAEMONSET, &timeout]);
        status.map(drop).map_err(|error| {
            let pod = self.kubectl(&["describe", "pods", "--selector", SELECTOR]);
            let log = self.log().unwrap_or_default();
            anyhow!("{error:#}\n{}\n{log}", pod.unwrap_or_default())
        })
    }

    /// Waits until a strict gate holds. Where its entry would not outlive a reboot, as where the
    /// runtime loads no drop-ins, puts the one that the daemon prints into the CNI's own list.
    pub fn make_gate_last(&self) -> Result<()> {
        wait_until("the strict gate to hold", || {
            Ok(self.metric("gate", &[("state", "holding")])? == 1.0)
        })?;
        if self.metric("problem", &[("part", "persistence")])? == 0.0 {
            return Ok(());
        }
        let status = wait_for("the daemon's status", || self.exec(&["status"]).map(Some))?;
        ensure!(!self.pod()?.is_ready(), "ready, although {status}");
        self.lab.add_printed_entry(&status)
    }

    /// Replaces the daemon's pod by one that runs this image, or that waits for it.
    pub fn set_image(&self, image: &str) -> Result<()> {
        let change = format!("{NAME}={image}");
        self.kubectl(&["set", "image", DAEMONSET, &change])?;
        wait_until("the next daemon's pod", || {
            Ok(self.pod()?["spec"]["containers"][0]["image"] == image)
        })
    }

    /// Sends `STOP`, `CONT` or the like to each replica of the webhook.
    pub fn signal_webhook(&self, signal: &str) -> Result<()> {
        self.webhook_pods()?.iter().try_for_each(|pod| {
            let kill = format!("kill -{signal} {}", self.pid_of(pod)?);
            self.lab.run(&["sh", "-c", &kill]).map(drop)
        })
    }

    pub fn scale_webhook(&self, replicas: usize) -> Result<()> {
        self.kubectl(&["scale", WEBHOOK, &format!("--replicas={replicas}")])?;
        wait_until("the webhook's pods to come or go", || {
            Ok(self.webhook_pods()?.len() == replicas)
        })
    }

    /// Waits until the keep rule works, with every replica if it is a webhook.
    pub fn wait_protected(&self) -> Result<()> {
        if !self
            .kubectl(&["get", WEBHOOK, "--ignore-not-found"])?
            .is_empty()
        {
            let timeout = format!("--timeout={}s", patience().as_secs());
            self.kubectl(&["rollout", "status", WEBHOOK, &timeout])?;
        }
        self.wait_erasures("prevented")
    }

    /// Waits until the daemon says that erasures are `prevented` or `restored`.
    pub fn wait_erasures(&self, state: &str) -> Result<()> {
        wait_until(&format!("erasures to be {state}"), || {
            Ok(self.metric("erasure_protection", &[("state", state)])? == 1.0)
        })
    }

    pub fn webhook_pods(&self) -> Result<Vec<Pod>> {
        Ok(self.pods(WEBHOOK_SELECTOR)?.into_iter().map(Pod).collect())
    }

    /// The daemon's pod.
    pub fn pod(&self) -> Result<Pod> {
        self.pods(SELECTOR)?
            .pop()
            .map(Pod)
            .context("the DaemonSet has no pod")
    }

    /// The daemon's PID as the node sees it.
    pub fn pid(&self) -> Result<i32> {
        self.pid_of(&self.pod()?)
    }

    pub fn pid_of(&self, pod: &Pod) -> Result<i32> {
        let id = items(&pod["status"]["containerStatuses"])
            .find_map(|status| {
                status["containerID"]
                    .as_str()?
                    .strip_prefix("containerd://")
            })
            .context("the container has not started")?;
        let tasks = self
            .lab
            .run(&["ctr", "--namespace=k8s.io", "tasks", "list"])?;
        let pid = tasks
            .lines()
            .find_map(|task| task.strip_prefix(id)?.split_whitespace().next());
        Ok(pid.context("the container has no task")?.parse()?)
    }

    pub fn log(&self) -> Result<String> {
        self.kubectl(&["logs", DAEMONSET])
    }

    /// Runs `podip-observer ARGS` in the daemon's container.
    pub fn exec(&self, args: &[&str]) -> Result<String> {
        self.kubectl(&[&["exec", DAEMONSET, "--", NAME], args].concat())
    }

    /// A subscriber on the node; see [`Lab::watch`].
    pub fn watch(&self) -> Result<Process<'a>> {
        self.lab.watch(&build::daemon()?, SOCKET)
    }

    /// See [`metric`].
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> Result<f64> {
        let (_, page) = self
            .lab
            .netns()
            .http_get(&format!("{NODE_IPV4}:9784"), "/metrics")?;
        metric(&page, name, labels)
    }

    /// The steps in docs/operations.md.
    pub fn uninstall(&mut self) -> Result<()> {
        match self.installer.take() {
            None => return Ok(()),
            Some(Installer::Kubectl(manifest)) => {
                run(kubectl_on_manifest(self.lab, "delete", &manifest).arg("--cascade=foreground"))?
            }
            Some(Installer::Helm) => {
                let uninstall = ["uninstall", NAME, "--namespace", NAMESPACE];
                run(self.lab.command(helm()?).args(uninstall))?;
                let wait = ["wait", "--for=delete", "--timeout=5m"];
                self.kubectl(&[&wait[..], &["pods", "--selector", ALL_PODS]].concat())?
            }
        };
        run(self
            .lab
            .command(build::daemon()?)
            .args(["cleanup", "--all-nodes"]))?;
        self.lab.await_policies()
    }

    /// For a test that has removed it by itself.
    pub fn was_uninstalled(mut self) {
        self.installer = None;
    }

    fn pods(&self, selector: &str) -> Result<Vec<Value>> {
        let pods = format!("/api/v1/namespaces/{NAMESPACE}/pods?labelSelector={selector}");
        self.lab.api().list(&pods)
    }

    /// In the release's namespace.
    pub fn kubectl(&self, args: &[&str]) -> Result<String> {
        self.lab
            .kubectl(&[&["--namespace", NAMESPACE], args].concat())
    }
}

impl Drop for Release<'_> {
    fn drop(&mut self) {
        let gone = self
            .uninstall()
            .and_then(|()| wait_until("the daemon to go", || Ok(self.pods(SELECTOR)?.is_empty())));
        if let Err(error) = gone {
            eprintln!("cannot uninstall podip-observer: {error:#}");
        }
    }
}
