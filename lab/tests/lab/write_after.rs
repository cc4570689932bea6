//! CNI plugins that no write may overtake: Istio's, and one that updates the pod itself, at the
//! version that it read before assigning.

use anyhow::Result;
use lab::{Lab, POD_FROM_CNI_ARGS, Pod, PodSpec, ScriptedCni, Step, wait_for, wait_until};
use serde_json::{Value, json};

use crate::scene::Scene;

const PLUGINS_KEY: &str = "example.com/network";

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn by_default_the_early_write_makes_the_plugins_update_conflict() -> Result<()> {
    let cni = Lab::shared()?.scripted_cni()?;
    let scene = Scene::new("conflict", &[])?;
    start_until_assigned(&scene, &cni, "web")?;
    scene.wait_first("web", "show an IP", Pod::has_ip)?;

    update_and_finish(&scene, &cni, "web")?;

    let failure = wait_for(
        "the sandbox to fail",
        || Ok(sandbox_failures(&scene)?.pop()),
    )?;
    assert!(failure.to_string().contains("modified"), "{failure}");
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn writing_after_set_up_loses_no_sandbox_and_keeps_the_socket_early() -> Result<()> {
    let cni = Lab::shared()?.scripted_cni()?;
    let scene = Scene::new("set-up", &["--write-after", "set-up"])?;
    let names = ["web-0", "web-1", "web-2", "web-3"];
    let mut early = Vec::new();
    for name in names {
        start_until_assigned(&scene, &cni, name)?;
        early.push(scene.wait_record(name, |record| record.ips().len() == 2)?);
    }
    scene.catch_up()?;

    for name in names {
        assert_eq!(scene.daemon_writes(name)?.len(), 0, "{name}");
        update_and_finish(&scene, &cni, name)?;
    }

    for (name, early) in names.into_iter().zip(early) {
        let own = scene.own_view(name)?;
        // The hook is held, so this is the daemon's write.
        let record = scene.wait_published(name, &own.ips)?;
        assert_eq!((early.ips(), early.sandbox()), (own.ips, record.sandbox()));
        assert_eq!(scene.get(name)?.annotation(PLUGINS_KEY), Some("ready"));
    }
    assert_eq!(sandbox_failures(&scene)?, Vec::<Value>::new());
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn by_default_nothing_is_written_while_istios_plugin_runs() -> Result<()> {
    let lab = Lab::shared()?;
    let script = format!(
        r#"{POD_FROM_CNI_ARGS}
        case $CNI_COMMAND.$pod in ADD.first | ADD.after-restart) touch /run/istio.$pod; esac
        while [ $CNI_COMMAND = ADD -a -e /run/istio.$pod ]; do sleep 0.05; done
        exec /opt/cni/bin/tuning"#
    );
    lab.install_plugin("istio-cni", &script)?;
    let mut with_istio = lab.default_conflist();
    with_istio["plugins"] = json!([with_istio["plugins"][0], {"type": "istio-cni"}]);
    let unused = "/etc/cni/net.d/99-unused.conflist";
    lab.write_file(unused, 0o644, with_istio.to_string())?;
    let _conflist = lab.swap_conflist(&lab.default_conflist())?;
    let mut scene = Scene::new("istio", &[])?;
    let writes_after = |scene: &Scene, expected: &str| {
        wait_until(expected, || {
            Ok(scene.daemon.json(&["status"])?["found"]["writeAfter"]["value"] == expected)
        })
    };
    writes_after(&scene, "address")?;
    lab.remove_file(unused)?;

    // Nothing waits for the daemon to notice: the first pod of the new chain, and that of a new daemon.
    lab.write_conflist(&with_istio)?;
    for name in ["first", "after-restart"] {
        scene.create(PodSpec::new(name).held())?;
        let running = format!("/run/istio.{name}");
        wait_until("Istio's plugin to run", || {
            lab.read_file(&running).map(|_| true)
        })?;
        let early = scene.wait_record(name, |record| record.ips().len() == 2)?;
        scene.catch_up()?;
        assert_eq!(scene.daemon_writes(name)?.len(), 0, "{name}");
        lab.remove_file(&running)?;
        assert_eq!(scene.wait_early(name)?.pod.ips(), early.ips());
        scene.crash_daemon()?;
    }

    lab.write_conflist(&lab.default_conflist())?;
    writes_after(&scene, "address")
}

/// Creates a pod whose plugin reads it, assigns its addresses and then pauses.
fn start_until_assigned(scene: &Scene, cni: &ScriptedCni, name: &str) -> Result<()> {
    cni.pause(name, Step::BeforeAddress, "")?;
    cni.pause(name, Step::AfterAddress, "")?;
    scene.create(PodSpec::new(name).held())?;
    // Kubelet's own first write would conflict just as well.
    scene.wait_first(name, "be reported by kubelet", |pod| {
        pod.condition(lab::SANDBOX_CONDITION).is_object()
    })?;
    let read = format!(
        "version=$({} get pod $pod --output=jsonpath={{.metadata.resourceVersion}} </dev/null)",
        kubectl(scene)
    );
    cni.go_on(name, Step::BeforeAddress, &read)?;
    cni.wait_paused(name, Step::AfterAddress)
}

fn update_and_finish(scene: &Scene, cni: &ScriptedCni, name: &str) -> Result<()> {
    let update = format!(
        "{} annotate pod $pod --resource-version=$version {PLUGINS_KEY}=ready >&2 || exit 1",
        kubectl(scene)
    );
    cni.go_on(name, Step::AfterAddress, &update)
}

/// The plugin inherits the runtime's variables, and with them the lab's kubeconfig.
fn kubectl(scene: &Scene) -> String {
    format!("kubectl --namespace={}", scene.name)
}

fn sandbox_failures(scene: &Scene) -> Result<Vec<Value>> {
    let events = scene.path("events?fieldSelector=reason=FailedCreatePodSandBox");
    scene.lab.api().list(&events)
}
