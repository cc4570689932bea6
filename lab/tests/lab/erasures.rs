//! Kubelet's writes against an early IP: no hole with the default chart, and a cure without the policy.

use anyhow::{Result, ensure};
use lab::{Lab, Namespace, Pod, PodSpec, Process, deploy, merge, wait_for, wait_until};
use serde_json::{Value, json};
use tools::chart::items;

use crate::kubelet_writes::{announcement, ip_fields, sandbox_condition, write_as_kubelet};
use crate::scene::Scene;

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_default_chart_leaves_no_hole_in_a_status_or_an_endpoint() -> Result<()> {
    no_hole_with_the_default_chart(5)
}

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_the_default_chart_leaves_no_hole_in_a_burst_of_50() -> Result<()> {
    no_hole_with_the_default_chart(50)
}

fn no_hole_with_the_default_chart(burst: usize) -> Result<()> {
    let lab = Lab::shared()?;
    let _release = deploy::install(lab, &json!({}))?;
    let pods = lab.namespace("holes")?;
    let slices = watch_headless_service(lab, &pods)?;

    let released = run_and_kill_sandbox(&pods, "restarted")?;
    pods.create(PodSpec::new("new").held())?;
    let hooked: Vec<_> = (0..burst).map(|n| format!("hooked-{n}")).collect();
    for name in &hooked {
        let spec = PodSpec::new(name).post_start("sleep 25");
        pods.create(spec.label("app", "peer"))?;
    }

    for (name, former) in [("new", &[][..]), ("restarted", &released)] {
        let (own, cached) = wait_in_hook(&pods, name, former)?;
        let announced = announcement(&cached);
        // Kubelet repeats it on each of its ticks.
        for _ in 0..2 {
            let after = write_as_kubelet(lab, &cached, &announced)?;
            assert_eq!(after.ips(), own, "{name}");
            assert_eq!(sandbox_condition(&after)["status"], "True");
        }
    }
    // The hooks outlast two ticks of the real kubelet, which the two held pods get as well.
    for name in &hooked {
        pods.wait_first(name, "run", Pod::is_running)?;
    }
    for name in ["new", "restarted"] {
        pods.release(name)?;
        let id = format!("containerd://{}", pods.container_id(name, "main")?);
        let settled = pods.wait_latest(name, "show its container", |pod| {
            pod["status"]["containerStatuses"][0]["containerID"] == id
        })?;
        assert_eq!(sandbox_condition(&settled.pod)["reason"], Value::Null);
    }

    for name in pods.names() {
        let own = pods.own_view(&name)?.ips;
        let wanted = match &*name {
            "restarted" => vec![released.clone(), own],
            _ => vec![own],
        };
        assert_eq!(ips_over_time(&pods, &name), wanted, "{name}");
    }
    endpoints_only_grew(&slices, burst)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn without_the_policy_the_daemon_undoes_the_write_of_kubelet_1_36() -> Result<()> {
    let scene = Scene::new("announced", &[])?;
    scene.create(PodSpec::new("new").held())?;
    let released = run_and_kill_sandbox(&scene, "restarted")?;

    for (name, former) in [("new", &[][..]), ("restarted", &released)] {
        let (own, cached) = wait_in_hook(&scene, name, former)?;
        let announced = announcement(&cached);
        for _ in 0..2 {
            let after = write_as_kubelet(scene.lab, &cached, &announced)?;
            assert_eq!(after.ips(), former, "{name}");
            wait_until(&format!("the IPs of {name} to return"), || {
                Ok(scene.get(name)?.ips() == own)
            })?;
        }
    }
    assert_eq!(scene.daemon.metric("disagreements_total", &[])?, 0.0);
    Ok(())
}

/// Returns the IPs of the killed sandbox. The hook of the next one is held.
fn run_and_kill_sandbox(pods: &Namespace, name: &str) -> Result<Vec<String>> {
    pods.create(PodSpec::new(name).held())?;
    pods.release(name)?;
    let running = pods.wait_latest(name, "run", Pod::is_running)?;
    pods.kill_sandbox(name)?;
    Ok(running.pod.ips())
}

/// Waits until a held pod shows the IPs of its new sandbox. Returns them, and the pod as kubelet
/// reported it before making that sandbox.
fn wait_in_hook(pods: &Namespace, name: &str, former: &[String]) -> Result<(Vec<String>, Pod)> {
    let own = wait_for(&format!("the new container of {name}"), || {
        Ok(Some(pods.own_view(name)?.ips).filter(|own| own != former))
    })?;
    pods.wait_latest(name, "show its IPs", |pod| pod.ips() == own)?;
    let phase = if former.is_empty() {
        "Pending"
    } else {
        "Running"
    };
    let reported = pods.wait_first(name, "be reported without a sandbox", |pod| {
        pod.phase() == phase && sandbox_condition(pod)["status"] == "False"
    })?;
    // That report may have come after the daemon's write, and so show the early IPs.
    let mut cached = reported.pod.0;
    merge(&mut cached["status"], &ip_fields(former));
    Ok((own, Pod(cached)))
}

/// Each value that the status took, from its first IP on.
fn ips_over_time(pods: &Namespace, name: &str) -> Vec<Vec<String>> {
    let history = pods.history(name).into_iter();
    let mut values: Vec<_> = history
        .map(|version| version.pod.ips())
        .skip_while(Vec::is_empty)
        .collect();
    values.dedup();
    values
}

/// Creates a Service over `app=peer`, and watches its EndpointSlice.
fn watch_headless_service<'a>(lab: &'a Lab, pods: &Namespace) -> Result<Process<'a>> {
    let service = json!({
        "metadata": {"name": "peers"},
        "spec": {"clusterIP": "None", "publishNotReadyAddresses": true, "selector": {"app": "peer"}},
    });
    lab.api().create(&pods.path("services"), &service)?;
    let slices = format!(
        "/apis/discovery.k8s.io/v1/namespaces/{}/endpointslices?watch=true&resourceVersion=0",
        pods.name
    );
    let watch = lab.spawn("kubectl", |command| command.args(["get", "--raw", &slices]))?;
    watch.wait_line("the Service's slice", |event| event["type"] == "ADDED")?;
    Ok(watch)
}

fn endpoints_only_grew(slices: &Process, count: usize) -> Result<()> {
    let addresses = |event: &Value| -> Vec<Value> {
        let endpoints = items(&event["object"]["endpoints"]);
        endpoints.map(|it| it["addresses"][0].clone()).collect()
    };
    slices.wait_line("every endpoint", |event| addresses(event).len() == count)?;
    for pair in slices.lines().windows(2) {
        let (before, after) = (addresses(&pair[0].json), addresses(&pair[1].json));
        ensure!(
            before.iter().all(|address| after.contains(address)),
            "an endpoint dropped out: {before:?}, then {after:?}"
        );
    }
    Ok(())
}
