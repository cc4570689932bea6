//! An install in a namespace of its own, the ways to remove it, and a tenant whose pods meet its gate.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use lab::{Lab, Namespace, Pod, PodSpec, deploy, merge, wait_for, wait_until};
use serde_json::{Value, json};
use tools::chart::{self, NAME, helm};
use tools::{image, progress, run};

use super::strict;

pub const NAMESPACE: &str = "gate";
pub const DAEMONSET: &str = "daemonset/podip-observer";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    Uninstall,
    TurnOff,
    RollBack,
    NarrowTheSelector,
    RollBackToANarrowSelector,
    DeleteTheDaemonSet,
    DeleteTheNamespace,
    DeleteWithKustomize,
}

pub struct Tenancy<'a> {
    pub lab: &'a Lab,
    pub tenant: Namespace<'a>,
    values: Value,
}

impl<'a> Tenancy<'a> {
    /// `gate` goes over the strict gate's values.
    pub fn new(lab: &'a Lab, engine: &str, gate: Value) -> Result<Self> {
        deploy::import_image(lab, image::NAME)?;
        let mut values = strict(engine);
        merge(
            &mut values,
            &json!({"gate": {"requirePersistence": false, "timeout": "4s"}}),
        );
        merge(&mut values["gate"], &gate);
        let tenant = lab.namespace("tenant")?;
        Ok(Self {
            lab,
            tenant,
            values,
        })
    }

    pub fn kubectl(&self, arguments: &[&str]) -> Result<String> {
        (self.lab).kubectl(&[&["--namespace", NAMESPACE], arguments].concat())
    }

    pub fn helm(&self, arguments: &[&str]) -> Result<String> {
        run((self.lab.command(helm()?).args(arguments)).args(["--namespace", NAMESPACE]))
    }

    /// Installs or upgrades, with `changes` over the strict values.
    pub fn apply(&self, changes: Value) -> Result<()> {
        let mut values = self.values.clone();
        merge(&mut values, &changes);
        let (chart, values) = (chart::path("chart"), format!("--set-json={values}"));
        let flags = [
            "--install",
            "--create-namespace",
            "--take-ownership",
            "--force-conflicts",
        ];
        self.helm(
            &[
                &["upgrade", NAME, &chart.to_string_lossy(), &values],
                &flags[..],
            ]
            .concat(),
        )?;
        self.lab.await_policies()
    }

    /// Installs so that it can be removed in this way, and waits until the gate holds.
    pub fn install_for(&self, way: Way) -> Result<()> {
        match way {
            Way::DeleteWithKustomize => self.apply_with_kustomize()?,
            Way::RollBack => self.apply(json!({"gate": {"enabled": false}}))?,
            Way::RollBackToANarrowSelector => self.apply(narrow())?,
            _ => {}
        }
        if way != Way::DeleteWithKustomize {
            self.apply(json!({}))?;
        }
        self.wait_rollout()
    }

    pub fn wait_rollout(&self) -> Result<()> {
        self.kubectl(&["rollout", "status", DAEMONSET, "--timeout=120s"])
            .map(drop)
    }

    fn apply_with_kustomize(&self) -> Result<()> {
        deploy::write_kustomize_base(self.lab, &self.values, NAMESPACE)?;
        self.kubectl(&["create", "namespace", NAMESPACE])?;
        self.kubectl(&["apply", &self.kustomize_flag()])?;
        self.lab.await_policies()
    }

    fn kustomize_flag(&self) -> String {
        format!("--kustomize={}", self.lab.path("base").display())
    }

    pub fn remove(&self, way: Way) -> Result<()> {
        match way {
            Way::Uninstall => self.helm(&["uninstall", NAME]),
            Way::TurnOff => return self.apply(json!({"gate": {"enabled": false}})),
            Way::NarrowTheSelector => return self.apply(narrow()),
            Way::RollBack | Way::RollBackToANarrowSelector => {
                self.helm(&["rollback", NAME, "1", "--force-conflicts"])
            }
            Way::DeleteTheDaemonSet => self.kubectl(&["delete", DAEMONSET]),
            Way::DeleteTheNamespace => {
                self.kubectl(&["delete", "namespace", NAMESPACE, "--wait=false"])
            }
            Way::DeleteWithKustomize => {
                self.kubectl(&["delete", &self.kustomize_flag(), "--wait=false"])
            }
        }
        .map(drop)
    }

    /// Deletes whatever a way has left in the cluster.
    pub fn clear(&self) -> Result<()> {
        self.tenant.empty()?;
        self.kubectl(&["delete", "namespace", NAMESPACE, "--ignore-not-found"])?;
        let kinds = self.kubectl(&[
            "api-resources",
            "--namespaced=false",
            "--verbs=delete",
            "--output=name",
        ])?;
        let kinds = Vec::from_iter(kinds.lines()).join(",");
        self.kubectl(&[
            "delete",
            &kinds,
            "--selector=app.kubernetes.io/part-of=podip-observer",
        ])?;
        self.lab.await_policies()
    }

    /// Replaces the daemon's pod by one whose daemon exits as it starts.
    pub fn break_daemon(&self) -> Result<()> {
        self.kubectl(&["set", "env", DAEMONSET, "PODIP_OBSERVER_NICE=nonsense"])?;
        wait_until("the next daemon to fail", || {
            Ok(self.kubectl(&["logs", DAEMONSET])?.contains("nonsense"))
        })
    }

    pub fn create_pod(&self) -> Result<String> {
        let name = format!("pod-{}", self.tenant.names().len());
        self.tenant.create(PodSpec::new(&name))?;
        wait_until("the pod to be recorded", || {
            Ok(self.tenant.names().contains(&name))
        })?;
        Ok(name)
    }

    /// Waits for a refusal that has these words, and returns what follows them.
    pub fn wait_refused(&self, pod: &str, words: &str) -> Result<String> {
        let events = self
            .tenant
            .path(&format!("events?fieldSelector=involvedObject.name={pod}"));
        let rest = wait_for(&format!("a refusal with {words:?}"), || {
            let events = self.lab.api().list(&events)?;
            let mut messages = events.iter().filter_map(|it| it["message"].as_str());
            Ok(messages.find_map(|it| Some(it.split_once(words)?.1.to_owned())))
        })?;
        ensure!(self.tenant.log(pod).is_err(), "{pod} has started");
        Ok(rest)
    }

    pub fn wait_started(&self, pod: &str, case: &str, since: Instant) -> Result<()> {
        let started = self.tenant.wait_first(pod, "run", Pod::is_running);
        started.context(case.to_owned())?;
        progress(format_args!(
            "{case}: a pod ran after {:.0?}",
            since.elapsed()
        ));
        Ok(())
    }
}

fn narrow() -> Value {
    json!({"nodeSelector": {"pool": "another"}})
}
