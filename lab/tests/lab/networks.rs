//! IP families, other CNI plugins, and the node's own addresses.

use anyhow::{Context, Result};
use lab::{
    DaemonSpec, Families, Lab, NODE_IPS, Options, Pod, PodSpec, Record, Rules, ScriptedCni, Step,
    wait_until,
};
use serde_json::json;

use crate::scene::Scene;

fn start_lab(families: Families) -> Result<Lab> {
    Lab::start(Options {
        families,
        ..Options::default()
    })
}

/// Checks that we were first, and that kubelet then agreed with us, order included.
fn publishes_as_kubelet_would(scene: &Scene, name: &str) -> Result<Vec<String>> {
    scene.create(PodSpec::new(name).held())?;
    let ours = scene.wait_first(name, "show an IP", Pod::has_ip)?.pod;
    scene.release(name)?;
    let kubelets = scene.wait_first(name, "run", Pod::is_running)?.pod.ips();

    assert_eq!(
        (ours.ips(), ours.receipt()),
        (kubelets.clone(), kubelets.clone())
    );
    let record = scene.wait_record(name, |record| {
        record.is_confirmed() && record.ips() == kubelets
    })?;
    assert_ne!(record["source"], "cri");
    Ok(kubelets)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn ipv6_assigned_first_still_comes_second_on_an_ipv4_node() -> Result<()> {
    let lab = Lab::shared()?;
    let _cni = lab.swap_conflist(&lab.conflist_for(&Families::V6V4.pod_cidrs()))?;
    let ips = publishes_as_kubelet_would(&Scene::new("v6-first", &[])?, "web")?;
    assert!(ips[0].contains('.') && ips[1].contains(':'));
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn ipv6_nodes_get_kubelets_order_and_see_only_their_own_pods() -> Result<()> {
    let neighbour = Scene::new("neighbour", &[])?;
    let lab = start_lab(Families::V6V4)?;
    let _cni = lab.swap_conflist(&lab.conflist_for(&Families::V4V6.pod_cidrs()))?;
    let scene = Scene::on(&lab, "v4-first", DaemonSpec::default())?;

    let ips = publishes_as_kubelet_would(&scene, "web")?;
    assert!(ips[0].contains(':') && ips[1].contains('.'));

    // The two nodes share a kernel, so each one's probes fire for the other's plugins.
    neighbour.start(PodSpec::new("web"))?;
    publishes_as_kubelet_would(&scene, "later")?;
    assert_eq!(neighbour.feed.events("upsert", &scene.name, "web"), []);
    assert_eq!(scene.feed.events("upsert", &neighbour.name, "web"), []);
    Ok(())
}

/// Checks that the write does not wait for the runtime, which knows of no sandbox this early.
fn publishes_one_ip_during_set_up(scene: &Scene, cni: &ScriptedCni, name: &str) -> Result<()> {
    cni.pause(name, Step::AfterAddress, "")?;
    scene.create(PodSpec::new(name))?;
    let ips = scene.wait_record(name, |_| true)?.ips();
    assert!(!scene.wait_published(name, &ips)?.is_confirmed());
    cni.resume(name, Step::AfterAddress)?;
    assert_eq!((ips.len(), &ips), (1, &scene.own_view(name)?.ips));
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_first_single_stack_pod_goes_early_also_after_a_restart_on_an_empty_node() -> Result<()> {
    let lab = Lab::shared()?;
    for family in [Families::V4, Families::V6] {
        let cni = lab.scripted_cni_from(lab.conflist_for(&family.pod_cidrs()))?;
        let mut scene = Scene::new("single-stack", &[])?;
        publishes_one_ip_during_set_up(&scene, &cni, "first")?;
        assert_eq!(publishes_as_kubelet_would(&scene, "second")?.len(), 1);

        scene.empty()?;
        scene.crash_daemon()?;
        publishes_one_ip_during_set_up(&scene, &cni, "first-again")?;
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn an_ipv6_only_node_works_from_its_first_pod() -> Result<()> {
    let lab = start_lab(Families::V6)?;
    let cni = lab.scripted_cni()?;
    let scene = Scene::on(&lab, "v6-only", DaemonSpec::default())?;
    publishes_one_ip_during_set_up(&scene, &cni, "first")?;
    let ips = publishes_as_kubelet_would(&scene, "web")?;
    assert!(ips.len() == 1 && ips[0].contains(':'));
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn ptp_and_macvlan_pods_are_seen_early() -> Result<()> {
    let lab = Lab::shared()?;
    lab.run(&["ip", "link", "add", "uplink0", "up", "type", "bridge"])?;
    let outcome = [
        json!({"type": "ptp"}),
        json!({"type": "macvlan", "master": "uplink0"}),
    ]
    .into_iter()
    .try_for_each(|plugin| {
        let mut conflist = lab.conflist_for(&["10.245.0.0/24", "fd00:10:245::/64"]);
        lab::merge(&mut conflist["plugins"][0], &plugin);
        let _cni = lab.swap_conflist(&conflist)?;
        let scene = Scene::new("plugins", &[])?;

        let ips = publishes_as_kubelet_would(&scene, "web")?;
        assert!(!scene.events("upsert", "web")[0].is_confirmed());
        let host_interface =
            scene.wait_record("web", Record::is_confirmed)?["hostInterface"].clone();
        assert_eq!(
            host_interface
                .as_str()
                .is_some_and(|name| name.starts_with("veth")),
            plugin["type"] == "ptp"
        );
        scene.only_ever_had("web", &ips)
    });
    lab.run(&["ip", "link", "delete", "uplink0"])?;
    outcome
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn an_address_from_a_daemon_counts_and_other_interfaces_do_not() -> Result<()> {
    let lab = Lab::shared()?;
    let cni = lab.scripted_cni()?;
    let scene = Scene::new("agent", &[])?;
    let decoys = "nsenter --net=$CNI_NETNS sh -c '
        ip link add net1 up type veth peer v4if0; ip address add 10.246.0.5/24 dev net1
        ip address add fd00:10:246::5/64 dev net1; ip address add 10.246.1.5/32 dev lo'";
    let hand_over = "export -p > /run/agent.env; cat > /run/agent.json";
    cni.pause(
        "web",
        Step::BeforeAddress,
        &format!("{decoys}\n{hand_over}"),
    )?;
    scene.create(PodSpec::new("web").held())?;
    cni.wait_paused("web", Step::BeforeAddress)?;

    // This process is no relative of the runtime, like the agents of Antrea and OVN-Kubernetes.
    let agent = ". /run/agent.env; /opt/cni/bin/bridge < /run/agent.json > /run/agent.result";
    tools::run(lab.command("sh").args(["-c", agent]))?;
    let ips = scene
        .wait_record("web", |record| record.ips().len() == 2)?
        .ips();
    assert!(!scene.wait_published("web", &ips)?.is_confirmed());

    cni.go_on("web", Step::BeforeAddress, "cat /run/agent.result; exit")?;
    assert_eq!(scene.own_view("web")?.ips, ips);
    scene.only_ever_had("web", &ips)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_tentative_address_counts_until_it_fails_dad() -> Result<()> {
    const TAKEN: &str = "fd00:10:247::7";
    let lab = Lab::shared()?;
    let cni = lab.scripted_cni_from(lab.conflist_for(&Families::V4.pod_cidrs()))?;
    let scene = Scene::new("dad", &[])?;
    // Many slow probes keep the address tentative until somebody else answers for it.
    let slow_dad =
        "sysctl -qw net.ipv6.conf.eth0.accept_dad=1 net.ipv6.conf.eth0.dad_transmits=200";
    let assign =
        format!("nsenter --net=$CNI_NETNS sh -c '{slow_dad}; ip address add {TAKEN}/64 dev eth0'");
    cni.pause("web", Step::AfterAddress, &assign)?;
    scene.create(PodSpec::new("web").held())?;
    let both = scene
        .wait_record("web", |record| record.ips().len() == 2)?
        .ips();
    scene.wait_published("web", &both)?;

    lab.run(&[
        "ip",
        "address",
        "add",
        &format!("{TAKEN}/128"),
        "dev",
        "cni0",
        "nodad",
    ])?;
    let withdrawn = scene.wait_published("web", &both[..1]);
    lab.run(&[
        "ip",
        "address",
        "delete",
        &format!("{TAKEN}/128"),
        "dev",
        "cni0",
    ])?;
    cni.resume("web", Step::AfterAddress)?;
    assert!(!withdrawn?.is_confirmed());
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_host_network_pod_follows_the_node_only_when_asked_to() -> Result<()> {
    let lab = start_lab(Families::V4V6)?;
    lab.set_node_ips(&["10.240.0.1"])?;
    let mut scene = Scene::on(&lab, "host-network", DaemonSpec::default())?;
    let _rules = Rules::in_webhook(&lab)?;
    let service = json!({"metadata": {"name": "agent"}, "spec": {"selector": {"app": "agent"}, "ports": [{"port": 80}], "ipFamilyPolicy": "PreferDualStack"}});
    lab.api().create(&scene.path("services"), &service)?;
    scene.run(PodSpec::new("agent").host_network().label("app", "agent"))?;
    scene.catch_up()?;
    assert_eq!(
        (
            scene.daemon_writes("agent")?.len(),
            scene.events("upsert", "agent")
        ),
        (0, vec![])
    );

    scene.daemon.stop()?;
    scene.daemon = DaemonSpec::new(&["--host-network", "follow"]).start(&lab)?;
    let prompt_after_change_to = |ips: &[&str]| -> Result<Option<String>> {
        lab.set_node_ips(ips)?;
        let followed = scene.wait_latest("agent", "follow the node", |pod| pod.ips() == ips)?;
        wait_until("the EndpointSlices to follow", || {
            let slices = lab.api().list(&format!(
                "/apis/discovery.k8s.io/v1/namespaces/{}/endpointslices",
                scene.name
            ))?;
            let mut listed: Vec<_> = slices
                .iter()
                .filter_map(|slice| slice["endpoints"][0]["addresses"][0].as_str())
                .collect();
            listed.sort_unstable();
            Ok(listed == ips)
        })?;
        Ok(followed.pod.annotation(NODE_IPS).map(str::to_owned))
    };
    // On a busy node, the restarted kubelet may write the status before it needs a prompt.
    let mut unused = (2..6).map(|host| format!("10.240.0.{host}"));
    let ipv4 = loop {
        let ip = unused.next().context("kubelet was never prompted")?;
        if let Some(prompt) = prompt_after_change_to(&[&ip])? {
            assert_eq!(prompt, ip);
            break ip;
        }
    };
    let both = [&ipv4, "fd00:10:240::2"];
    prompt_after_change_to(&both)?;
    scene.wait_latest("agent", "name both IPs in its annotation", |pod| {
        pod.annotation(NODE_IPS) == Some(&both.join(","))
    })?;
    assert_eq!(scene.writes("agent")?, 2, "one write per prompt");
    assert_eq!(
        scene
            .daemon
            .records(&scene.name)?
            .iter()
            .filter(|record| record["name"] == "agent")
            .count(),
        0
    );
    Ok(())
}
