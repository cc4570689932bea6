//! Pods as large as the apiserver stores them, in hooks and under the webhook.

use std::mem::ManuallyDrop;

use anyhow::{Result, ensure};
use lab::deploy::Release;
use lab::usage::Usage;
use lab::{Lab, Namespace, Options, Pod, PodSpec, wait_until};
use serde_json::{Value, json};
use tools::progress;

use crate::erasures::ips_over_time;
use crate::installs::{Install, tests};

tests! {
    a_large_pod_keeps_its_early_ip: keep_their_ips(two_pods()),
    full_matrix_twenty_of_the_largest_pods_keep_their_early_ips: keep_their_ips(twenty_pods()),
}

/// Etcd stores 1.5 MiB, and a status has to fit too.
const LARGEST: usize = 1_400_000;
/// Half of the chart's limit.
const MOST_MIB: f64 = 64.0;

fn two_pods() -> Vec<PodSpec> {
    vec![
        PodSpec::new("braces").annotation("text", &"{".repeat(60_000)),
        with_variables("escapes", "<>", 300_000),
    ]
}

/// Kubelet reads all pods' labels in one message of at most 16 MiB, so few can have that many.
fn twenty_pods() -> Vec<PodSpec> {
    let many = |count: usize, value: &str| -> Value {
        (0..count).map(|n| (format!("a{n:x}"), value)).collect()
    };
    let pod = |n: usize| {
        let name = |kind: &str| format!("{kind}-{n}");
        match n % 10 {
            0 => with_variables(&name("braces"), "{", LARGEST),
            1..=4 => with_variables(&name("escapes"), "<>&", LARGEST),
            5 => with_variables(&name("annotations"), "x", 700_000)
                .merge(json!({"metadata": {"annotations": many(40_000, "")}})),
            6 => with_variables(&name("read"), "<", LARGEST - 250_000)
                .annotation("vpc.amazonaws.com/pod-ips", &"<".repeat(250_000)),
            7 => PodSpec::new(&name("labels"))
                .merge(json!({"metadata": {"labels": many(19_000, &"x".repeat(63))}})),
            8 => {
                let tolerations = vec![json!({"key": "a", "operator": "Exists"}); 60_000];
                with_variables(&name("fields"), "x", 350_000)
                    .spec(json!({"tolerations": tolerations}))
            }
            _ => with_containers(with_variables(&name("containers"), "<", 1_000_000), 300),
        }
    };
    (0..20).map(pod).collect()
}

/// A program can be given at most 128 KiB in one variable.
fn with_variables(name: &str, text: &str, bytes: usize) -> PodSpec {
    const EACH: usize = 50_000;
    let value = text.repeat(EACH / text.len());
    let variables = (0..bytes / EACH).map(|n| json!({"name": format!("V{n}"), "value": value}));
    PodSpec::new(name).container(json!({"env": variables.collect::<Value>()}))
}

/// They wait for the first one's hook, so none of them starts.
fn with_containers(mut pod: PodSpec, count: usize) -> PodSpec {
    let container =
        |n| json!({"name": format!("c{n}"), "image": "absent", "imagePullPolicy": "Never"});
    if let Some(containers) = pod.0["spec"]["containers"].as_array_mut() {
        containers.extend((0..count).map(container));
    }
    pod
}

fn keep_their_ips(specs: Vec<PodSpec>) -> Result<()> {
    let lab = &Install::ManagedChart.start_lab(Options::default())?;
    // Both go with the lab, which is much quicker than deleting such pods.
    let release = &*ManuallyDrop::new(Install::ManagedChart.on(lab)?);
    let pods = &*ManuallyDrop::new(lab.namespace("large")?);
    let replicas = release.webhook_pods()?.into_iter();
    let replicas = replicas
        .map(|pod| release.pid_of(&pod))
        .collect::<Result<Vec<_>>>()?;
    let daemon = release.pid()?;
    let mut names = Vec::new();
    for spec in specs {
        let pod = pods.create(spec.post_start("sleep 3600"))?;
        names.push(pod.name().to_owned());
    }
    for name in &names {
        pods.wait_first(name, "show an IP", Pod::has_ip)?;
    }
    outlast_kubelet(lab, pods, &names)?;

    let has_hole = |name: &&String| ips_over_time(pods, name).len() > 1;
    let with_holes = Vec::from_iter(names.iter().filter(has_hole));
    let writes = lab.pod_writes()?;
    let late = writes.iter().filter(|it| it.outwaited_webhook).count();
    let peak_of = |&pid: &i32| anyhow::Ok(Usage::of(lab, pid)?.peak_mib);
    let peaks = replicas.iter().map(peak_of).collect::<Result<Vec<_>>>()?;
    progress(format_args!(
        "{} pods, {} with holes; {late} of {} writes outwaited the webhook; its peaks: {peaks:.1?} MiB",
        names.len(),
        with_holes.len(),
        writes.len()
    ));
    let protection = release.metric("erasure_protection", &[("state", "prevented")])?;
    daemon_has_coped(lab, release, daemon)?;

    // A new daemon lists the pods, and asks the runtime for all that it knows of each.
    let old = release.pod()?;
    release.kubectl(&["delete", "pod", old.name()])?;
    wait_until("a new daemon", || {
        Ok(release.pod()?.is_ready() && release.pod()?.uid() != old.uid())
    })?;
    let records = release.exec(&["list", "--output=json"])?;
    let with_netns = records.matches("/netns/").count();
    ensure!(with_netns == names.len() + replicas.len(), "{records}");
    daemon_has_coped(lab, release, release.pid()?)?;

    ensure!(peaks.iter().all(|&peak| peak < MOST_MIB));
    ensure!(with_holes.is_empty(), "{with_holes:?} had holes");
    ensure!(protection == 1.0, "erasures were not said to be prevented");
    Ok(())
}

/// Waits until kubelet has tried to erase each pod's IP.
fn outlast_kubelet(lab: &Lab, pods: &Namespace, names: &[String]) -> Result<()> {
    wait_until("kubelet to repeat each status", || {
        let mut writes = lab.pod_writes()?;
        writes.retain(|it| it.namespace == pods.name && it.subresource == "status");
        Ok(names.iter().all(|name| {
            let own = writes
                .iter()
                .filter(|it| it.name == *name && it.code == 200);
            own.skip_while(|it| !it.is_by_daemon())
                .any(|it| !it.is_by_daemon())
        }))
    })
}

fn daemon_has_coped(lab: &Lab, release: &Release, pid: i32) -> Result<()> {
    let peak = Usage::of(lab, pid)?.peak_mib;
    progress(format_args!("the daemon's peak: {peak:.1} MiB"));
    let log = release.log()?;
    ensure!(!log.contains("cannot understand"), "{log}");
    ensure!(release.pod()?["status"]["containerStatuses"][0]["restartCount"] == 0);
    ensure!(peak < MOST_MIB);
    Ok(())
}
