//! The webhook as the chart runs it: its faults, its certificates, and what its token may do.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use anyhow::{Result, ensure};
use lab::deploy::{Release, WEBHOOK};
use lab::{Lab, Namespace, Options, Pod, PodSpec, millis, wait_until};
use serde_json::{Value, json};

use crate::daemonset_policies::expect;
use crate::erasures::ips_over_time;
use crate::installs::{Install, Install::*, tests};

tests! {
    faults_do_not_hold_kubelet_up_on_a_managed_cluster: faults_do_not_hold_kubelet_up(ManagedChart),
    full_matrix_faults_on_a_current_cluster: faults_do_not_hold_kubelet_up(CurrentManifest),
    full_matrix_faults_with_the_manifest: faults_do_not_hold_kubelet_up(ManagedManifest),
    full_matrix_renewals_on_a_current_cluster: no_review_is_lost(CurrentManifest),
    renewals_and_replacements_lose_no_review_on_a_managed_cluster: no_review_is_lost(ManagedChart),
    full_matrix_renewals_with_the_manifest: no_review_is_lost(ManagedManifest),
}

const REGISTRATION: &str =
    "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/podip-observer";
const HOOKS: usize = 25;

fn start_hooks(pods: &Namespace, count: usize) -> Result<Vec<String>> {
    let names = Vec::from_iter((0..count).map(|n| format!("hooked-{n}")));
    for name in &names {
        let idle = "until [ -e /tmp/released ]; do sleep 5; done";
        pods.create(PodSpec::new(name).post_start(idle))?;
    }
    names
        .iter()
        .try_for_each(|name| pods.wait_early(name).map(drop))?;
    Ok(names)
}

fn faults_do_not_hold_kubelet_up(install: Install) -> Result<()> {
    let lab = &install.start_lab(Options::default())?;
    let release = &install.on(lab)?;
    let pods = &lab.namespace("faults")?;
    start_hooks(pods, HOOKS)?;

    release.signal_webhook("STOP")?;
    others_start_in_time(lab, release, pods, "hung")?;
    release.signal_webhook("CONT")?;
    release.wait_protected()?;

    // Packets to this address vanish.
    let neighbour = "ip neigh add 10.244.3.250 lladdr 02:00:00:00:00:01 dev cni0";
    lab.run(&["sh", "-c", neighbour])?;
    let path = "/webhooks/0/clientConfig";
    let config = lab.api().get(REGISTRATION)?["webhooks"][0]["clientConfig"].take();
    let call = |config| json!([{"op": "replace", "path": path, "value": config}]);
    lab.api()
        .patch(REGISTRATION, &call(json!({"url": "https://10.244.3.250/"})))?;
    others_start_in_time(lab, release, pods, "unreachable")?;
    lab.api().patch(REGISTRATION, &call(config))?;
    release.wait_protected()?;

    release.kubectl(&["delete", WEBHOOK, "--cascade=foreground"])?;
    others_start_in_time(lab, release, pods, "deleted")
}

/// Starts pods one by one until kubelet has been through all those in hooks.
fn others_start_in_time(lab: &Lab, release: &Release, pods: &Namespace, fault: &str) -> Result<()> {
    let outwaited = || -> Result<usize> {
        let writes = lab.pod_writes()?;
        Ok(writes
            .iter()
            .filter(|write| write.outwaited_webhook)
            .count())
    };
    let erasures = || release.metric("erasures_total", &[]);
    let (outwaited_before, erasures_before) = (outwaited()?, erasures()?);
    let mut delays = Vec::new();
    wait_until("kubelet to erase every IP", || {
        let name = format!("{fault}-{}", delays.len());
        pods.run(PodSpec::new(&name))?;
        let running = pods.wait_first(&name, "run", Pod::is_running)?;
        delays.push(millis(pods.own_view(&name)?.first_instruction, running.at));
        pods.delete(&name)?;
        Ok(erasures()? >= erasures_before + HOOKS as f64)
    })?;
    let waits = outwaited()? - outwaited_before;
    eprintln!(
        "{fault}: kubelet waited {waits} times; ms until pods showed as Running: {delays:.0?}"
    );
    ensure!(waits <= 4, "kubelet waited a second each for {waits} pods");

    // The alert goes by the same gauge.
    release.wait_erasures("restored")?;
    let status = release.exec(&["status"])?;
    ensure!(status.contains("podip-observer-webhook"), "{status}");
    Ok(())
}

fn no_review_is_lost(install: Install) -> Result<()> {
    let lab = &install.start_lab(Options::default())?;
    let release = &install.on(lab)?;
    only_the_bundle_may_change(lab, release)?;
    let pods = &lab.namespace("renewals")?;
    let names = start_hooks(pods, 10)?;
    pods.create(PodSpec::new("tried").spec(json!({"schedulerName": "nobody"})))?;

    a_flooding_pod_does_not_crowd_the_apiserver_out(lab, release, pods)?;

    let is_over = AtomicBool::new(false);
    let load = || -> Result<usize> {
        let mut reviews = 0;
        while !is_over.load(Ordering::Relaxed) {
            let answers = lab.keep_rule_answers(&pods.path("pods/tried"))?;
            ensure!(
                answers,
                "review {reviews} was lost:\n{}",
                lab.log_tail("kube-apiserver", 5)
            );
            reviews += 1;
            thread::sleep(std::time::Duration::from_millis(20));
        }
        Ok(reviews)
    };
    let replace_and_renew = || {
        let lifetime = "PODIP_OBSERVER_CERTIFICATE_LIFETIME=12s";
        release.kubectl(&["set", "env", WEBHOOK, lifetime])?;
        release.wait_protected()?;
        // By then the first certificates have expired.
        wait_until("three renewals in each replica", || {
            for pod in release.webhook_pods()? {
                let log = release.kubectl(&["logs", pod.name()])?;
                ensure!(
                    log.matches("serving a new certificate").count() > 3,
                    "{log}"
                );
            }
            Ok(true)
        })
    };
    let reviews = thread::scope(|scope| {
        let load = scope.spawn(load);
        let replaced = replace_and_renew();
        is_over.store(true, Ordering::Relaxed);
        replaced.and(load.join().expect("the load panicked"))
    })?;
    eprintln!("{reviews} reviews, and none was lost");
    for name in &names {
        assert_eq!(ips_over_time(pods, name).len(), 1, "{name}");
    }

    // As after `kubectl replace`.
    let wipe = json!([{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}]);
    lab.api().patch(REGISTRATION, &wipe)?;
    wait_until("the bundle to come back", || {
        let registration = lab.api().get(REGISTRATION)?;
        Ok(registration["webhooks"][0]["clientConfig"]["caBundle"].is_string())
    })
}

fn a_flooding_pod_does_not_crowd_the_apiserver_out(
    lab: &Lab,
    release: &Release,
    pods: &Namespace,
) -> Result<()> {
    let replicas = release.webhook_pods()?;
    let ips = Vec::from_iter(replicas.iter().map(|pod| pod.ips().remove(0))).join(" ");
    let flood = format!(
        "for n in $(seq 300); do for ip in {ips}; do nc $ip 10250 -e sleep 1000 & done; done; wait"
    );
    pods.create(PodSpec::new("flood").script(&flood))?;
    let mut lost = 0;
    wait_until("each replica to reach its limit", || {
        lost += usize::from(!lab.keep_rule_answers(&pods.path("pods/tried"))?);
        for pod in &replicas {
            let log = release.kubectl(&["logs", pod.name()])?;
            ensure!(log.contains("at a limit"), "{log}");
        }
        Ok(true)
    })?;
    for _ in 0..20 {
        lost += usize::from(!lab.keep_rule_answers(&pods.path("pods/tried"))?);
    }
    assert_eq!(lost, 0);
    pods.delete("flood")
}

fn only_the_bundle_may_change(lab: &Lab, release: &Release) -> Result<()> {
    let token = release.kubectl(&["create", "token", "podip-observer-webhook"])?;
    let webhook = lab.api().with_token(&token);
    let change = |op: &str, path: &str, value: Value| {
        let patch = json!([{"op": op, "path": path, "value": value}]);
        webhook.patch(&format!("{REGISTRATION}?dryRun=All"), &patch)
    };
    let mut another = lab.api().get(REGISTRATION)?["webhooks"][0].take();
    another["name"] = "another.podip-observer.internal".into();
    change("add", "/webhooks/0/clientConfig/caBundle", json!("AAAA"))?;
    for (op, path, value) in [
        ("add", "/webhooks/0/rules/0/resources", json!(["secrets"])),
        (
            "add",
            "/webhooks/0/clientConfig",
            json!({"url": "https://10.244.3.250/"}),
        ),
        (
            "add",
            "/webhooks/0/clientConfig/service/name",
            json!("other"),
        ),
        ("add", "/webhooks/0/failurePolicy", json!("Fail")),
        ("remove", "/webhooks/0/matchConditions", Value::Null),
        ("remove", "/webhooks/1", Value::Null),
        ("add", "/webhooks/-", another),
        ("add", "/metadata/finalizers", json!(["lab/hold"])),
    ] {
        expect(change(op, path, value), Some("but caBundle"))?;
    }
    expect(webhook.get("/api/v1/pods"), Some("cannot"))
}
