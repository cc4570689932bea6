//! An upgrade from the last release, with all the values that it had, in the middle of a burst.

use anyhow::Result;
use lab::{Lab, Options, PodSpec, Setting, deploy};
use serde_json::{Value, json};
use tools::chart::items;

use super::{Installed, patient_gate};
use crate::erasures::ips_over_time;
use crate::gate::cni_configuration;

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn with_a_strict_gate() -> Result<()> {
    let mut gate = patient_gate();
    gate["strict"] = true.into();
    upgrades(Setting::Current, &gate, 12)
}

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_with_the_gate_on() -> Result<()> {
    upgrades(Setting::Managed, &patient_gate(), 30)
}

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_with_the_gate_off() -> Result<()> {
    upgrades(Setting::Managed, &json!({"enabled": false}), 30)
}

fn upgrades(setting: Setting, gate: &Value, burst: usize) -> Result<()> {
    let lab = &Lab::start(setting.of(Options::default()))?;
    let before = cni_configuration(lab)?;
    let values = json!({"gate": gate, "security": {"privileged": false}});
    let mut node = Installed {
        release: deploy::install_last_release(lab, &values)?,
        pods: lab.namespace("upgrade")?,
        lab,
    };
    node.release.wait_protected()?;
    let joined = cni_configuration(lab)?;

    let names = Vec::from_iter((0..burst).map(|n| format!("burst-{n}")));
    let create = |names: &[String]| {
        (names.iter()).try_for_each(|name| node.pods.create(PodSpec::new(name).held()).map(drop))
    };
    let (first, rest) = names.split_at(burst / 2);
    create(first)?;
    node.pods.wait_early(&first[0])?;
    tools::run(deploy::helm_on(lab, "upgrade", &json!({}))?.arg("--reuse-values"))?;
    create(rest)?;
    node.release.wait_rollout()?;
    node.release.wait_protected()?;

    for name in &names {
        let own = node.pods.wait_early(name)?.pod.ips();
        node.pods.release(name)?;
        node.pods.wait_latest(name, "run", lab::Pod::is_running)?;
        // Before its own, a pod may have shown the IPs of a sandbox that was refused.
        let shown = ips_over_time(&node.pods, name);
        let since_own = Vec::from_iter(shown.iter().skip_while(|it| **it != own));
        assert_eq!(since_own, [&own], "{name}");
    }
    if gate["enabled"] == true {
        node.holds_a_pod()?;
        let binary = lab.daemon_binary()?.display().to_string();
        lab.run(&["cmp", &binary, "/opt/cni/bin/podip-observer"])?;
        assert_eq!(
            node.release
                .metric("gate_releases_total", &[("cause", "refused")])?,
            0.0
        );
    } else {
        node.publishes_early()?;
    }

    assert_eq!(cni_configuration(lab)?, joined);
    let daemon = node.release.pod()?;
    for mounted in
        items(&daemon["spec"]["volumes"]).filter_map(|it| it["hostPath"]["path"].as_str())
    {
        assert!(mounted.starts_with("/run/podip-observer"), "{mounted}");
    }
    node.release.uninstall()?;
    assert_eq!(cni_configuration(lab)?, before);
    for name in &names {
        let pod = node.pods.get(name)?.0.to_string();
        assert!(!pod.contains("podip-observer/"), "{pod}");
    }
    Ok(())
}
