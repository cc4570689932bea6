//! Every branch of the mutating policies, driven with kubelet's credentials. No write may fail.

use std::cell::Cell;

use anyhow::Result;
use lab::{
    BUSYBOX_IMAGE, Lab, NODE_NAME, Namespace, POD_IPS, Pod, PodSpec, Policy, merge, wait_until,
};
use serde_json::{Value, json};

use crate::kubelet_writes::{
    SANDBOX_READY, ip_fields, patch_as_kubelet, sandbox_condition, with_kubelet_frozen,
    write_as_kubelet,
};

const EARLY: [&str; 2] = ["10.9.0.1", "fd00:9::1"];
const KUBELETS: [&str; 2] = ["10.9.0.2", "fd00:9::2"];
const NONE: &[&str] = &[];

/// A status in the making. By default a Running pod with one running container and no IP.
#[derive(Clone)]
struct Status(Value);

impl Status {
    /// `since` is the minute at which the sandbox's condition last changed.
    fn new(sandbox_ready: &str, since: u8) -> Self {
        let condition = json!({
            "type": SANDBOX_READY,
            "status": sandbox_ready,
            "lastTransitionTime": format!("2026-01-01T00:{since:02}:00Z"),
        });
        let conditions = json!([{"type": "Initialized", "status": "True"}, condition]);
        Self(json!({"phase": "Running", "conditions": conditions})).container("first", "running")
    }

    fn container(self, id: &str, state: &str) -> Self {
        self.with(json!({"containerStatuses": [{
            "name": "main",
            "image": BUSYBOX_IMAGE,
            "containerID": format!("containerd://{id}"),
            "state": {state: {}},
        }]}))
    }

    fn ips(self, ips: &[&str]) -> Self {
        self.with(ip_fields(ips))
    }

    fn with(mut self, fields: Value) -> Self {
        merge(&mut self.0, &fields);
        self
    }
}

/// Pods of the node whose status only the test writes.
struct Bench<'a> {
    lab: &'a Lab,
    pods: Namespace<'a>,
    count: Cell<u32>,
}

impl Bench<'_> {
    /// A pod with this status and receipt, as the daemon would leave it.
    fn pod(&self, spec: Value, status: &Status, receipt: &[&str]) -> Result<Pod> {
        let name = format!("pod-{}", self.count.replace(self.count.get() + 1));
        let on_node = PodSpec::new(&name).spec(json!({"nodeName": NODE_NAME}));
        let annotated = on_node.annotation(POD_IPS, &receipt.join(","));
        self.pods.create(annotated.spec(spec))?;
        let path = self.pods.path(&format!("pods/{name}/status"));
        let patch = json!({"status": status.0});
        self.lab.api().patch(&path, &patch).map(Pod)
    }

    fn published(&self, status: &Status, ips: &[&str]) -> Result<Pod> {
        self.pod(json!({}), &status.clone().ips(ips), ips)
    }

    fn write(&self, pod: &Pod, status: &Status) -> Result<Pod> {
        write_as_kubelet(self.lab, pod, &status.0)
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn every_branch_gives_the_right_ips_and_fails_no_write_of_kubelets() -> Result<()> {
    let lab = Lab::shared()?;
    let _keep = Policy::apply(lab, "keep-early-ip")?;
    let _follow = Policy::apply(lab, "follow-host-ip")?;
    let pods = lab.namespace("branches")?;
    with_kubelet_frozen(lab, || {
        // It drops first, so kubelet never starts these pods.
        let bench = Bench {
            lab,
            pods,
            count: Cell::default(),
        };
        host_network_pods_follow_their_node(&bench)?;
        for families in [1, 2] {
            a_status_from_before_the_sandbox_loses(
                &bench,
                &EARLY[..families],
                &KUBELETS[..families],
            )?;
        }
        what_kubelet_knows_wins(&bench)?;
        a_receipt_from_kubelet_is_stripped(&bench)
    })?
}

fn a_status_from_before_the_sandbox_loses(
    bench: &Bench,
    early: &[&str],
    released: &[&str],
) -> Result<()> {
    let (gone, announced) = (Status::new("False", 1), Status::new("True", 2));
    let pending = |status: &Status| status.clone().with(json!({"phase": "Pending"}));
    let killed = |status: &Status| status.clone().container("first", "terminated");
    let first_write = Status(json!({"phase": "Pending"}));
    for (case, before, written, ips) in [
        ("a first write", first_write, pending(&gone), NONE),
        ("a new pod", pending(&gone), pending(&announced), NONE),
        ("a reboot", gone.clone(), announced.clone(), NONE),
        ("no sandbox", gone.clone(), gone.clone(), released),
        ("a new sandbox", gone.clone(), announced.clone(), released),
        ("a kill", killed(&gone), killed(&announced), released),
        (
            "a skipped write",
            Status::new("True", 0),
            announced.clone(),
            released,
        ),
    ] {
        let pod = bench.published(&before, early)?;
        let written = written.ips(ips);
        // Kubelet repeats it every ten seconds.
        for _ in 0..2 {
            let after = bench.write(&pod, &written)?;
            assert_eq!(after.ips(), early, "{case}");
            assert_eq!(after["status"]["podIP"], early[0], "{case}");
            assert_eq!(
                sandbox_condition(&after)["status"],
                written.0["conditions"][1]["status"],
                "{case}"
            );
        }
    }
    Ok(())
}

fn what_kubelet_knows_wins(bench: &Bench) -> Result<()> {
    let (gone, ready) = (Status::new("False", 1), Status::new("True", 2));
    let restarted = ready.clone().container("second", "running");
    let waiting = |status: &Status| status.clone().container("first", "waiting");
    let unconditional = ready.clone().with(json!({"conditions": null}));
    let failed = gone.clone().with(json!({"phase": "Failed"}));
    for (case, before, written) in [
        ("a settled pod", &ready, &ready),
        ("a new container", &gone, &restarted),
        ("a container that stopped", &gone, &waiting(&ready)),
        ("a crash loop", &waiting(&gone), &waiting(&ready)),
        ("no condition", &unconditional, &unconditional),
        ("a finished pod", &gone, &failed),
    ] {
        let pod = bench.published(before, &EARLY)?;
        let after = bench.write(&pod, &written.clone().ips(&KUBELETS))?;
        assert_eq!(after.ips(), KUBELETS, "{case}");
    }

    // Once a container has started, nothing of the policy is left, whether the IP was right or not.
    for own in [EARLY, KUBELETS] {
        let pod = bench.published(&gone, &EARLY)?;
        let kept = bench.write(&pod, &ready.clone().ips(&["10.9.0.3"]))?;
        assert_eq!(kept.ips(), EARLY);
        let after = bench.write(&pod, &restarted.clone().ips(&own))?;
        assert_eq!(after.ips(), own);
        assert_eq!(sandbox_condition(&after)["reason"], Value::Null);
    }

    for (case, ips, receipt) in [
        ("another receipt", &EARLY[..], &KUBELETS[..]),
        ("an empty receipt", &EARLY, NONE),
        ("no IP to keep", NONE, &EARLY),
    ] {
        let pod = bench.pod(json!({}), &gone.clone().ips(ips), receipt)?;
        assert_eq!(bench.write(&pod, &gone)?.ips(), NONE, "{case}");
    }

    let slow_to_go = json!({"terminationGracePeriodSeconds": 300});
    let pod = bench.pod(slow_to_go, &gone.clone().ips(&EARLY), &EARLY)?;
    bench.pods.delete(pod.name())?;
    assert_eq!(bench.write(&pod, &gone)?.ips(), NONE, "a deleting pod");
    Ok(())
}

fn host_network_pods_follow_their_node(bench: &Bench) -> Result<()> {
    let status = Status::new("True", 0);
    let pod = bench.pod(json!({"hostNetwork": true}), &status, NONE)?;
    let write = |ips: &[&str], node: &[&str]| -> Result<_> {
        let node = ip_fields(node);
        let node = json!({"hostIP": node["podIP"], "hostIPs": node["podIPs"]});
        Ok(bench
            .write(&pod, &status.clone().ips(ips).with(node))?
            .ips())
    };
    wait_until("the policies to be enforced", || {
        Ok(write(&EARLY, &KUBELETS)? == KUBELETS)
    })?;
    assert_eq!(write(&EARLY, &KUBELETS[..1])?, KUBELETS[..1]);
    assert_eq!(write(&EARLY[..1], &KUBELETS)?, KUBELETS);
    assert_eq!(write(&EARLY, NONE)?, EARLY);
    assert_eq!(write(NONE, &KUBELETS)?, NONE);
    Ok(())
}

/// Kubelet's writes carry no annotations, but its credentials allow them.
fn a_receipt_from_kubelet_is_stripped(bench: &Bench) -> Result<()> {
    let gone = Status::new("False", 0);
    let published = bench.published(&gone, &EARLY)?;
    let _strip = Policy::apply(bench.lab, "strip-annotations")?;
    let mut bare = published.clone();
    wait_until("stripping to be enforced", || {
        bare = bench.pod(json!({}), &gone, &EARLY)?;
        Ok(bare.receipt().is_empty())
    })?;
    for (pod, own) in [(&published, &EARLY[..]), (&bare, NONE)] {
        for forged in [NONE, &KUBELETS[..1], &KUBELETS] {
            let patch = json!({
                "metadata": {"annotations": {POD_IPS: forged.join(",")}},
                "status": ip_fields(NONE),
            });
            let after = patch_as_kubelet(bench.lab, pod, &patch)?;
            assert_eq!(after.receipt(), own);
            assert_eq!(after.ips(), own);
        }
    }
    Ok(())
}
