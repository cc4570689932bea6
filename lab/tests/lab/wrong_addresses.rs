//! Plugins and wrappers whose work looks like a pod's IP, and is not.

use anyhow::Result;
use lab::{DaemonSpec, Families, Guest, Lab, Options, PodSpec, Record, Step};
use serde_json::json;

use crate::installs::tests;
use crate::scene::{Scene, with_net_admin};

type Story = fn(&Lab, &str) -> Result<()>;

const STORIES: [Story; 6] = [
    a_wrappers_mount_namespace,
    what_a_wrapper_tells_a_plugin,
    narrow_scopes,
    replaced_after_the_seal,
    flushed_after_the_seal,
    another_result,
];

tests! {
    a_container_is_not_taken_for_a_wrapper_whose_mount_namespace_has_ended: in_best_tier(a_wrappers_mount_namespace),
    only_the_runtimes_own_call_counts: in_best_tier(what_a_wrapper_tells_a_plugin),
    an_address_of_link_or_host_scope_is_no_pod_ip: in_best_tier(narrow_scopes),
    an_address_that_is_replaced_after_the_seal_is_not_served: in_best_tier(replaced_after_the_seal),
    addresses_that_are_flushed_after_the_seal_are_still_the_pods: in_best_tier(flushed_after_the_seal),
    a_result_that_differs_from_the_interface_misleads_only_once: in_best_tier(another_result),
}

fn in_best_tier(story: Story) -> Result<()> {
    story(Lab::shared()?, "auto")
}

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_wrong_addresses_in_the_bpf_tiers() -> Result<()> {
    let lab = Lab::start(Options::in_guest(Guest::default()))?;
    for tier in ["fentry", "kprobe"] {
        STORIES.iter().try_for_each(|story| story(&lab, tier))?;
    }
    Ok(())
}

fn scene<'a>(lab: &'a Lab, tier: &str) -> Result<Scene<'a>> {
    Scene::on(lab, "wrong", DaemonSpec::new(&["--probes", tier]))
}

/// A chain whose second plugin is this script, and passes the result on.
fn chain_with(lab: &Lab, families: Families, script: &str) -> Result<serde_json::Value> {
    lab.install_plugin("wrapper", script)?;
    let mut conflist = lab.conflist_for(&families.pod_cidrs());
    conflist["plugins"] = json!([conflist["plugins"][0], {"type": "wrapper"}]);
    Ok(conflist)
}

fn a_wrappers_mount_namespace(lab: &Lab, tier: &str) -> Result<()> {
    let wrapper = "exec unshare --mount /opt/cni/bin/tuning";
    let mut conflist = chain_with(lab, Families::V6, wrapper)?;
    let cni = lab.scripted_cni_from(conflist.clone())?;
    // DEL goes through the chain backwards, so only the first plugin's namespace is the last one.
    let first = r#"[ "$CNI_COMMAND" = DEL ] || exec /opt/cni/bin/scripted
        exec unshare --mount sh -c 'stat -Lc %i /proc/self/ns/mnt >/run/wrapper; exec /opt/cni/bin/bridge'"#;
    lab.install_plugin("first", first)?;
    conflist["plugins"][0]["type"] = "first".into();
    lab.write_conflist(&conflist)?;
    let scene = scene(lab, tier)?;
    let other = scene.start(PodSpec::new("other"))?;
    cni.pause("web", Step::AfterAddress, "")?;
    scene.create(PodSpec::new("web"))?;
    let web = scene.wait_record("web", |_| true)?;

    scene.delete("other")?;
    scene.wait_no_record("other")?;
    lab::wait_until("the other pod's netns to go", || {
        let netns = other["netnsPath"].as_str().unwrap_or_default();
        Ok(lab.run(&["ls", netns]).is_err())
    })?;
    // The kernel hands out the lowest free inode, so this nests namespaces until it has the wrapper's.
    let forge = r#"if [ $(stat -Lc %i /proc/self/ns/mnt) -lt $(cat /run/wrapper) ]
        then unshare --mount sh -c "$0" "$0" "$1"
        else nsenter --net="$1" ip address add 10.99.0.7 dev eth0; fi"#;
    let netns = web["netnsPath"].as_str().unwrap_or_default();
    lab.run(&["unshare", "--mount", "sh", "-c", forge, forge, netns])?;
    scene.catch_up()?;
    cni.resume("web", Step::AfterAddress)?;
    scene.wait_record("web", Record::is_confirmed)?;
    scene.only_ever_had("web", &web.ips())?;

    for name in ["forger-1", "forger-2", "forger-3"] {
        let forger = PodSpec::new(name).first_runs("ip address add 10.99.0.7 dev eth0");
        scene.create(with_net_admin(forger))?;
        let own = scene.own_view(name)?.ips.split_off(1);
        scene.wait_record(name, Record::is_confirmed)?;
        scene.only_ever_had(name, &own)?;
    }
    Ok(())
}

fn what_a_wrapper_tells_a_plugin(lab: &Lab, tier: &str) -> Result<()> {
    let wrapper = r#"/opt/cni/bin/tuning; CNI_COMMAND=DEL exec /bin/true"#;
    let _cni = lab.swap_conflist(&chain_with(lab, Families::V4, wrapper)?)?;
    let scene = scene(lab, tier)?;
    scene.start(PodSpec::new("web").held())?;
    assert_eq!(scene.events("remove", "web"), []);
    Ok(())
}

fn narrow_scopes(lab: &Lab, tier: &str) -> Result<()> {
    let cni = lab.scripted_cni_from(lab.conflist_for(&Families::V6.pod_cidrs()))?;
    let scene = scene(lab, tier)?;
    cni.pause("web", Step::AfterAddress, "")?;
    scene.create(PodSpec::new("web").held())?;
    let ips = scene.wait_record("web", |_| true)?.ips();

    let add = "ip address add 10.96.5.5/32 scope link dev eth0
        ip address add 10.96.5.6/32 scope host dev eth0";
    cni.in_netns("web", Step::AfterAddress, add)?;
    scene.catch_up()?;
    cni.resume("web", Step::AfterAddress)?;
    scene.wait_record("web", Record::is_confirmed)?;
    scene.only_ever_had("web", &ips)
}

fn replaced_after_the_seal(lab: &Lab, tier: &str) -> Result<()> {
    let replace = "unshare --mount true; ip -4 address flush dev eth0
        ip address add 10.246.0.5/24 dev eth0";
    let report_it = r#"result=$(echo "$result" | sed -E 's,10\.244\.[0-9.]+/22,10.246.0.5/24,')"#;
    misleads_once(lab, tier, Some(replace), report_it)
}

fn flushed_after_the_seal(lab: &Lab, tier: &str) -> Result<()> {
    let cni = lab.scripted_cni_from(lab.conflist_for(&Families::V4.pod_cidrs()))?;
    let scene = scene(lab, tier)?;
    cni.pause("web", Step::AfterAddress, "")?;
    scene.create(PodSpec::new("web").held())?;
    let ips = scene.wait_record("web", |_| true)?.ips();

    let flush = "unshare --mount true; ip address flush dev eth0";
    cni.in_netns("web", Step::AfterAddress, flush)?;
    scene.catch_up()?;
    cni.resume("web", Step::AfterAddress)?;
    scene.wait_record("web", Record::is_confirmed)?;
    assert_eq!(scene.events("remove", "web"), []);
    scene.only_ever_had("web", &ips)
}

fn another_result(lab: &Lab, tier: &str) -> Result<()> {
    let report_another =
        r#"result=$(echo "$result" | sed -E 's,10\.244\.([0-9.]+/22),10.247.\1,')"#;
    misleads_once(lab, tier, None, report_another)
}

/// The plugin runs `removal` in the netns, and then `last` itself, for one pod after another.
fn misleads_once(lab: &Lab, tier: &str, removal: Option<&str>, last: &str) -> Result<()> {
    let cni = lab.scripted_cni_from(lab.conflist_for(&Families::V4.pod_cidrs()))?;
    let scene = scene(lab, tier)?;
    for name in ["first", "second"] {
        cni.pause(name, Step::AfterAddress, "")?;
        scene.create(PodSpec::new(name).held())?;
        cni.wait_paused(name, Step::AfterAddress)?;
        if name == "first" {
            scene.wait_first(name, "be published", |pod| pod.has_ip())?;
        }
        if let Some(removal) = removal {
            cni.in_netns(name, Step::AfterAddress, removal)?;
            scene.wait_no_record(name)?;
            scene.wait_latest(name, "show no IP", |pod| !pod.has_ip())?;
        }
        cni.go_on(name, Step::AfterAddress, last)?;
        let reported = scene.wait_record(name, Record::is_confirmed)?.ips();
        scene.wait_published(name, &reported)?;
        if name == "second" {
            scene.only_ever_had(name, &reported)?;
            assert_eq!(scene.events("remove", name), []);
        }
    }
    scene
        .daemon
        .wait_problem("changed during its set-up")
        .map(drop)
}
