//! Plugins that change their minds. Each set-up is paused, so the runtime cannot have told the daemon.

use anyhow::{Context, Result};
use lab::{Families, Lab, PodSpec, Record, Step};

use crate::scene::Scene;

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_real_address_follows_a_temporary_one_at_once() -> Result<()> {
    let lab = Lab::shared()?;
    let cni = lab.scripted_cni_from(lab.conflist_for(&Families::V4.pod_cidrs()))?;
    let scene = Scene::new("temporary", &[])?;
    let in_netns = |script| cni.in_netns("web", Step::BeforeAddress, script);
    cni.pause("web", Step::BeforeAddress, "")?;
    cni.pause("web", Step::AfterAddress, "")?;
    scene.create(PodSpec::new("web").held())?;

    in_netns("ip link add eth0 up type veth; ip address add 10.246.0.5/24 dev eth0")?;
    let temporary = scene.wait_record("web", |_| true)?.ips();
    assert_eq!(temporary, ["10.246.0.5"]);
    in_netns("ip link delete eth0")?;
    cni.resume("web", Step::BeforeAddress)?;

    let real = scene
        .wait_record("web", |record| record.ips() != temporary)?
        .ips();
    assert!(!scene.wait_published("web", &real)?.is_confirmed());
    cni.resume("web", Step::AfterAddress)?;
    assert_eq!(scene.own_view("web")?.ips, real);
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn addresses_that_are_replaced_or_flushed_are_followed() -> Result<()> {
    let cni = Lab::shared()?.scripted_cni()?;
    let scene = Scene::new("replaced", &[])?;
    let in_netns = |script: &str| cni.in_netns("web", Step::AfterAddress, script);
    cni.pause("web", Step::AfterAddress, "")?;
    scene.create(PodSpec::new("web").held())?;
    let real = scene
        .wait_record("web", |record| record.ips().len() == 2)?
        .ips();
    let (v4, v6) = (&real[0], &real[1]);
    scene.wait_published("web", &real)?;

    // The successor is there before the first one goes, so it has no event of its own afterwards.
    in_netns(&format!(
        "ip address add 10.246.0.5/24 dev eth0; ip address delete {v4}/22 dev eth0"
    ))?;
    scene.wait_published("web", &["10.246.0.5".into(), v6.clone()])?;
    assert_eq!(scene.events("remove", "web"), []);

    in_netns("ip address flush dev eth0")?;
    scene.wait_no_record("web")?;
    scene.wait_latest("web", "lose its IPs", |pod| !pod.has_ip())?;

    in_netns(&format!(
        "ip address add {v6}/64 dev eth0 nodad; ip address add {v4}/22 dev eth0"
    ))?;
    assert!(!scene.wait_published("web", &real)?.is_confirmed());
    cni.resume("web", Step::AfterAddress)?;
    assert_eq!(scene.own_view("web")?.ips, real);
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn one_family_goes_and_the_other_stays() -> Result<()> {
    let lab = Lab::shared()?;
    for (stays, goes) in [
        (Families::V4, "fd00:10:246::5"),
        (Families::V6, "10.246.0.5"),
    ] {
        let cni = lab.scripted_cni_from(lab.conflist_for(&stays.pod_cidrs()))?;
        let scene = Scene::new("one-family", &[])?;
        let change = |verb| {
            let script = format!("ip address {verb} {goes}/32 dev eth0");
            cni.in_netns("web", Step::AfterAddress, &script)
        };
        cni.pause("web", Step::AfterAddress, "")?;
        scene.create(PodSpec::new("web").held())?;
        change("add")?;
        let mut ips = scene
            .wait_record("web", |record| record.ips().len() == 2)?
            .ips();
        scene.wait_published("web", &ips)?;

        change("delete")?;
        ips.retain(|ip| ip != goes);
        assert!(!scene.wait_published("web", &ips)?.is_confirmed());
        cni.resume("web", Step::AfterAddress)?;

        assert_eq!(scene.own_view("web")?.ips, ips);
        assert_eq!(scene.events("remove", "web"), []);
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_host_interface_follows_its_renaming_and_its_deletion() -> Result<()> {
    let cni = Lab::shared()?.scripted_cni()?;
    let scene = Scene::new("veth", &[])?;
    let wait_named =
        |name: &str| scene.wait_record("web", |record| record["hostInterface"] == name);
    let rename = |from: &str, to: &str| {
        let script = format!("ip link set {from} down; ip link set {from} name {to} up");
        scene.lab.run(&["sh", "-ec", &script])?;
        wait_named(to)
    };
    cni.pause("web", Step::AfterAddress, "")?;
    scene.create(PodSpec::new("web"))?;
    // The bridge plugin needs the name until it has finished.
    cni.wait_paused("web", Step::AfterAddress)?;
    let first = scene.wait_record("web", |record| record["hostInterface"] != "")?;

    rename(
        first["hostInterface"].as_str().context("no name")?,
        "by-plugin",
    )?;
    cni.resume("web", Step::AfterAddress)?;
    let ips = scene.own_view("web")?.ips;
    scene.wait_record("web", Record::is_confirmed)?;
    rename("by-plugin", "by-agent")?;
    scene.lab.run(&["ip", "link", "delete", "by-agent"])?;

    assert_eq!(wait_named("")?.ips(), ips);
    assert_eq!(scene.events("remove", "web"), []);
    Ok(())
}
