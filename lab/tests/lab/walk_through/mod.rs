//! Follows the manual's own commands on two nodes under kube-router, and checks what its sentences promise.

mod reader;
mod stages;

use anyhow::{Result, ensure};
use lab::engines::Engine;
use lab::{CLAIM, Lab, PodSpec};

use reader::{Block, Reader};

const VALUES: Block = Block::first("install.md", "3. Choose your values");
const INSTALL: Block = Block::first("install.md", "4. Install the chart");
const FLEET: Block = Block::first("install.md", "5. Verify it");
const VERIFY: Block = FLEET.next();
const MONITORING: Block = Block::first("install.md", "6. Turn on monitoring");
const APPLY: Block = Block::first("install.md", "Install with kubectl");
const RENDER: Block = APPLY.next();
const UPGRADE: Block = Block::first("operations.md", "Upgrade");
const UNINSTALL: Block = Block::first("operations.md", "Uninstall");
const DELETE: Block = UNINSTALL.next();

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_install_upgrade_and_uninstall() -> Result<()> {
    let lab = &Lab::start(Engine::KubeRouter.lab_options())?;
    let _engine = Engine::KubeRouter.start(lab)?;
    let reader = &Reader::with_image_and_plugin(lab)?;

    reader.follow(VALUES)?;
    reader.follow(INSTALL)?;
    wait_fleet(reader, "off")?;
    verify(reader)?;

    let refusal = String::from_utf8(reader.attempt(MONITORING)?.stderr)?;
    let expected = r#"no matches for kind "PodMonitor""#;
    ensure!(refusal.contains(expected), "{refusal}");
    reader.follow(UPGRADE)?;
    publishes_early_until(lab, || reader.follow(UNINSTALL))?;

    reader.follow(APPLY)?;
    wait_fleet(reader, "off")?;
    reader.follow(RENDER)?;
    let rendered = reader.read("podip-observer.yaml")?;
    reader.follow(RENDER)?;
    assert_eq!(reader.read("podip-observer.yaml")?, rendered);
    assert!(!rendered.contains("kind: Secret"));
    publishes_early_until(lab, || reader.follow(DELETE))
}

fn publishes_early_until(lab: &Lab, uninstall: impl Fn() -> Result<String>) -> Result<()> {
    let pods = lab.namespace("installed")?;
    pods.create(PodSpec::new("web").held())?;
    pods.wait_early("web")?;
    pods.release("web")?;
    pods.wait_first("web", "run", |pod| pod.is_running())?;

    uninstall()?;
    let web = pods.get("web")?;
    assert!(web.has_ip() && web.condition(CLAIM).is_null(), "{web:?}");
    pods.run(PodSpec::new("later")).map(drop)
}

/// Waits until `fleet` calls both nodes `ok`, with `gate` in the column `GATE`.
fn wait_fleet(reader: &Reader, gate: &str) -> Result<()> {
    let table = reader.wait_to_see(FLEET, "lab-2")?;
    let rows = Vec::from_iter(table.lines().filter(|it| it.starts_with("lab")));
    assert_eq!(rows.len(), 2, "{table}");
    for row in rows {
        for cell in ["ok", gate, "kube-router"] {
            ensure!(row.split_whitespace().any(|it| it == cell), "{table}");
        }
    }
    Ok(())
}

/// A busy machine can lose the race, so advice to wait for the engine is a right answer too.
fn verify(reader: &Reader) -> Result<()> {
    let output = reader.attempt(VERIFY)?;
    let printed = String::from_utf8_lossy(&output.stdout);
    let is_as_promised = match output.status.code() {
        Some(0) => printed.contains("Working: "),
        Some(1) => printed.contains("gate."),
        _ => false,
    };
    ensure!(is_as_promised, "{output:?}");
    Ok(())
}
