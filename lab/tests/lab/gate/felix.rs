//! `--gate-engine calico`, against a stand-in. Felix cannot be built here, so the test writes its
//! status files in each of the ways that Felix 3.32 was seen to.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use lab::engines::Iptables;
use lab::{Lab, Pod, PodSpec, ScriptedCni, Step, wait_until};
use serde_json::json;

use super::{PATIENT_GATE, gated, holding::starts_only_after};

const DIRECTORY: &str = "/run/calico/endpoint-status";
/// Longer than the daemon ever waits between two looks.
const SEVERAL_LOOKS: Duration = Duration::from_millis(600);

pub fn only_a_file_about_this_sandbox_counts(lab: &Lab) -> Result<()> {
    let cni = lab.scripted_cni()?;
    let scene = gated(lab, "felix", &[PATIENT_GATE, "--gate-engine=calico"])?;
    let ips = ["10.244.3.7", "fd00:10:244::307"].map(String::from);
    cni.on("web", Step::BeforeAddress, &ScriptedCni::handing_out(&ips))?;
    let file = |pod: &str| format!("{DIRECTORY}/k8s {}%2F{pod} eth0", scene.name);
    let status = |ipv4: &str| {
        let nets = [format!("{ipv4}/32"), format!("{}/128", ips[1])];
        json!({"ifaceName": "cali7715d358f22", "ipv4Nets": [nets[0]], "ipv6Nets": [nets[1]]})
            .to_string()
    };
    let write = |pod: &str, text: &str| lab.write_file(file(pod), 0o644, text);
    let stays_held = || {
        sleep(SEVERAL_LOOKS);
        scene.wait_held("web")
    };

    // Files outlive Felix, so this may be a namesake's.
    write("web", &status(&ips[0]))?;
    scene.create(PodSpec::new("web"))?;
    scene.wait_held("web")?;
    stays_held()?;
    for (pod, text) in [
        ("web", String::new()),
        ("web", status("10.244.3.8")),
        ("other", status(&ips[0])),
    ] {
        write(pod, &text)?;
        stays_held()?;
    }
    starts_only_after(&scene, "web", || write("web", &status(&ips[0])))?;

    // The next sandbox has the same IP, so Felix has no reason to write its file again.
    scene.wait_first("web", "run", Pod::is_running)?;
    scene.kill_sandbox("web")?;
    wait_until("the next sandbox", || Ok(scene.explain("web")?.len() == 2))?;
    scene.expect_gate_outcome("web", "in-force")?;

    let check = || -> Result<String> {
        let mut check = lab.command(lab.daemon_binary()?);
        let output = check
            .args(["check", "--gate=on", "--gate-engine=calico"])
            .output()?;
        Ok(String::from_utf8(output.stdout)?)
    };
    lab.run(&[
        "sh",
        "-c",
        &format!("for f in {DIRECTORY}/*; do : >\"$f\"; touch -d '1 minute ago' \"$f\"; done"),
    ])?;
    ensure!(check()?.contains("before Calico 3.30"), "{}", check()?);
    lab.run(&["rm", "-r", DIRECTORY])?;
    ensure!(check()?.contains("no trace of Calico"), "{}", check()?);
    Ok(())
}

/// Felix lists a pod's IPv6 address even if it has chains only for IPv4.
pub fn no_file_counts_for_a_family_without_chains(lab: &Lab) -> Result<()> {
    let chains = |program: &str| {
        format!(
            "{program} -N cali-FORWARD && {program} -N cali-x && {program} -A cali-FORWARD -j cali-x"
        )
    };
    Iptables::Nft.run(lab, &chains("iptables"))?;
    let scene = gated(lab, "felix", &[PATIENT_GATE, "--gate-engine=calico"])?;
    scene.create(PodSpec::new("web"))?;
    scene.wait_held("web")?;
    let ips = scene
        .wait_first("web", "show its IPs", |it| it.ips().len() == 2)?
        .pod
        .ips();
    let status = json!({"ipv4Nets": [ips[0]], "ipv6Nets": [ips[1]]});
    let file = format!("{DIRECTORY}/k8s {}%2Fweb eth0", scene.name);
    lab.write_file(file, 0o644, status.to_string())?;
    sleep(SEVERAL_LOOKS);
    starts_only_after(&scene, "web", || {
        Iptables::Nft.run(lab, &chains("ip6tables"))
    })?;
    Iptables::Nft.run(
        lab,
        "for p in iptables ip6tables; do $p -F cali-FORWARD; done",
    )?;
    lab.run(&["rm", "-r", DIRECTORY]).map(drop)
}
