//! `--gate-engine calico`, against a stand-in. Felix cannot be built here, so the test writes its
//! status files in each of the ways that Felix 3.32 was seen to.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use lab::{Lab, PodSpec, ScriptedCni, Step, wait_until};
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

    // The next sandbox has the same IP. The old file lingers, goes, and is written again.
    scene.kill_sandbox("web")?;
    wait_until("the next sandbox", || Ok(scene.explain("web")?.len() == 2))?;
    scene.wait_held("web")?;
    stays_held()?;
    lab.run(&["rm", "-r", DIRECTORY])?;
    scene.daemon.wait_problem("endpointStatusPathPrefix")?;
    write("web", &status(&ips[0]))?;
    scene.expect_gate_outcome("web", "in-force")
}
