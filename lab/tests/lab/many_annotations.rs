//! Pods with tens of thousands of annotations, under the chart's policies.

use anyhow::Result;
use lab::{Namespace, Options, POD_IPS, Pod, PodSpec, deploy, wait_for};
use serde_json::{Value, json};

use crate::daemonset_policies::{as_the_daemon, expect};
use crate::installs::{Install, tests};

tests! {
    they_cost_no_more_writes_on_a_current_cluster: they_cost_no_more_writes(Install::CurrentChart),
    full_matrix_they_cost_no_more_writes_on_a_managed_cluster: they_cost_no_more_writes(Install::ManagedChart),
}

fn they_cost_no_more_writes(install: Install) -> Result<()> {
    let lab = install.start_lab(Options::default())?;
    let release = deploy::install(&lab, &json!({"publish": ["auto", "annotation"]}))?;
    release.wait_protected()?;
    let pods = lab.namespace("crowded")?;
    let many: Value = (0..30_000).map(|n| (format!("a{n}"), "")).collect();
    let crowding = json!({"metadata": {"annotations": many}});

    pods.create(PodSpec::new("born").held().merge(crowding.clone()))?;
    pods.wait_early("born")?;
    assert_eq!(answers_to_ip_writes(&pods, "born")?, [200]);
    pods.release("born")?;

    // Its annotations were written while there was room, and must go with its sandbox.
    let old = pods.run(PodSpec::new("grown"))?;
    pods.wait_latest("grown", "be annotated", |pod| {
        pod.annotated_ips() == old.ips()
    })?;
    lab.api().patch(&pods.path("pods/grown"), &crowding)?;
    let (daemon, status) = (
        as_the_daemon(&lab, &release)?,
        pods.path("pods/grown/status?dryRun=All"),
    );
    for changes in [
        json!({"a1": "changed"}),
        json!({"a1": null}),
        json!({"added": "", POD_IPS: null}),
        json!({"a1": null, POD_IPS: null}),
    ] {
        let patch = json!({"metadata": {"annotations": changes}});
        expect(daemon.patch(&status, &patch), Some("no annotation"))?;
    }
    pods.kill_sandbox("grown")?;
    let has_moved =
        |pod: &Pod| pod.has_ip() && pod.ips() != old.ips() && pod.annotated_ips().is_empty();
    pods.wait_latest("grown", "lose its old IPs everywhere", has_moved)?;
    assert_eq!(
        release.metric("writes_total", &[("outcome", "error")])?,
        0.0
    );
    assert_eq!(
        release.metric("writes_total", &[("outcome", "denied")])?,
        0.0
    );
    Ok(())
}

fn answers_to_ip_writes(pods: &Namespace, name: &str) -> Result<Vec<u64>> {
    wait_for("the write to be in the audit log", || {
        let mut writes = pods.daemon_writes(name)?;
        writes.retain(|write| write.body.to_string().contains("/status/podIP\""));
        Ok((!writes.is_empty()).then(|| writes.iter().map(|write| write.code).collect()))
    })
}
