//! Nothing that a pod does changes who owns an IP.

use anyhow::Result;
use serde_json::json;
use xtask::lab::{PodSpec, Record, wait_until};

use crate::scene::{Scene, with_net_admin};

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn forged_cni_calls_and_namespaces_of_a_pods_own_change_nothing() -> Result<()> {
    let scene = Scene::new("forged", &[])?;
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

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_pod_cannot_take_an_ip_while_the_daemon_is_not_looking() -> Result<()> {
    let scene = Scene::new("stalled", &[])?;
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
