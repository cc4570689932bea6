//! Controllers that set a pod's annotations to their own liking, again and again.

use anyhow::Result;
use lab::{CLAIM, POD_IPS, Pod, PodSpec, Rules, SANDBOX_CONDITION, SANDBOX_ID, wait_until};
use serde_json::{Value, json};

use crate::scene::Scene;

const CALICO_IPS: &str = "cni.projectcalico.org/podIPs";
/// The first, three to put the annotations back, and one to clear up.
const MOST_WRITES: usize = 5;

/// A pod's name, and the annotations that its controller makes of those that it has.
type Controller = (&'static str, fn(Value) -> Value);

fn only_its_own(_: Value) -> Value {
    json!({"owner": "operator"})
}

fn without(key: &str, mut annotations: Value) -> Value {
    annotations.as_object_mut().map(|all| all.remove(key));
    annotations
}

fn managed(name: &str) -> PodSpec {
    PodSpec::new(name).annotation("owner", "operator").held()
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_default_gives_a_controller_no_annotation_to_object_to() -> Result<()> {
    let scene = Scene::new("unannotated", &[])?;
    let _rules = Rules::in_webhook(scene.lab)?;
    let wanted = managed("web");
    let created = (scene.lab.api()).apply(&scene.path("pods/web"), &wanted.0)?;
    let early = scene.wait_early("web")?.pod;
    scene.release("web")?;
    let running = scene.wait_first("web", "run", Pod::is_running)?.pod;

    for version in scene.history("web") {
        for field in ["annotations", "labels", "generation"] {
            assert_eq!(version.pod["metadata"][field], created["metadata"][field]);
        }
    }
    for pod in [early, running] {
        assert_eq!(pod["status"]["conditions"][0]["type"], CLAIM);
    }
    assert_eq!(scene.ip_writes("web")?, 1);
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn annotations_that_keep_being_removed_cost_a_few_writes_and_the_ip_stays() -> Result<()> {
    let scene = Scene::new("removed", &["--publish", "status,calico"])?;
    let _rules = Rules::in_webhook(scene.lab)?;
    let controllers: [Controller; 4] = [
        ("all", only_its_own),
        ("sandbox", |it| without(SANDBOX_ID, it)),
        ("receipt", |it| without(POD_IPS, it)),
        ("calico", |it| without(CALICO_IPS, it)),
    ];
    fights_end(&scene, &controllers)?;

    // The claim is renewed once the keep rule has overruled two of kubelet's ticks.
    let is_renewed = |pod: &Pod| pod.condition(CLAIM)["reason"] == "Renewed";
    for (name, _) in controllers {
        let kept = scene.wait_latest(name, "have its claim renewed", is_renewed)?;
        let sandbox = kept.pod.condition(SANDBOX_CONDITION);
        assert!(sandbox["status"] == "False" && sandbox["lastTransitionTime"].is_null());
        scene.status_kept(name, Pod::has_ip)?;
    }
    assert_eq!(scene.get("receipt")?.annotation(CALICO_IPS), None);

    let neighbour = scene.start(managed("neighbour"))?.ips().join(",");
    let wanted = managed("neighbour").0;
    let applied = Pod((scene.lab.api()).apply(&scene.path("pods/neighbour"), &wanted)?);
    assert_eq!(applied.annotation(CALICO_IPS), Some(&*neighbour));
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn annotations_that_keep_being_overwritten_cost_a_few_writes() -> Result<()> {
    let overwrites: Controller = ("overwritten", |mut annotations| {
        annotations[POD_IPS] = "10.9.9.9".into();
        annotations
    });
    // The default would remove the wrong annotation, and `calico` mend it.
    for targets in ["auto", "status,calico", "calico"] {
        fights_end(
            &Scene::new("overwritten", &["--publish", targets])?,
            &[overwrites],
        )?;
    }
    Ok(())
}

/// Runs the controllers until the daemon has given way to each, and checks that no write follows.
fn fights_end(scene: &Scene, controllers: &[Controller]) -> Result<()> {
    for (name, _) in controllers {
        scene.create(managed(name))?;
        scene.wait_latest(name, "be published", |pod| pod.receipt().len() == 2)?;
    }
    let reconcile = || {
        for &(name, wanted) in controllers {
            let writes = annotation_writes(scene, name)?;
            assert!(writes <= MOST_WRITES, "{name} has cost {writes} writes");
            let found = scene.get(name)?["metadata"]["annotations"].clone();
            let path = "/metadata/annotations";
            let patch = json!([
                {"op": "test", "path": path, "value": found},
                {"op": "replace", "path": path, "value": wanted(found.clone())},
            ]);
            (scene.lab.api()).patch(&scene.path(&format!("pods/{name}")), &patch)?;
        }
        anyhow::Ok(())
    };
    for (name, _) in controllers {
        wait_until(&format!("explain to name the fight over {name}"), || {
            reconcile()?;
            let story = Value::from(scene.explain(name)?).to_string();
            Ok(story.contains("another program keeps undoing"))
        })?;
    }
    let count_all = || {
        let counts = controllers
            .iter()
            .map(|(name, _)| annotation_writes(scene, name));
        counts.collect::<Result<Vec<_>>>()
    };
    reconcile()?;
    scene.run(PodSpec::new("later"))?;
    let writes = count_all()?;
    eprintln!("the fights took {writes:?} writes");
    reconcile()?;
    scene.run(PodSpec::new("last"))?;
    assert_eq!(count_all()?, writes);

    let status = scene.daemon.json(&["status"])?;
    assert_eq!(
        (&status["ready"], &status["problems"]),
        (&json!(true), &json!([]))
    );
    assert!(scene.daemon.log().contains("another program keeps undoing"));
    Ok(())
}

fn annotation_writes(scene: &Scene, name: &str) -> Result<usize> {
    let writes = scene.daemon_writes(name)?;
    let applied = writes.iter().filter(|write| write.code == 200);
    let annotates = |body: &Value| body.to_string().contains("/metadata/annotations");
    Ok(applied.filter(|write| annotates(&write.body)).count())
}
