//! Kubelet's writes against an early IP, under kube-router: no hole, and no return of an old IP.

use std::thread;

use anyhow::{Result, ensure};
use lab::engines::{Dial, Engine, Trial};
use lab::{
    Lab, Namespace, Options, Pod, PodSpec, Process, ScriptedCni, Step, wait_for, wait_until,
};
use serde_json::{Value, json};
use tools::chart::items;

use crate::installs::{Install, Install::*, tests};

tests! {
    early_ips_stay_on_a_current_cluster_with_the_chart: early_ips_stay(CurrentChart, 5),
    full_matrix_early_ips_stay_on_a_current_cluster_with_the_manifest: early_ips_stay(CurrentManifest, 5),
    early_ips_stay_on_a_managed_cluster_with_the_chart: early_ips_stay(ManagedChart, 5),
    full_matrix_a_burst_on_a_current_cluster_with_the_chart: early_ips_stay(CurrentChart, 50),
    full_matrix_a_burst_on_a_current_cluster_with_the_manifest: early_ips_stay(CurrentManifest, 50),
    full_matrix_a_burst_on_a_managed_cluster_with_the_chart: early_ips_stay(ManagedChart, 50),
    full_matrix_a_burst_on_a_managed_cluster_with_the_manifest: early_ips_stay(ManagedManifest, 50),
}

/// Kubelet repeats its status every ten seconds. Four repeats would use up a claim that is not renewed.
const REPEATS: usize = 4;

fn early_ips_stay(install: Install, burst: usize) -> Result<()> {
    let lab = &install.start_lab(Options {
        nodes: 1,
        ..Engine::KubeRouter.lab_options()
    })?;
    let _engine = Engine::KubeRouter.start(lab)?;
    let _release = install.on(lab)?;
    let cni = &lab.scripted_cni()?;
    let trial = &Trial::set_up(lab, lab)?;
    let pods = &trial.pods;

    // They spend most of their time waiting for kubelet, so they do that side by side.
    let stories: [&(dyn Fn() -> Result<()> + Sync); _] = [
        &|| a_burst_of_long_hooks(lab, pods, burst),
        &|| a_deletion_in_a_hook(lab, trial),
        &|| a_sandbox_restart_in_a_hook(lab, trial),
        &|| a_sandbox_restart_in_a_crash_loop(pods),
        &|| a_ready_pod_gets_a_new_ip(lab, pods),
    ];
    thread::scope(|scope| {
        let running = stories.map(|story| scope.spawn(story));
        (running.into_iter()).try_for_each(|story| story.join().expect("a story panicked"))
    })?;
    // Asking IPAM for an IP could make it give the others their old ones too.
    a_ready_pod_with_a_gate_gets_the_same_ip(lab, cni, pods)
}

fn a_burst_of_long_hooks(lab: &Lab, pods: &Namespace, burst: usize) -> Result<()> {
    let slices = watch_service(lab, pods, "burst", true)?;
    let names = Vec::from_iter((0..burst).map(|n| format!("hooked-{n}")));
    for name in &names {
        let spec = PodSpec::new(name).post_start("sleep 25");
        pods.create(spec.label("app", "burst"))?;
    }
    for name in &names {
        pods.wait_first(name, "run", Pod::is_running)?;
        pods.wait_early(name)?;
        assert_eq!(
            ips_over_time(pods, name),
            [pods.own_view(name)?.ips],
            "{name}"
        );
    }
    slices.wait_line("every endpoint", |event| {
        addresses(event, false).len() == burst
    })?;
    for pair in slices.lines().windows(2) {
        let [before, after] = [0, 1].map(|n| addresses(&pair[n].json, false));
        ensure!(
            before.iter().all(|address| after.contains(address)),
            "an endpoint dropped out: {before:?}, then {after:?}"
        );
    }
    Ok(())
}

fn a_deletion_in_a_hook(lab: &Lab, trial: &Trial) -> Result<()> {
    let (pods, name) = (&trial.pods, "deleted");
    pods.create(dialler(trial, name).spec(json!({"terminationGracePeriodSeconds": 300})))?;
    let own = pods.wait_early(name)?.pod.ips();
    start_dialling(trial, name)?;
    pods.delete(name)?;
    outlast_kubelet(lab, pods, name)?;
    no_dial_got_out(pods, name)?;
    assert_eq!(ips_over_time(pods, name), [own]);
    pods.release(name)?;
    wait_until("the deletion to finish", || Ok(pods.get(name).is_err()))
}

fn a_sandbox_restart_in_a_hook(lab: &Lab, trial: &Trial) -> Result<()> {
    let (pods, name) = (&trial.pods, "restarted");
    pods.create(dialler(trial, name))?;
    let old = pods.wait_early(name)?.pod.ips();
    pods.kill_sandbox(name)?;
    pods.release(name)?;
    let new = wait_new_ips(pods, name, &old)?;
    start_dialling(trial, name)?;
    outlast_kubelet(lab, pods, name)?;
    no_dial_got_out(pods, name)?;
    pods.release(name)?;
    pods.wait_latest(name, "be ready", Pod::is_ready)?;
    went_straight_from(pods, name, &old, &new)
}

fn a_sandbox_restart_in_a_crash_loop(pods: &Namespace) -> Result<()> {
    let name = "crashing";
    let restarts = |pod: &Pod| pod["status"]["containerStatuses"][0]["restartCount"].as_u64();
    pods.create(PodSpec::new(name).script("exit 1"))?;
    let crashed = pods.wait_latest(name, "crash again", |pod| restarts(pod) >= Some(1))?;
    let old = crashed.pod.ips();
    pods.kill_sandbox(name)?;
    let new = wait_new_ips(pods, name, &old)?;
    pods.wait_latest(name, "crash there", |pod| {
        restarts(pod) > restarts(&crashed.pod)
    })?;
    went_straight_from(pods, name, &old, &new)
}

fn a_ready_pod_gets_a_new_ip(lab: &Lab, pods: &Namespace) -> Result<()> {
    let name = "serving";
    let slices = watch_service(lab, pods, name, false)?;
    pods.create(probed(name).label("app", name))?;
    let old = make_ready(pods, name)?;
    slices.wait_line("the endpoint", |event| addresses(event, true) == old)?;

    pods.kill_sandbox(name)?;
    let new = wait_new_ips(pods, name, &old)?;
    outlast_kubelet(lab, pods, name)?;
    let too_soon = slices
        .lines()
        .into_iter()
        .find(|it| addresses(&it.json, true) == new);
    assert!(too_soon.is_none(), "{too_soon:?}");
    assert!(
        pods.first(name, |pod| pod.ips() == new && pod.is_ready())
            .is_none()
    );

    make_ready(pods, name)?;
    slices.wait_line("the new endpoint", |event| addresses(event, true) == new)?;
    went_straight_from(pods, name, &old, &new)
}

fn a_ready_pod_with_a_gate_gets_the_same_ip(
    lab: &Lab,
    cni: &ScriptedCni,
    pods: &Namespace,
) -> Result<()> {
    let (name, gate) = ("gated", "lab/open");
    pods.create(probed(name).spec(json!({"readinessGates": [{"conditionType": gate}]})))?;
    let mut ips = pods.wait_early(name)?.pod.ips();
    let open = json!([{"op": "add", "path": "/status/conditions/-", "value": {"type": gate, "status": "True"}}]);
    lab.api().patch(&pods.path("pods/gated/status"), &open)?;
    make_ready(pods, name)?;

    for is_same in [true, false] {
        let hand_out = is_same.then(|| ScriptedCni::handing_out(&ips));
        cni.on(name, Step::BeforeAddress, &hand_out.unwrap_or_default())?;
        let (versions, before) = (pods.history(name).len(), pods.own_view(name)?);
        pods.kill_sandbox(name)?;
        let own = wait_for("the new container", || {
            Ok(Some(pods.own_view(name)?).filter(|own| *own != before))
        })?;
        assert_eq!(own.ips == ips, is_same);
        pods.release(name)?;
        pods.wait_latest(name, "not be ready", |pod| !pod.is_ready())?;
        ips = make_ready(pods, name)?;
        assert_eq!(ips, own.ips);
        let added = pods.history(name).len() - versions;
        assert!(added <= 12, "a restart took {added} versions of the pod");
    }
    Ok(())
}

/// A client in its hook that, once told to, dials the forbidden peer twice a second.
fn dialler(trial: &Trial, name: &str) -> PodSpec {
    let dial = trial.dial_forbidden();
    let script = format!(
        "trap exit TERM; until [ -e /tmp/go ]; do sleep 0.2; done; while sleep 0.5; do {dial} & done"
    );
    trial.client(name).script(&script).held()
}

/// Whether the very first packet is in time is a race, which only the gate settles.
fn start_dialling(trial: &Trial, name: &str) -> Result<()> {
    trial.wait_policed(name)?;
    trial.pods.exec(name, &["touch", "/tmp/go"]).map(drop)
}

fn no_dial_got_out(pods: &Namespace, name: &str) -> Result<()> {
    let log = pods.log(name)?;
    let dials = log
        .lines()
        .filter_map(|line| Dial::parse("forbidden", line).ok());
    let (leaks, refusals): (Vec<_>, Vec<_>) = dials.partition(|dial| dial.connected());
    ensure!(
        leaks.is_empty() && !refusals.is_empty(),
        "{name}: {leaks:?}"
    );
    Ok(())
}

/// Waits until kubelet has tried often enough to change the IPs of a pod in its hook.
fn outlast_kubelet(lab: &Lab, pods: &Namespace, name: &str) -> Result<()> {
    let attempts = || -> Result<usize> {
        let writes = lab.pod_writes()?.into_iter();
        let own = writes.filter(|it| it.namespace == pods.name && it.name == name);
        Ok(own
            .filter(|it| it.body["status"].get("podIP").is_some())
            .count())
    };
    let before = attempts()?;
    wait_until(
        &format!("kubelet to write to {name} again and again"),
        || {
            // Copying every write is slow.
            thread::sleep(std::time::Duration::from_secs(1));
            Ok(attempts()? >= before + REPEATS)
        },
    )
}

fn probed(name: &str) -> PodSpec {
    let probe = json!({"exec": {"command": ["test", "-e", "/tmp/ready"]}, "periodSeconds": 2});
    PodSpec::new(name)
        .held()
        .container(json!({"readinessProbe": probe}))
}

/// Returns the IPs that it is ready with.
fn make_ready(pods: &Namespace, name: &str) -> Result<Vec<String>> {
    pods.release(name)?;
    pods.exec(name, &["touch", "/tmp/ready"])?;
    Ok(pods.wait_latest(name, "be ready", Pod::is_ready)?.pod.ips())
}

/// Waits until a container runs with other IPs, and the status shows them.
fn wait_new_ips(pods: &Namespace, name: &str, old: &[String]) -> Result<Vec<String>> {
    let new = wait_for(&format!("the new container of {name}"), || {
        Ok(Some(pods.own_view(name)?.ips).filter(|own| own != old))
    })?;
    pods.wait_first(name, "show its new IPs", |pod| pod.ips() == new)?;
    Ok(new)
}

/// Between two sandboxes a pod has no IP, and may say so.
fn went_straight_from(pods: &Namespace, name: &str, old: &[String], new: &[String]) -> Result<()> {
    let shown = ips_over_time(pods, name);
    ensure!(
        shown == [old, new] || shown == [old, &[], new],
        "{name} showed {shown:?}"
    );
    Ok(())
}

/// Each value that the status took, from its first IP on.
pub fn ips_over_time(pods: &Namespace, name: &str) -> Vec<Vec<String>> {
    let history = pods.history(name).into_iter();
    let mut values: Vec<_> = history
        .map(|version| version.pod.ips())
        .skip_while(Vec::is_empty)
        .collect();
    values.dedup();
    values
}

/// Creates a Service over `app=NAME`, and watches its EndpointSlice.
fn watch_service<'a>(
    lab: &'a Lab,
    pods: &Namespace,
    name: &str,
    publishes_not_ready: bool,
) -> Result<Process<'a>> {
    let service = json!({
        "metadata": {"name": name},
        "spec": {"clusterIP": "None", "publishNotReadyAddresses": publishes_not_ready, "selector": {"app": name}},
    });
    lab.api().create(&pods.path("services"), &service)?;
    let slices = format!(
        "/apis/discovery.k8s.io/v1/namespaces/{}/endpointslices\
         ?watch=true&resourceVersion=0&labelSelector=kubernetes.io/service-name={name}",
        pods.name
    );
    let watch = lab.spawn("kubectl", |command| command.args(["get", "--raw", &slices]))?;
    watch.wait_line("the Service's slice", |event| event["type"] == "ADDED")?;
    Ok(watch)
}

fn addresses(event: &Value, only_ready: bool) -> Vec<String> {
    let endpoints = items(&event["object"]["endpoints"]);
    let wanted = endpoints.filter(|it| !only_ready || it["conditions"]["ready"] == true);
    wanted
        .filter_map(|it| Some(it["addresses"][0].as_str()?.to_owned()))
        .collect()
}
