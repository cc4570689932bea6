//! Nothing that a pod does changes who owns an IP.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};
use lab::{DaemonSpec, Lab, PodSpec, Record, Service, wait_until};
use serde_json::json;

use crate::installs::tests;
use crate::scene::{Scene, with_net_admin};
use crate::seal;

tests! {
    forged_cni_calls_and_namespaces_of_a_pods_own_change_nothing: forge_cni_calls(Lab::shared()?, "auto"),
    a_pod_cannot_take_an_ip_while_the_daemon_is_not_looking: swap_unwatched(Lab::shared()?, "auto"),
}

/// A few forgeries, for a tier that only a guest has.
pub fn none_works_in_tier(lab: &Lab, tier: &str) -> Result<()> {
    forge_cni_calls(lab, tier)?;
    swap_unwatched(lab, tier)?;
    seal::holds_in_tier(lab, tier)
}

fn forge_cni_calls(lab: &Lab, tier: &str) -> Result<()> {
    let scene = Scene::on(lab, "forged", DaemonSpec::new(&["--probes", tier]))?;
    let web = scene.start(PodSpec::new("web"))?;
    let (sandbox, ip, namespace) = (web.sandbox(), &web.ips()[0], &scene.name);
    let script = format!(
        "export CNI_IFNAME=eth0 CNI_ARGS='K8S_POD_NAMESPACE={namespace};K8S_POD_NAME=ghost'
        CNI_COMMAND=DEL CNI_CONTAINERID={sandbox} /bin/true
        unshare -n sh -c 'CNI_COMMAND=ADD CNI_CONTAINERID=ghost CNI_NETNS=/proc/$$/ns/net /bin/true &&
            ip link add eth0 type veth && ip address add {ip}/22 dev eth0 && echo done'"
    );
    let privileged = json!({"securityContext": {"privileged": true}});
    scene.run(
        PodSpec::new("host")
            .host_network()
            .spec(json!({"hostPID": true}))
            .container(privileged.clone()),
    )?;
    scene.start(PodSpec::new("root").container(privileged))?;

    for pod in ["host", "root"] {
        assert_eq!(scene.exec(pod, &["sh", "-c", &script])?.trim(), "done");
    }
    scene.catch_up()?;

    assert_eq!(
        (
            scene.events("upsert", "ghost"),
            scene.events("remove", "web")
        ),
        (vec![], vec![])
    );
    assert!(
        scene
            .events("upsert", "web")
            .iter()
            .skip_while(|record| !record.is_confirmed())
            .all(|record| record.ips() == web.ips())
    );
    scene.wait_published("web", &web.ips()).map(drop)
}

fn swap_unwatched(lab: &Lab, tier: &str) -> Result<()> {
    let scene = Scene::on(lab, "stalled", DaemonSpec::new(&["--probes", tier]))?;
    let web = scene.start(PodSpec::new("web"))?;
    let swap = format!(
        "ip address flush dev eth0; ip address add {}/22 dev eth0; echo swapped; sleep 1000",
        web.ips()[0]
    );

    // Pods also start as usual while the daemon hangs.
    scene.daemon.signal(libc::SIGSTOP)?;
    let other = scene.run(with_net_admin(PodSpec::new("other").script(&swap)))?;
    wait_until("the swap", || Ok(scene.log("other")?.contains("swapped")))?;
    scene.daemon.signal(libc::SIGCONT)?;

    scene.wait_record("other", Record::is_confirmed)?;
    scene.only_ever_had("other", &other.ips())?;
    assert_eq!(scene.records_of("web")?[0].ips(), web.ips());
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn pods_that_keep_making_namespaces_cause_no_polling_of_the_runtime() -> Result<()> {
    // The veth's other end goes to the pod's netns, as it would under a nested container engine.
    const CHURN: &str = r#"until [ -e /tmp/released ]; do sleep 0.1; done
        while n=$((n + 1)); do unshare -n sh -ec "
            ip link add eth0 type veth; ip link set veth0 name nested$n; ip link set nested$n netns \$PPID
            ip address add 10.8.0.1/32 dev eth0" && echo >> /tmp/cycles; sleep 0.1; done"#;
    const STRAY_WRITES: u64 = 6;
    let scene = Scene::new("nested", &["--resync-interval", "1h"])?;
    let privileged = json!({"securityContext": {"privileged": true}});
    let spec = |name| {
        PodSpec::new(name)
            .script(CHURN)
            .container(privileged.clone())
    };
    scene.run(spec("host").host_network())?;
    scene.run(spec("own"))?;

    // With kubelet frozen, whatever the runtime writes is an answer to the daemon.
    let io = format!("/proc/{}/io", scene.lab.service_pid(Service::Containerd)?);
    let writes = || -> Result<u64> {
        let io = scene.lab.read_file(&io)?;
        let count = io.lines().find_map(|line| line.strip_prefix("syscw: "));
        Ok(count.context("no count of write calls")?.parse()?)
    };
    let writes_in_a_while = || {
        sleep(Duration::from_millis(500));
        let before = writes()?;
        sleep(Duration::from_secs(4));
        anyhow::Ok(writes()? - before)
    };
    scene.lab.signal_service(Service::Kubelet, libc::SIGSTOP)?;
    let counts = (|| {
        let quiet = writes_in_a_while()?;
        scene.release("host")?;
        scene.release("own")?;
        anyhow::Ok((quiet, writes_in_a_while()?))
    })();
    scene.lab.signal_service(Service::Kubelet, libc::SIGCONT)?;
    let (quiet, churning) = counts?;

    for pod in ["host", "own"] {
        let cycles = scene.exec(pod, &["cat", "/tmp/cycles"])?.lines().count();
        assert!(cycles > 0, "{pod} made no namespace");
    }
    eprintln!("the runtime wrote {quiet} times before the churn, and {churning} times during it");
    assert!(churning <= quiet + STRAY_WRITES);
    Ok(())
}
