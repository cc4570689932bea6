//! What unmodified controllers and CoreDNS make of an early IP. docs/controllers.md tells of each story.
//!
//! A pod that has opted out shows what they see with kubelet alone.

mod meddling;

use anyhow::Result;
use lab::{Lab, NODE_IPV4, Namespace, Options, PodSpec, Process, ScriptedCni, Step, wait_until};
use serde_json::{Value, json};
use tools::chart::items;

use crate::installs::Install;
use crate::late_kubelet::{UNREPORTED, keep_kubelet_from_writing};

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn controllers_and_coredns_see_an_early_ip_as_the_manual_says() -> Result<()> {
    let lab = &Install::CurrentChart.start_lab(Options::default())?;
    let _release = Install::CurrentChart.on(lab)?;
    let _coredns = start_coredns(lab)?;
    let cni = &lab.scripted_cni()?;
    let pods = &lab.namespace("controllers")?;
    pods.run(PodSpec::new("settled"))?;

    services_and_dns_know_a_pod_in_its_hook(lab, pods)?;
    a_pending_pod_has_an_ip_before_kubelets_first_status(lab, pods)?;
    a_reused_ip_leaves_its_last_pod(cni, pods)
}

fn opted_out(name: &str) -> PodSpec {
    PodSpec::new(name).annotation("podip-observer/publish", "false")
}

/// It forwards nothing, so no question leaves the lab.
fn start_coredns(lab: &Lab) -> Result<Process<'_>> {
    let program = tools::conda("coredns", &["coredns=1.8.4"])?.join("bin/coredns");
    let (corefile, kubeconfig) = (lab.path("Corefile"), lab.path("pki/admin.kubeconfig"));
    let zone = format!("pods verified\nkubeconfig {}", kubeconfig.display());
    let server = format!("bind {NODE_IPV4}\nkubernetes cluster.local {{\n{zone}\n}}");
    tools::write(&corefile, format!("cluster.local {{\n{server}\n}}\n"))?;
    lab.spawn(program, |command| command.arg("-conf").arg(corefile))
}

fn services_and_dns_know_a_pod_in_its_hook(lab: &Lab, pods: &Namespace) -> Result<()> {
    pods.expose("usual", json!({}))?;
    pods.expose("headless", json!({"clusterIP": "None"}))?;
    let for_peers = json!({"clusterIP": "None", "publishNotReadyAddresses": true});
    pods.expose("peers", for_peers)?;
    for spec in [opted_out("late"), PodSpec::new("early")] {
        pods.create(spec.behind_service().held())?;
    }
    let ipv4_of = |name| anyhow::Ok(pods.own_view(name)?.ips.remove(0));
    let (late, early) = (ipv4_of("late")?, ipv4_of("early")?);
    let resolves = |name: &str, kind: &str, ip: &str| {
        let name = format!("{name}.{}.{kind}.cluster.local", pods.name);
        let answer = pods.exec("settled", &["nslookup", "-type=a", &name, NODE_IPV4]);
        answer.is_ok_and(|it| it.lines().any(|line| line == format!("Address: {ip}")))
    };
    let has_pod_name = |ip: &str| resolves(&ip.replace('.', "-"), "pod", ip);

    for (service, is_ready) in [("usual", false), ("headless", false), ("peers", true)] {
        wait_until(&format!("the early IP in the slice of {service}"), || {
            Ok(endpoints(lab, pods, service)? == json!({&early: is_ready}))
        })?;
    }
    wait_until("CoreDNS to know the early IP", || {
        Ok(has_pod_name(&early) && resolves("peers", "svc", &early))
    })?;
    assert!(!resolves("headless", "svc", &early));
    assert!(!has_pod_name(&late) && !resolves("peers", "svc", &late));

    for name in ["late", "early"] {
        assert_eq!(pods.get(name)?.phase(), "Pending");
        pods.release(name)?;
    }
    wait_until("both pods to be served", || {
        let are_ready = endpoints(lab, pods, "usual")? == json!({&early: true, &late: true});
        Ok(are_ready && has_pod_name(&late) && resolves("headless", "svc", &early))
    })
}

/// Whether each IPv4 endpoint of the Service is ready, by its address.
fn endpoints(lab: &Lab, pods: &Namespace, service: &str) -> Result<Value> {
    let slices = lab.api().list(&format!(
        "/apis/discovery.k8s.io/v1/namespaces/{}/endpointslices\
         ?labelSelector=kubernetes.io/service-name={service}",
        pods.name
    ))?;
    let ipv4 = slices.iter().filter(|it| it["addressType"] == "IPv4");
    let readiness = |endpoint: &Value| {
        let address = endpoint["addresses"][0].as_str()?.to_owned();
        Some((address, endpoint["conditions"]["ready"].clone()))
    };
    Ok(ipv4
        .flat_map(|slice| items(&slice["endpoints"]))
        .filter_map(readiness)
        .collect())
}

fn a_pending_pod_has_an_ip_before_kubelets_first_status(lab: &Lab, pods: &Namespace) -> Result<()> {
    keep_kubelet_from_writing(lab, pods)?;
    pods.create(
        PodSpec::new("unreported")
            .behind_service()
            .label(UNREPORTED, ""),
    )?;
    let pod = pods.wait_early("unreported")?.pod;
    assert!(pod["status"]["containerStatuses"].is_null() && pod["status"]["startTime"].is_null());
    assert!(pod.condition("Ready").is_null());
    assert_eq!(pod["status"]["hostIP"], NODE_IPV4);
    wait_until("an endpoint that is not ready", || {
        Ok(endpoints(lab, pods, "usual")?[&pod.ips()[0]] == false)
    })
}

/// The last owner's next sandbox is held up, so kubelet goes on reporting the IP that it has lost.
fn a_reused_ip_leaves_its_last_pod(cni: &ScriptedCni, pods: &Namespace) -> Result<()> {
    for (last, heir, stays) in [
        (opted_out("kept"), "first-heir", true),
        (PodSpec::new("cleared"), "second-heir", false),
    ] {
        let last = pods.run(last)?;
        cni.pause(last.name(), Step::BeforeAddress, "")?;
        pods.kill_sandbox(last.name())?;
        cni.wait_paused(last.name(), Step::BeforeAddress)?;
        cni.on(
            heir,
            Step::BeforeAddress,
            &ScriptedCni::handing_out(&last.ips()),
        )?;
        assert_eq!(pods.run(PodSpec::new(heir))?.ips(), last.ips());

        wait_until(&format!("the IP of {} to settle", last.name()), || {
            let pod = pods.get(last.name())?;
            Ok(pod.is_running() && (pod.ips() == last.ips()) == stays)
        })?;
        cni.resume(last.name(), Step::BeforeAddress)?;
    }
    Ok(())
}
