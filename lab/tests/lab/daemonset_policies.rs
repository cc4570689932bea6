//! What the daemon's own token may write, and what others may write in its name.

use anyhow::{Context, Result, bail};
use lab::deploy::{self, Release};
use lab::{Api, Lab, NODE_IPS, NODE_IPV4, NODE_NAME, Pod, PodSpec, Refusal, wait_until};
use serde_json::{Value, json};
use tools::chart::{NAME, NAMESPACE, items};

const IPS: &str = "podip-observer/pod-ips";
const SANDBOX: &str = "podip-observer/sandbox-id";
const OPT_OUT: &str = "podip-observer/publish";
const CALICO_IP: &str = "cni.projectcalico.org/podIP";
const CALICO_IPS: &str = "cni.projectcalico.org/podIPs";
const AWS: &str = "vpc.amazonaws.com/pod-ips";

/// Succeeds if a request was refused for `cause`, or accepted where there is none.
pub fn expect(answer: Result<Value>, cause: Option<&str>) -> Result<()> {
    let names = |error: &anyhow::Error, cause| {
        error
            .downcast_ref::<Refusal>()
            .is_some_and(|it| it.message.contains(cause))
    };
    match (answer, cause) {
        (Ok(_), None) => Ok(()),
        (Ok(_), Some(cause)) => bail!("accepted, not refused with {cause:?}"),
        (Err(error), Some(cause)) if names(&error, cause) => Ok(()),
        (Err(error), _) => Err(error.context(format!("expected {cause:?}"))),
    }
}

/// A client with the token that kubelet mounted in the daemon's pod.
pub fn as_the_daemon(lab: &Lab, release: &Release) -> Result<Api> {
    let pod = release.pod()?;
    let volume = items(&pod["spec"]["volumes"]).find(|volume| volume["projected"].is_object());
    let volume = volume
        .and_then(|it| it["name"].as_str())
        .context("no token")?;
    let volumes = format!("/var/lib/kubelet/pods/{}/volumes", pod.uid());
    let token = lab.read_file(format!("{volumes}/kubernetes.io~projected/{volume}/token"))?;
    Ok(lab.api().with_token(&token))
}

fn annotate(key: &str, value: impl Into<Value>) -> Value {
    json!({"metadata": {"annotations": {key: value.into()}}})
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_daemons_token_is_confined_to_its_node_and_its_modes() -> Result<()> {
    let lab = Lab::shared()?;
    let release = deploy::install(lab, &json!({}))?;
    let daemon = as_the_daemon(lab, &release)?;
    let pods = lab.namespace("confined")?;
    pods.run(
        PodSpec::new("here")
            .label("app", "web")
            .annotation("owner", "web-team"),
    )?;
    pods.create(PodSpec::new("elsewhere").spec(json!({"nodeName": "other"})))?;
    pods.create(PodSpec::new("unscheduled").spec(json!({"schedulerName": "nobody"})))?;
    let write = |who: &Api, pod: &str, patch: &Value, cause: Option<&str>| {
        let path = pods.path(&format!("pods/{pod}/status?dryRun=All"));
        expect(who.patch(&path, patch), cause).with_context(|| format!("{patch} on {pod}"))
    };
    let set_ip = json!({"status": {"podIP": "10.244.3.3", "podIPs": [{"ip": "10.244.3.3"}]}});

    let foreign = Some("its own node");
    wait_until("confinement to apply", || {
        write(&daemon, "elsewhere", &set_ip, foreign).map(|()| true)
    })?;
    write(&daemon, "unscheduled", &set_ip, foreign)?;
    for (kind, host, cause) in [
        ("Pod", NODE_NAME, None),
        ("Pod", "other", foreign),
        ("Service", NODE_NAME, foreign),
    ] {
        let event = json!({
            "metadata": {"name": "event"},
            "involvedObject": {"kind": kind, "namespace": pods.name, "name": "here"},
            "source": {"component": NAME, "host": host},
        });
        let create = || daemon.create(&pods.path("events?dryRun=All"), &event);
        wait_until("the policy on Events", || {
            expect(create(), cause).map(|()| true)
        })?;
    }
    let of_no_node = lab.kubectl(&["create", "token", NAME, "--namespace", NAMESPACE])?;
    for pod in ["here", "unscheduled"] {
        write(&lab.api().with_token(&of_no_node), pod, &set_ip, foreign)?;
    }

    let metadata = |fields| (json!({"metadata": fields}), "no metadata");
    let status = |fields| (json!({"status": fields}), "no status field");
    for (patch, cause) in [
        metadata(json!({"labels": {"app": "db"}})),
        metadata(json!({"labels": null})),
        metadata(json!({"finalizers": ["example.com/hold"]})),
        status(json!({"phase": "Failed"})),
        (json!({"status": {"conditions": null}}), "no condition"),
        status(json!({"nominatedNodeName": "other"})),
        status(json!({"hostIP": "10.9.9.9", "hostIPs": [{"ip": "10.9.9.9"}]})),
        status(json!({"hostIPs": [{"ip": NODE_IPV4}]})),
        status(json!({"hostIP": null, "hostIPs": null})),
        (annotate("owner", "db-team"), "no annotation"),
        (annotate("owner", Value::Null), "no annotation"),
        (annotate(OPT_OUT, "false"), "no annotation"),
    ] {
        write(&daemon, "here", &patch, Some(cause))?;
    }
    pods.wait_latest("here", "be ready", Pod::is_ready)?;
    pods.create(PodSpec::new("starting").held())?;
    pods.wait_latest("starting", "be reported", |pod| {
        pod.condition("Ready").is_object()
    })?;
    for (pod, kind, status, cause) in [
        ("here", "Ready", "False", None),
        ("starting", "Ready", "True", Some("no condition")),
        ("here", "ContainersReady", "False", Some("no condition")),
        ("here", "lab/gate", "True", Some("no condition")),
    ] {
        let mut conditions =
            Vec::from_iter(items(&pods.get(pod)?["status"]["conditions"]).cloned());
        match conditions.iter_mut().find(|it| it["type"] == kind) {
            Some(condition) => condition["status"] = status.into(),
            None => conditions.push(json!({"type": kind, "status": status})),
        }
        write(
            &daemon,
            pod,
            &json!({"status": {"conditions": conditions}}),
            cause,
        )?;
    }
    for answer in [
        daemon.patch(&pods.path("pods/here"), &annotate(IPS, "10.244.3.3")),
        daemon.delete(&pods.path("pods/here")).map(Value::from),
        daemon.get(&pods.path("secrets")),
        daemon.get(&format!("/api/v1/nodes/{NODE_NAME}")),
    ] {
        expect(answer, Some("cannot"))?;
    }

    // As before kubelet's first write. Kubelet may put them back at any time.
    let fill_host_ips = |cause| {
        let status = pods.path("pods/here/status");
        let absent = json!({"status": {"hostIP": null, "hostIPs": null}});
        lab.api().patch(&status, &absent)?;
        let filled = json!({"status": {"hostIP": "10.9.9.9", "hostIPs": [{"ip": "10.9.9.9"}]}});
        write(&daemon, "here", &filled, cause)
    };
    let calico = json!({"publish": ["calico"]});
    let aws_and_follow = json!({"publish": ["status", "aws"], "followHostIP": true});
    for (mut values, may_set_ip, keys) in [
        (json!({}), true, &[IPS, SANDBOX, CALICO_IP, CALICO_IPS][..]),
        (json!({"publish": ["status"]}), true, &[IPS, SANDBOX]),
        (calico, false, &[IPS, SANDBOX, CALICO_IP, CALICO_IPS]),
        (aws_and_follow, true, &[IPS, SANDBOX, NODE_IPS, AWS]),
    ] {
        // The pod stays, and its token with it.
        values["updateStrategy"] = json!({"type": "OnDelete"});
        release.upgrade(&values)?;
        wait_until(&format!("the policy for {values}"), || {
            let cause = (!may_set_ip).then_some("no status field");
            write(&daemon, "here", &set_ip, cause)?;
            fill_host_ips(cause)?;
            for key in [IPS, SANDBOX, NODE_IPS, CALICO_IP, CALICO_IPS, AWS] {
                let cause = (!keys.contains(&key)).then_some("no annotation");
                write(&daemon, "here", &annotate(key, "10.244.3.3"), cause)?;
            }
            Ok(true)
        })?;
    }
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn forged_annotations_are_stripped_and_the_opt_out_is_not() -> Result<()> {
    let lab = Lab::shared()?;
    let release = deploy::install(lab, &json!({"publish": ["auto", "annotation"]}))?;
    release.wait_protected()?;
    let pods = lab.namespace("forged")?;
    let forged = |name| {
        let spec = PodSpec::new(name)
            .annotation(IPS, "10.9.9.9")
            .annotation(SANDBOX, "mine");
        spec.annotation(NODE_IPS, "10.9.9.9")
            .annotation("owner", "web-team")
    };
    wait_until("stripping to apply", || {
        let created = lab
            .api()
            .create(&pods.path("pods?dryRun=All"), &forged("web").0)?;
        Ok(created["metadata"]["annotations"][IPS].is_null())
    })?;

    let private = pods.create(forged("private").annotation(OPT_OUT, "false"))?;
    assert_eq!(
        private["metadata"]["annotations"],
        json!({OPT_OUT: "false", "owner": "web-team"})
    );
    let changed = lab
        .api()
        .patch(&pods.path("pods/private"), &annotate(OPT_OUT, "true"))?;
    assert_eq!(changed["metadata"]["annotations"][OPT_OUT], "true");

    // The daemon's own annotation stands, whoever tries to change it and through whichever path.
    pods.create(forged("web").held())?;
    let ips = pods.own_view("web")?.ips.join(",");
    pods.wait_latest("web", "be annotated", |pod| {
        pod.annotation(IPS) == Some(&ips)
    })?;
    for path in ["pods/web", "pods/web/status"] {
        let patch = json!({"metadata": {"annotations": {IPS: "10.9.9.9", NODE_IPS: "10.9.9.9", "path": path}}});
        let annotations = &lab.api().patch(&pods.path(path), &patch)?["metadata"]["annotations"];
        assert_eq!(annotations[IPS], ips);
        assert_eq!(annotations[NODE_IPS], Value::Null);
        assert_eq!(annotations["path"], path);
    }
    let removed = lab
        .api()
        .patch(&pods.path("pods/web/status"), &annotate(IPS, Value::Null))?;
    assert_eq!(removed["metadata"]["annotations"][IPS], Value::Null);
    Ok(())
}
