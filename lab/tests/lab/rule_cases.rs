//! One table of cases for both forms of the admission rules, on a real apiserver and with kubelet's
//! credentials. No write may fail.

use std::cell::Cell;

use anyhow::Result;
use lab::{
    BUSYBOX_IMAGE, CLAIM, Kubernetes, Lab, NODE_NAME, Namespace, Options, POD_IPS, Pod, PodSpec,
    Rules, SANDBOX_CONDITION, Setting, merge, wait_until,
};
use serde_json::{Value, json};
use tools::chart::NAME;

use crate::copied_pods::what_matches_a_copied_receipt_goes_with_it;
use crate::installs::tests;
use crate::kubelet_writes::{ip_fields, patch_as_kubelet, with_kubelet_frozen};

tests! {
    the_webhook_gets_every_case_right: judge(Lab::shared()?, Rules::in_webhook_for),
    the_policies_get_every_case_right: {
        let lab = Lab::start(Setting::Current.of(Options::default()))?;
        judge(&lab, |lab, account| Rules::as_policies(lab, "v1", account))
    },
    full_matrix_the_beta_policies_get_every_case_right: judge_policies(Kubernetes::V1_34, "v1beta1"),
    full_matrix_the_alpha_policies_get_every_case_right: judge_policies(Kubernetes::V1_33, "v1alpha1"),
}

const EARLY: &[&str] = &["10.9.0.1", "fd00:9::1"];
const OLD: &[&str] = &["10.9.0.2", "fd00:9::2"];
const OTHER: &[&str] = &["10.9.0.3", "fd00:9::3"];
const NONE: &[&str] = &[];
const UNSCHEDULED: &str = "unscheduled";

/// A status in the making. By default a Pending pod that has no sandbox, container or IP.
#[derive(Clone)]
struct Status(Value);

impl Status {
    fn new() -> Self {
        let conditions = json!([{"type": SANDBOX_CONDITION}, {"type": "Ready", "status": "False"}]);
        let status = Self(json!({"phase": "Pending", "conditions": conditions}));
        status
            .sandbox("False", Some(1))
            .waiting("ContainerCreating")
    }

    /// `since` is the minute at which the condition last changed.
    fn sandbox(mut self, status: &str, since: Option<u8>) -> Self {
        let since = since.map(|minute| format!("2026-01-01T00:{minute:02}:00Z"));
        self.0["conditions"][0] =
            json!({"type": SANDBOX_CONDITION, "status": status, "lastTransitionTime": since});
        self
    }

    fn waiting(self, reason: &str) -> Self {
        self.container(json!({"state": {"waiting": {"reason": reason}}}))
    }

    fn started(self, restarts: u8, state: &str) -> Self {
        let id = format!("containerd://{restarts}");
        let container = json!({"containerID": id, "restartCount": restarts, "state": {state: {}}});
        self.container(container).with(json!({"phase": "Running"}))
    }

    fn container(self, mut container: Value) -> Self {
        merge(
            &mut container,
            &json!({"name": "main", "image": BUSYBOX_IMAGE}),
        );
        self.with(json!({"containerStatuses": [container]}))
    }

    fn ready(mut self) -> Self {
        self.0["conditions"][1]["status"] = "True".into();
        self
    }

    fn ips(self, ips: &[&str]) -> Self {
        self.with(ip_fields(ips))
    }

    fn with(mut self, fields: Value) -> Self {
        merge(&mut self.0, &fields);
        self
    }
}

fn claim(reason: &str, ips: &[&str], progress: u8, keeps: u8) -> Value {
    let (ips, old) = (ips.join(","), OLD.join(","));
    let message = format!("sandbox=s ips={ips} replaced={old} progress={progress} keeps={keeps}");
    json!({"type": CLAIM, "status": "True", "reason": reason, "message": message})
}

/// Pods of the node whose status only the test writes.
struct Bench<'a> {
    lab: &'a Lab,
    pods: Namespace<'a>,
    count: Cell<u32>,
}

impl Bench<'_> {
    fn pod(&self, changes: Value, status: &Status, claim: &Value) -> Result<Pod> {
        let name = format!("pod-{}", self.count.replace(self.count.get() + 1));
        let on_node = PodSpec::new(&name).spec(json!({"nodeName": NODE_NAME}));
        self.pods.create(on_node.merge(changes))?;
        let mut status = status.0.clone();
        if let Some(conditions) = status["conditions"]
            .as_array_mut()
            .filter(|_| !claim.is_null())
        {
            conditions.insert(0, claim.clone());
        }
        let path = self.pods.path(&format!("pods/{name}/status"));
        self.lab
            .api()
            .patch(&path, &json!({"status": status}))
            .map(Pod)
    }

    fn claimed(&self, status: &Status, claim: &Value) -> Result<Pod> {
        self.pod(json!({}), status, claim)
    }

    /// Like kubelet, it replaces the whole status but for the claim.
    fn write(&self, pod: &Pod, status: &Status) -> Result<Pod> {
        let mut status = status.0.clone();
        let claim = self.pods.get(pod.name())?.condition(CLAIM).clone();
        if let Some(conditions) = status["conditions"]
            .as_array_mut()
            .filter(|_| !claim.is_null())
        {
            conditions.insert(0, claim);
        }
        status["$patch"] = "replace".into();
        patch_as_kubelet(self.lab, pod, &json!({"status": status}))
    }
}

fn judge_policies(kubernetes: Kubernetes, version: &str) -> Result<()> {
    let mut lab = Lab::start(Options {
        kubernetes,
        ..Options::default()
    })?;
    lab.serve_mutating_policies(&[version])?;
    judge(&lab, |lab, account| {
        Rules::as_policies(lab, version, account)
    })
}

fn judge<'a>(lab: &'a Lab, apply: impl Fn(&'a Lab, &str) -> Result<Rules<'a>>) -> Result<()> {
    let pods = lab.namespace("cases")?;
    pods.create(PodSpec::new(UNSCHEDULED).spec(json!({"schedulerName": "nobody"})))?;
    let rules = apply(lab, "agent")?;
    only_the_named_account_may_set_a_receipt(lab, &pods)?;
    drop(rules);

    let _rules = apply(lab, NAME)?;
    our_own_name_may_set_a_receipt_from_any_namespace(lab, &pods)?;
    what_matches_a_copied_receipt_goes_with_it(lab, &pods)?;
    with_kubelet_frozen(lab, || {
        // It drops first, so kubelet never starts these pods.
        let bench = Bench {
            lab,
            pods,
            count: Cell::default(),
        };
        host_network_pods_follow_their_node(&bench)?;
        a_status_that_undoes_the_claim_loses(&bench)?;
        any_other_status_wins(&bench)?;
        a_claim_lapses_unless_kubelet_only_repeats_itself(&bench)?;
        annotations_go_with_the_last_keep(&bench)?;
        a_receipt_from_kubelet_is_stripped(&bench)
    })?
}

fn a_status_that_undoes_the_claim_loses(bench: &Bench) -> Result<()> {
    let new = Status::new;
    let announced = || new().sandbox("True", Some(2));
    let running = || announced().started(0, "running");
    let killed = || new().started(0, "terminated");
    let one_old = &[EARLY[0], OLD[1]][..];
    // The stored status and its progress, the claimed IPs, kubelet's status and its progress.
    for (case, before, progress, ips, written, next) in [
        ("no IP yet", new(), 0, EARLY, new(), 0),
        ("one family", new(), 0, &EARLY[..1], new(), 0),
        ("an announced sandbox", new(), 0, EARLY, announced(), 0),
        ("the old IPs", killed(), 2, EARLY, killed().ips(OLD), 2),
        (
            "one of the old IPs",
            killed(),
            2,
            EARLY,
            killed().ips(one_old),
            2,
        ),
        (
            "Ready with the old IPs",
            running(),
            2,
            EARLY,
            running().ready().ips(OLD),
            2,
        ),
        (
            "a write that was held up",
            new(),
            0,
            EARLY,
            killed().ips(OLD),
            2,
        ),
        (
            "a crash loop",
            new().waiting("CrashLoopBackOff"),
            1,
            EARLY,
            new().ips(OLD),
            0,
        ),
        ("released IPs", killed(), 2, NONE, killed().ips(OLD), 2),
        (
            "released IPs, announced",
            killed(),
            2,
            NONE,
            running().ips(OLD),
            2,
        ),
    ] {
        let pod = bench.claimed(&before.ips(ips), &claim("Claimed", ips, progress, 3))?;
        let after = bench.write(&pod, &written)?;
        assert_eq!(after.ips(), ips, "{case}");
        assert_eq!(
            after["status"]["podIP"].as_str(),
            ips.first().copied(),
            "{case}"
        );
        assert!(!after.is_ready(), "{case}");
        let spent = claim("Claimed", ips, next, 2);
        assert_eq!(
            after.condition(CLAIM)["message"],
            spent["message"],
            "{case}"
        );
    }

    let slow_to_go = json!({"spec": {"terminationGracePeriodSeconds": 300}});
    let huge = json!({"metadata": {"annotations": {"notes": "x".repeat(250_000)}}});
    for changes in [slow_to_go, huge] {
        let is_deleting = changes["spec"].is_object();
        let pod = bench.pod(changes, &new().ips(EARLY), &claim("Claimed", EARLY, 0, 3))?;
        if is_deleting {
            bench.pods.delete(pod.name())?;
        }
        assert_eq!(bench.write(&pod, &new())?.ips(), EARLY);
    }
    Ok(())
}

fn any_other_status_wins(bench: &Bench) -> Result<()> {
    let new = Status::new;
    let running = |restarts| new().sandbox("True", Some(2)).started(restarts, "running");
    let (early, open) = (|| new().ips(EARLY), || claim("Claimed", EARLY, 0, 3));
    let taken_back = claim("Claimed", NONE, 2, 3);
    let malformed = |message: &str| json!({"type": CLAIM, "status": "True", "message": message});
    let head = format!("sandbox=s ips={} replaced=", EARLY.join(","));
    for (case, before, claim, written) in [
        (
            "the claimed IPs",
            early(),
            open(),
            running(0).ready().ips(EARLY),
        ),
        (
            "another sandbox's IPs",
            early(),
            open(),
            running(0).ready().ips(OTHER),
        ),
        (
            "a finished pod",
            early(),
            open(),
            new().with(json!({"phase": "Failed"})),
        ),
        ("a closed claim", running(0).ips(EARLY), open(), new()),
        (
            "a failed pull",
            early().waiting("ErrImagePull"),
            open(),
            new(),
        ),
        ("no keeps", early(), claim("Renewed", EARLY, 0, 0), new()),
        ("a claim on other IPs", new().ips(OTHER), open(), new()),
        ("no claim", early(), Value::Null, new()),
        (
            "released IPs in a new sandbox",
            running(0),
            taken_back.clone(),
            running(1).ips(OLD),
        ),
        ("no IP after released ones", running(0), taken_back, new()),
        (
            "no message",
            early(),
            json!({"type": CLAIM, "status": "True"}),
            new(),
        ),
        ("a cut message", early(), malformed(&head), new()),
        (
            "endless keeps",
            early(),
            malformed(&format!("{head} progress=0 keeps=99")),
            new(),
        ),
        (
            "keeps in words",
            early(),
            malformed(&format!("{head} progress=0 keeps=two")),
            new(),
        ),
        (
            "a trial that is stored",
            early(),
            claim("Trial", OTHER, 0, 3),
            new(),
        ),
    ] {
        let pod = bench.claimed(&before, &claim)?;
        let after = bench.write(&pod, &written)?;
        let sent = Pod(json!({"status": written.0}));
        assert_eq!(
            (after.ips(), after.is_ready()),
            (sent.ips(), sent.is_ready()),
            "{case}"
        );
        assert_eq!(after.condition(CLAIM), pod.condition(CLAIM), "{case}");
    }

    let pod = bench.claimed(&early(), &open())?;
    let path = bench.pods.path(&format!("pods/{}/status", pod.name()));
    let by_admin = bench
        .lab
        .api()
        .patch(&path, &json!({"status": ip_fields(NONE)}))?;
    assert!(!Pod(by_admin).has_ip());
    Ok(())
}

fn a_claim_lapses_unless_kubelet_only_repeats_itself(bench: &Bench) -> Result<()> {
    let new = Status::new;
    // After the rule has been at it, a condition that is false has no time.
    let (kept, rebooted) = (new().sandbox("False", None), new().sandbox("False", None));
    let announced = |minute| new().sandbox("True", Some(minute));
    for (case, reason, before, written, is_free) in [
        (
            "a claim that was never renewed",
            "Claimed",
            &kept,
            new(),
            false,
        ),
        ("a repeat", "Renewed", &kept, new(), true),
        (
            "a repeated announcement",
            "Renewed",
            &announced(2),
            announced(2),
            true,
        ),
        ("a reboot", "Renewed", &kept, rebooted, false),
        ("a lost sandbox", "Renewed", &announced(2), new(), false),
        (
            "another sandbox",
            "Renewed",
            &announced(2),
            announced(3),
            false,
        ),
        (
            "another reason",
            "Renewed",
            &kept,
            new().waiting("PodInitializing"),
            false,
        ),
    ] {
        let pod = bench.claimed(&before.clone().ips(EARLY), &claim(reason, EARLY, 0, 3))?;
        let versions: Result<Vec<_>> = (0..4).map(|_| bench.write(&pod, &written)).collect();
        let versions = versions?;
        let shown = Vec::from_iter(versions.iter().map(Pod::has_ip));
        assert_eq!(shown, [true, true, true, is_free], "{case}");
        let is_stored_again = versions[1]["metadata"] != versions[2]["metadata"];
        assert_eq!(is_stored_again, !is_free, "{case}");
    }
    Ok(())
}

fn annotations_go_with_the_last_keep(bench: &Bench) -> Result<()> {
    let others = json!({"vpc.amazonaws.com/pod-ips": OTHER[0], "owner": "web-team"});
    let mut all = json!({"cni.projectcalico.org/podIP": EARLY[1], "cni.projectcalico.org/podIPs": EARLY.join(",")});
    merge(&mut all, &others);
    let annotated = json!({"metadata": {"annotations": all}});
    let early = Status::new().ips(EARLY);
    let pod = bench.pod(annotated, &early, &claim("Claimed", EARLY, 0, 2))?;
    for left in [all, others] {
        let after = bench.write(&pod, &Status::new())?;
        assert!(after.has_ip());
        assert_eq!(after["metadata"]["annotations"], left);
    }
    Ok(())
}

fn host_network_pods_follow_their_node(bench: &Bench) -> Result<()> {
    let on_node_network = json!({"spec": {"hostNetwork": true}});
    let pod = bench.pod(on_node_network, &Status::new(), &Value::Null)?;
    let write = |ips: &[&str], node: &[&str]| -> Result<_> {
        let node = ip_fields(node);
        let node = json!({"hostIP": node["podIP"], "hostIPs": node["podIPs"]});
        Ok(bench.write(&pod, &Status::new().ips(ips).with(node))?.ips())
    };
    wait_until("the rule to be enforced", || {
        Ok(write(EARLY, OTHER)? == OTHER)
    })?;
    assert_eq!(write(EARLY, &OTHER[..1])?, OTHER[..1]);
    assert_eq!(write(&EARLY[..1], OTHER)?, OTHER);
    assert_eq!(write(EARLY, NONE)?, EARLY);
    assert_eq!(write(NONE, OTHER)?, NONE);
    Ok(())
}

/// Kubelet's writes carry no annotations, but its credentials allow them.
fn a_receipt_from_kubelet_is_stripped(bench: &Bench) -> Result<()> {
    let pod = bench.claimed(&Status::new().ips(EARLY), &claim("Claimed", EARLY, 0, 3))?;
    let patch = json!({
        "metadata": {"annotations": {POD_IPS: OTHER.join(",")}},
        "status": ip_fields(NONE),
    });
    let after = patch_as_kubelet(bench.lab, &pod, &patch)?;
    assert_eq!(after.annotated_ips(), NONE);
    assert_eq!(after.ips(), EARLY);
    Ok(())
}

fn only_the_named_account_may_set_a_receipt(lab: &Lab, pods: &Namespace) -> Result<()> {
    for (account, is_daemon) in [
        ("kube-system:agent", true),
        ("kube-system:podip-observer", false),
        ("kube-system:team-podip-observer", false),
        ("kube-system:team-agent", false),
        ("net:agent", false),
    ] {
        let stays = receipt_stays(lab, pods, account, "status")?;
        assert_eq!(stays, is_daemon, "{account}");
    }
    assert!(!receipt_stays(lab, pods, "kube-system:agent", "")?);
    Ok(())
}

fn our_own_name_may_set_a_receipt_from_any_namespace(lab: &Lab, pods: &Namespace) -> Result<()> {
    assert!(receipt_stays(lab, pods, "net:podip-observer", "status")?);
    assert!(!receipt_stays(lab, pods, "net:podip-observer", "")?);
    assert!(!receipt_stays(lab, pods, "kube-system:agent", "status")?);
    Ok(())
}

/// In a dry run as the service account `NAMESPACE:NAME`.
fn receipt_stays(lab: &Lab, pods: &Namespace, account: &str, subresource: &str) -> Result<bool> {
    let patch = json!({"metadata": {"annotations": {POD_IPS: OTHER[0]}}});
    let answer = lab.kubectl(&[
        "patch",
        &format!("pod/{UNSCHEDULED}"),
        &format!("--namespace={}", pods.name),
        &format!("--subresource={subresource}"),
        &format!("--patch={patch}"),
        &format!("--as=system:serviceaccount:{account}"),
        "--as-group=system:masters",
        "--dry-run=server",
        "--output=json",
    ])?;
    Ok(!Pod(serde_json::from_str(&answer)?).receipt().is_empty())
}
