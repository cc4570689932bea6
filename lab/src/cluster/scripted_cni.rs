//! The real bridge plugin behind a wrapper that lets a test act in the middle of one pod's set-up.

use anyhow::Result;
use serde_json::{Value, json};

use super::{ConflistGuard, Lab, wait_until};

const STEPS: &str = "/run/cni-steps";

/// Sets `$pod` in a plugin script.
pub const POD_FROM_CNI_ARGS: &str = "pod=${CNI_ARGS##*K8S_POD_NAME=}; pod=${pod%%;*}";

#[derive(Clone, Copy, Debug)]
pub enum Step {
    BeforeAddress,
    AfterAddress,
}

/// The node's CNI configuration until it drops. Take it before the pods' namespace.
pub struct ScriptedCni<'a> {
    lab: &'a Lab,
    _conflist: ConflistGuard<'a>,
}

impl Lab {
    /// `script` is for `sh`.
    pub fn install_plugin(&self, name: &str, script: &str) -> Result<()> {
        self.write_file(
            format!("/opt/cni/bin/{name}"),
            0o755,
            format!("#!/bin/sh\n{script}\n"),
        )
    }

    /// The default configuration, with pods' addresses from `cidrs` whatever the node's families.
    pub fn conflist_for(&self, cidrs: &[&str]) -> Value {
        let mut conflist = self.default_conflist();
        conflist["plugins"][0]["ipam"]["ranges"] =
            cidrs.iter().map(|cidr| json!([{"subnet": cidr}])).collect();
        conflist
    }

    pub fn scripted_cni(&self) -> Result<ScriptedCni<'_>> {
        self.scripted_cni_from(self.default_conflist())
    }

    pub fn scripted_cni_from(&self, mut conflist: Value) -> Result<ScriptedCni<'_>> {
        let script = format!(
            r#"[ "$CNI_COMMAND" = ADD ] || exec /opt/cni/bin/bridge
            {POD_FROM_CNI_ARGS}
            step() {{ step={STEPS}/$pod.$1; if [ -e $step ]; then . $step; fi; }}
            step BeforeAddress
            result=$(/opt/cni/bin/bridge) || {{ echo "$result"; exit 1; }}
            step AfterAddress
            echo "$result""#
        );
        self.install_plugin("scripted", &script)?;
        conflist["plugins"][0]["type"] = "scripted".into();
        Ok(ScriptedCni {
            lab: self,
            _conflist: self.swap_conflist(&conflist)?,
        })
    }
}

impl ScriptedCni<'_> {
    /// A script for [`Step::BeforeAddress`] that has IPAM forget its leases on `ips` and hand them out.
    pub fn handing_out(ips: &[String]) -> String {
        let (leases, request) = (ips.join(" "), json!({"cni": {"ips": ips}}));
        format!(
            r#"(cd /var/lib/cni/networks/lab && rm -f {leases})
            sed '1s/{{/{{"args":{request},/' > $step.json; exec < $step.json"#
        )
    }

    /// Runs `script` inside the plugin, in each set-up of the pod.
    pub fn on(&self, pod: &str, step: Step, script: &str) -> Result<()> {
        self.lab
            .write_file(format!("{STEPS}/{pod}.{step:?}"), 0o644, script)
    }

    /// Runs `first`, then holds the set-up until [`Self::resume`] or [`Self::fail`].
    pub fn pause(&self, pod: &str, step: Step, first: &str) -> Result<()> {
        let wait = "echo $CNI_NETNS > $step.netns; touch $step.reached
            while [ -e $step.reached ]; do sleep 0.05; done; . $step";
        self.on(pod, step, &format!("{first}\n{wait}"))
    }

    pub fn wait_paused(&self, pod: &str, step: Step) -> Result<()> {
        let reached = format!("{STEPS}/{pod}.{step:?}.reached");
        wait_until(&format!("the set-up of {pod}"), || {
            self.lab.read_file(&reached).map(|_| true)
        })
    }

    /// Runs `script` in the netns of a paused set-up, as a plugin would.
    pub fn in_netns(&self, pod: &str, step: Step, script: &str) -> Result<String> {
        self.wait_paused(pod, step)?;
        let netns = (self.lab).read_file(format!("{STEPS}/{pod}.{step:?}.netns"))?;
        let netns = format!("--net={}", netns.trim());
        self.lab.run(&["nsenter", &netns, "sh", "-ec", script])
    }

    pub fn resume(&self, pod: &str, step: Step) -> Result<()> {
        self.go_on(pod, step, "")
    }

    /// Fails this set-up and all later ones.
    pub fn fail(&self, pod: &str, step: Step) -> Result<()> {
        self.go_on(
            pod,
            step,
            r#"echo '{"code": 999, "msg": "failed on purpose"}'; exit 1"#,
        )
    }

    pub fn go_on(&self, pod: &str, step: Step, script: &str) -> Result<()> {
        self.wait_paused(pod, step)?;
        self.on(pod, step, script)?;
        self.lab
            .remove_file(format!("{STEPS}/{pod}.{step:?}.reached"))
    }
}

impl Drop for ScriptedCni<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.lab.run(&["rm", "-rf", STEPS]) {
            eprintln!("cannot remove the plugin's steps: {error:#}");
        }
    }
}
