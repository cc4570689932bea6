//! Only the second node's engine is late, so `verify` advises the annotation and proves it.

use anyhow::Result;
use lab::engines::{Engine, SlowLink};
use lab::{Lab, deploy, wait_until};
use serde_json::{Value, json};
use tools::chart::items;

use super::{ENGINE_DELAY, follow_advice, helm_test, verify};

const ANNOTATION: &str = "podip-observer/await-peers";
const ONE_POD: [&str; 3] = ["--singles=1", "--burst=0", "--hooks=0"];

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn full_matrix_the_annotation_is_advised_and_then_proven() -> Result<()> {
    let lab = &Lab::start(Engine::KubeRouter.lab_options())?;
    let link = SlowLink::open(lab)?;
    let _engines = Engine::KubeRouter.start_with_late_node(lab, &link)?;
    let release = deploy::install(lab, &json!({}))?;
    release.wait_protected()?;
    link.set_delay(ENGINE_DELAY);

    let advice = verify(lab, &ONE_POD, 1)?;
    assert_eq!(advice["verdict"], "engine-slow");
    assert_eq!(advice["annotation"], ANNOTATION);
    // On a busy machine the first node is late too, which adds a timeout.
    let values = items(&advice["set"]).filter_map(Value::as_str);
    assert_eq!(
        Vec::from_iter(values.filter(|it| !it.starts_with("gate.timeout="))),
        [
            "gate.enabled=true",
            "gate.awaitPeers=true",
            "gate.engine=kube-router"
        ]
    );
    follow_advice(lab, &release, &advice)?;

    let each_pace = [
        "--singles=1",
        "--burst=3",
        "--hooks=1",
        "--namespace=default",
    ];
    let proof = verify(lab, &each_pace, 0)?;
    assert_eq!(proof["verdict"], "working-with-peers");
    assert_eq!(proof["annotation"], ANNOTATION);
    let far = Vec::from_iter(items(&proof["rows"]).filter(|it| it["peers"] == "other-node"));
    assert_eq!(far.len(), 3);
    for row in far {
        assert_ne!(row["with"]["dropped"], 0);
        assert_eq!(row["withPeers"]["clients"], row["with"]["clients"]);
        assert_eq!(row["withPeers"]["dropped"], 0);
    }

    let log = helm_test(lab)?;
    assert!(
        log.contains("Working, but only for annotated pods"),
        "{log}"
    );
    a_user_who_may_not_make_services_gets_the_advice_unproven(lab)
}

fn a_user_who_may_not_make_services_gets_the_advice_unproven(lab: &Lab) -> Result<()> {
    for line in [
        "create clusterrole tester --verb=get,list,create,deletecollection \
         --resource=nodes,pods,networkpolicies,serviceaccounts,events",
        "create clusterrolebinding tester --clusterrole=tester --user=tester",
    ] {
        lab.kubectl(&Vec::from_iter(line.split(' ')))?;
    }
    let list = ["get", "nodes", "--as=tester"];
    wait_until("the role to count", || Ok(lab.kubectl(&list).is_ok()))?;
    let flags = [&ONE_POD[..], &["--as=tester", "--namespace=default"]].concat();
    let report = verify(lab, &flags, 1)?;
    assert_eq!(report["annotation"], ANNOTATION);
    assert_eq!(report["set"], json!([]));
    assert!(report["message"].to_string().contains("needs a Service"));
    Ok(())
}
