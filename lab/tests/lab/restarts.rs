//! What the daemon settles on depends on the node alone: not on when it started, nor on who
//! answered it first.

use anyhow::Result;
use lab::{
    DaemonSpec, Feed, Lab, Pod, PodSpec, Record, ScriptedCni, Service, Step, wait_for, wait_until,
};

use crate::scene::Scene;

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn pods_that_swapped_ips_unseen_get_their_own_whoever_answers_first() -> Result<()> {
    const PODS: [&str; 2] = ["with-receipt", "without"];
    let cni = Lab::shared()?.scripted_cni()?;
    let mut scene = Scene::new("swapped", &[])?;
    let first = scene.start(PodSpec::new(PODS[0]).held())?.ips();
    scene.daemon.kill()?;
    scene.create(PodSpec::new(PODS[1]).held())?;
    let mut ips = [first, scene.own_view(PODS[1])?.ips];

    for late in [Service::Apiserver, Service::Containerd] {
        for (pod, ips) in PODS.iter().zip(&ips) {
            scene.release(pod)?;
            let container = scene.container_id(pod, "main")?;
            scene.wait_latest(pod, "be reported by kubelet", |pod| {
                let reported = pod["status"]["containerStatuses"][0]["containerID"].to_string();
                reported.contains(&container) && pod.ips() == *ips
            })?;
        }
        ips.reverse();
        for pod in PODS {
            cni.pause(pod, Step::BeforeAddress, "")?;
            scene.kill_sandbox(pod)?;
        }
        for pod in PODS {
            cni.wait_paused(pod, Step::BeforeAddress)?;
        }
        for (pod, ips) in PODS.iter().zip(&ips) {
            cni.go_on(pod, Step::BeforeAddress, &ScriptedCni::handing_out(ips))?;
            wait_until("the swap", || Ok(scene.own_view(pod)?.ips == *ips))?;
        }

        restart_daemon_ahead_of(&mut scene, late)?;

        // Their hooks are held, so kubelet still believes in the old IPs, and writes them back.
        for (pod, ips) in PODS.iter().zip(&ips) {
            let sandbox = scene.wait_published(pod, ips)?.sandbox().to_owned();
            scene.wait_first(pod, "get its old IPs back from kubelet", |pod| {
                pod.receipt_sandbox() == Some(&sandbox) && pod.ips() != *ips
            })?;
            scene.wait_published(pod, ips)?;
        }
        scene.daemon.kill()?;
    }
    Ok(())
}

/// Freezes `late` until the new daemon has heard from the other source.
fn restart_daemon_ahead_of(scene: &mut Scene, late: Service) -> Result<()> {
    let lab = scene.lab;
    // The lab itself needs the apiserver to start a daemon.
    let freeze = format!(r#"kill -STOP {}; exec "$@""#, lab.service_pid(late)?);
    let spec = DaemonSpec {
        wrapper: ["sh", "-c", &freeze, "sh"].map(String::from).into(),
        ..DaemonSpec::default()
    };
    scene.daemon = spec.spawn(lab)?;
    let heard = wait_until("the first answer", || match late {
        Service::Apiserver => scene.daemon.records(&scene.name).map(|_| true),
        _ => Ok(scene.daemon.metric("apiserver_connected", &[])? == 1.0),
    });
    lab.signal_service(late, libc::SIGCONT)?;
    heard?;
    scene.daemon.wait_ready()?;
    scene.feed = Feed(scene.daemon.watch()?);
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_restart_at_any_step_of_a_pods_start_takes_nothing_back() -> Result<()> {
    let cni = Lab::shared()?.scripted_cni()?;
    let mut scene = Scene::new("any-step", &[])?;
    let _rules = lab::Rules::in_webhook(scene.lab)?;
    let restart = |scene: &mut Scene| scene.crash_daemon().and_then(|()| scene.catch_up());
    let is_whole = |record: &Record| record.ips().len() == 2;

    // One pod is opened under the first daemon and gets its address under the second.
    cni.pause("opened", Step::BeforeAddress, "")?;
    for pod in ["opened", "written"] {
        cni.pause(pod, Step::AfterAddress, "")?;
        scene.create(PodSpec::new(pod).held())?;
    }
    cni.wait_paused("opened", Step::BeforeAddress)?;
    let written = scene.wait_record("written", is_whole)?.ips();
    scene.wait_published("written", &written)?;
    restart(&mut scene)?;
    scene.status_kept("written", |pod| pod.ips() == written)?;

    cni.resume("opened", Step::BeforeAddress)?;
    for pod in ["opened", "written"] {
        cni.resume(pod, Step::AfterAddress)?;
        scene.wait_published(pod, &scene.own_view(pod)?.ips)?;
    }
    restart(&mut scene)?;

    for pod in ["opened", "written"] {
        scene.release(pod)?;
        scene.wait_latest(pod, "run", Pod::is_running)?;
    }
    restart(&mut scene)?;

    for pod in ["opened", "written"] {
        let own = scene.own_view(pod)?.ips;
        scene.wait_published(pod, &own)?;
        scene.only_ever_had(pod, &own)?;
        scene.status_kept(pod, Pod::has_ip)?;
        assert_eq!(scene.ip_writes(pod)?, 1, "{pod}");
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn an_address_that_failed_dad_causes_no_fight_with_kubelet_also_after_a_restart() -> Result<()> {
    let cni = Lab::shared()?.scripted_cni()?;
    let mut scene = Scene::new("dad-restart", &[])?;
    cni.pause("web", Step::AfterAddress, "")?;
    scene.create(PodSpec::new("web"))?;
    let ips = scene
        .wait_record("web", |record| record.ips().len() == 2)?
        .ips();
    let v6 = &ips[1];

    // The node answers for the address while the pod tries it again, this time with DAD.
    let on_bridge = |verb| {
        let script = format!("ip address {verb} {v6}/128 dev cni0 nodad");
        scene.lab.run(&["sh", "-c", &script])
    };
    let in_netns = |script: &str| cni.in_netns("web", Step::AfterAddress, script);
    // The plugin would refuse a bridge that has this address.
    cni.wait_paused("web", Step::AfterAddress)?;
    on_bridge("add")?;
    let failed = in_netns(&format!(
        "sysctl -qw net.ipv6.conf.eth0.accept_dad=1 net.ipv6.conf.eth0.dad_transmits=200
        ip address delete {v6}/64 dev eth0; ip address add {v6}/64 dev eth0"
    ))
    .and_then(|_| {
        wait_for("DAD to fail", || {
            Ok(in_netns("ip address show dev eth0")?.find("dadfailed"))
        })
    });
    on_bridge("delete")?;
    failed?;
    cni.resume("web", Step::AfterAddress)?;

    // The runtime knows nothing of the failure, so kubelet reports both IPs.
    assert_eq!(
        scene.wait_first("web", "run", Pod::is_running)?.pod.ips(),
        ips
    );
    scene.catch_up()?;
    scene.wait_record("web", |record| {
        record.is_confirmed() && record.ips() == ips[..1]
    })?;
    let writes = scene.writes("web")?;
    scene.crash_daemon()?;
    scene.catch_up()?;

    scene.status_kept("web", Pod::is_running)?;
    assert_eq!(scene.writes("web")?, writes);
    assert_eq!(scene.records_of("web")?[0].ips(), ips[..1]);
    Ok(())
}
