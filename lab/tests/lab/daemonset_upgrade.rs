//! Upgrading the DaemonSet from the last release while pods come and go, and uninstalling it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use anyhow::{Result, ensure};
use aya::maps::loaded_maps;
use aya::programs::loaded_programs;
use lab::deploy::{self, Release};
use lab::{CLAIM, Feed, Lab, Namespace, Pod, PodSpec, Record, wait_for, wait_until};
use serde_json::json;
use tools::{build, image};

use crate::interface::Interface;

const SOCKET: &str = "/run/podip-observer/observer.sock";

/// Each pod's addresses, by its name.
type Owners = BTreeMap<String, Vec<String>>;

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn an_upgrade_from_the_last_release_under_churn_keeps_every_ip_and_interface() -> Result<()> {
    let lab = Lab::shared()?;
    let release = deploy::install_last_release(lab, &json!({}))?;
    let old_image = &release.pod()?["spec"]["containers"][0]["image"];
    assert_eq!(old_image, build::LAST_RELEASE_IMAGE);
    let pods = lab.namespace("upgrade")?;
    let old_client = build::last_release_daemon()?;
    let watch = || lab.watch(&old_client, SOCKET).map(Feed);
    let mut first_stream = watch()?;

    // Kubelet cannot publish a held pod's IP, so only the daemon can keep it from going missing.
    let mut own = Owners::new();
    let mut hold = |name: &str| -> Result<()> {
        pods.create(PodSpec::new(name).held())?;
        own.insert(name.to_owned(), pods.own_view(name)?.ips);
        Ok(())
    };
    for name in ["settled", "held-before"] {
        hold(name)?;
        pods.wait_first(name, "get a receipt", |pod| pod.receipt().len() == 2)?;
    }
    pods.release("settled")?;
    pods.wait_first("settled", "run", Pod::is_running)?;
    let released = Interface::of(lab, &release)?;
    let settled_writes = pods.daemon_writes("settled")?.len();

    let stop = AtomicBool::new(false);
    let (second_stream, churned) = thread::scope(|scope| {
        let churners = ["a", "b"].map(|lane| scope.spawn(|| churn(&pods, lane, &stop)));
        let upgraded = (|| {
            release.upgrade(&json!({"image": {"tag": image::NAME.rsplit(':').next()}}))?;
            first_stream.0.wait()?;
            hold("held-between")?;
            let stream = wait_for("the new daemon", || watch().map(Some))?;
            release.wait_rollout()?;
            hold("held-after").map(|()| stream)
        })();
        stop.store(true, Ordering::Relaxed);
        let churned = churners.map(|churner| churner.join().expect("a churner panicked"));
        anyhow::Ok((upgraded?, churned.into_iter().collect::<Result<Vec<_>>>()?))
    })?;
    own.extend(churned.into_iter().flatten());
    assert_eq!(
        release.pod()?["spec"]["containers"][0]["image"],
        image::NAME
    );
    eprintln!("{} pods ran", own.len());

    let mut alive = own.clone();
    alive.retain(|name, _| pods.get(name).is_ok());
    assert!(alive.len() < own.len(), "no pod was deleted");
    for (name, ips) in &alive {
        pods.wait_latest(name, "show its IPs", |pod| pod.ips() == *ips)?;
    }
    assert!(replay(&first_stream, &own)?.contains_key("held-before"));
    wait_until("the subscriber to resync", || {
        let seen = replay(&second_stream, &own)?;
        ensure!(seen == alive, "it has {seen:?}, not {alive:?}");
        Ok(true)
    })?;
    for name in ["held-before", "held-between", "held-after"] {
        pods.wait_latest(name, "have a claim", |pod| pod.condition(CLAIM).is_object())?;
        pods.release(name)?;
    }
    for (name, ips) in &own {
        for pod in pods.history(name).into_iter().map(|version| version.pod) {
            for ip in [pod.ips(), pod.receipt()].concat() {
                assert!(ips.contains(&ip), "{name} showed {ip}, but had {ips:?}");
            }
        }
    }

    // If the upgrade is slow, kubelet spends the claim's last keep, and the annotations go with it.
    let has_keeps = |pod: &Pod| pod.claim_field("keeps") != Some("0");
    for name in ["settled", "held-before"] {
        let versions = pods.history(name).into_iter().map(|version| version.pod);
        let mut annotations: Vec<_> = (versions.skip_while(|pod| pod.receipt() != own[name]))
            .take_while(has_keeps)
            .map(|pod| pod["metadata"]["annotations"].clone())
            .collect();
        annotations.dedup();
        assert_eq!(annotations.len(), 1, "{name}: {annotations:?}");
    }
    assert_eq!(pods.daemon_writes("settled")?.len(), settled_writes);
    Interface::of(lab, &release)?.includes(&released)
}

/// Replaces one pod by the next until told to stop. The last one stays.
fn churn(pods: &Namespace, lane: &str, stop: &AtomicBool) -> Result<Owners> {
    let mut own = Owners::new();
    let mut previous = None;
    while own.len() < 2 || !stop.load(Ordering::Relaxed) {
        let name = format!("{lane}-{}", own.len());
        pods.create(PodSpec::new(&name))?;
        own.insert(name.clone(), pods.own_view(&name)?.ips);
        if let Some(previous) = previous.replace(name) {
            pods.delete(&previous)?;
        }
    }
    Ok(own)
}

/// What a subscriber believes about the pods in `own`. Fails if it ever got a wrong IP for one.
fn replay(stream: &Feed, own: &Owners) -> Result<Owners> {
    let name = |record: &Record| record["name"].as_str().unwrap_or_default().to_owned();
    for record in stream.all("upsert") {
        let is_right = |ips: &Vec<String>| record.ips().iter().all(|ip| ips.contains(ip));
        ensure!(
            own.get(&name(&record)).is_none_or(is_right),
            "a wrong IP: {record:?}"
        );
    }
    let records = stream.records()?.into_iter();
    let seen = records.map(|record| (name(&record), record.ips()));
    Ok(seen.filter(|(name, _)| own.contains_key(name)).collect())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn uninstalling_leaves_nothing_behind() -> Result<()> {
    let lab = Lab::shared()?;
    let everything = json!({
        "publish": ["status", "calico", "aws"],
        "followHostIP": true,
        "policies": {"keepEarlyIP": true, "stripAnnotations": true},
    });
    let mut release = deploy::install(lab, &everything)?;
    release.wait_protected()?;
    let pods = lab.namespace("uninstall")?;
    for name in ["settled", "starting"] {
        pods.create(PodSpec::new(name).annotation("owner", "web-team").held())?;
        let ips = pods.own_view(name)?.ips;
        pods.wait_latest(name, "be published", |pod| {
            pod.ips() == ips && pod.annotation("vpc.amazonaws.com/pod-ips").is_some()
        })?;
    }
    pods.release("settled")?;
    let settled = pods.wait_latest("settled", "run", Pod::is_running)?.pod;
    let bpf_objects = bpf_objects(lab, &release)?;
    assert!(!bpf_objects.is_empty() && bpf_objects.iter().all(BpfObject::exists));
    assert_eq!(installed(lab)?.lines().count(), 20, "{}", installed(lab)?);

    release.uninstall()?;

    assert_eq!(installed(lab)?, "");
    assert_eq!(lab.run(&["ls", "-A", "/run/podip-observer"])?, "");
    // The kernel frees them after a grace period.
    wait_until("the BPF objects to go", || {
        Ok(!bpf_objects.iter().any(BpfObject::exists))
    })?;
    for name in ["settled", "starting"] {
        assert_eq!(
            pods.get(name)?["metadata"]["annotations"],
            json!({"owner": "web-team"})
        );
        assert!(pods.get(name)?.condition(CLAIM).is_null());
    }
    assert_eq!(pods.get("settled")?.ips(), settled.ips());
    assert!(
        !pods.get("starting")?.has_ip(),
        "an IP that kubelet does not know is left"
    );

    pods.release("starting")?;
    let ips = pods.own_view("starting")?.ips;
    pods.wait_latest("starting", "get its IPs from kubelet", |pod| {
        pod.is_running() && pod.ips() == ips
    })?;
    Ok(())
}

/// The names of the release's objects.
fn installed(lab: &Lab) -> Result<String> {
    let kinds = "daemonsets,deployments,pods,services,poddisruptionbudgets,serviceaccounts,\
        clusterroles,clusterrolebindings,mutatingwebhookconfigurations,\
        validatingadmissionpolicies,validatingadmissionpolicybindings";
    lab.kubectl(&["get", kinds, "-A", "-o=name", "-l", deploy::ALL_PODS])
}

enum BpfObject {
    Program(u32),
    Map(u32),
}

/// Those that the daemon holds. Their names would also match other daemons on this kernel.
fn bpf_objects(lab: &Lab, release: &Release) -> Result<Vec<BpfObject>> {
    let descriptors = format!("/proc/{}/fdinfo", release.pid()?);
    // A descriptor may close meanwhile, which grep counts as a failure.
    let ids = lab
        .command("grep")
        .args(["-rhsE", "^(prog|map)_id:", &descriptors])
        .output()?;
    let ids = String::from_utf8(ids.stdout)?;
    let objects =
        ids.lines()
            .filter_map(|line| line.split_once(':'))
            .map(|(kind, id)| match kind {
                "prog_id" => Ok(BpfObject::Program(id.trim().parse()?)),
                _ => Ok(BpfObject::Map(id.trim().parse()?)),
            });
    objects.collect()
}

impl BpfObject {
    fn exists(&self) -> bool {
        match *self {
            Self::Program(id) => loaded_programs().flatten().any(|it| it.id() == id),
            Self::Map(id) => loaded_maps().flatten().any(|it| it.id() == id),
        }
    }
}
