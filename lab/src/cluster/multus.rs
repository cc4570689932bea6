//! Multus as a process of the node, with the settings of its own manifests.

use anyhow::Result;
use serde_json::json;

use super::{Lab, Process, from_source, wait_until};

const CONF_DIR: &str = "/etc/cni/net.d";
const CREDENTIALS: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Multus {
    Thick,
    Thin,
    /// Thin, for `cniVersion` 1.0.0, which makes it write a list.
    ThinWithList,
}

impl Multus {
    /// Each deletes it when it is stopped.
    pub fn file(self) -> String {
        let extension = if self == Self::ThinWithList {
            "conflist"
        } else {
            "conf"
        };
        format!("{CONF_DIR}/00-multus.{extension}")
    }

    /// It leaves its account and its binaries, so use a lab of your own.
    pub fn start(self, lab: &Lab) -> Result<Process<'_>> {
        let programs = from_source::multus()?;
        for plugin in ["multus", "multus-shim"] {
            let built = programs.join(plugin);
            lab.run(&["ln", "-sf", &built.to_string_lossy(), "/opt/cni/bin"])?;
        }
        prepare_cluster(lab)?;
        let (program, arguments) = match self {
            Self::Thick => ("multus-daemon", thick_arguments(lab)?),
            Self::Thin | Self::ThinWithList => ("thin_entrypoint", self.thin_arguments()),
        };
        let process = lab.spawn(programs.join(program), |command| {
            (command.args(arguments.split_whitespace()))
                .env("KUBERNETES_SERVICE_HOST", lab.identity().ips[0])
                .env("KUBERNETES_SERVICE_PORT", "443")
                .env("MULTUS_NODE_NAME", lab.identity().name)
        })?;
        wait_until("Multus to write its file", || {
            lab.read_file(self.file()).map(|_| true)
        })?;
        Ok(process)
    }

    fn thin_arguments(self) -> String {
        let version = if self == Self::ThinWithList {
            "--cni-version=1.0.0"
        } else {
            ""
        };
        format!(
            "--cni-conf-dir={CONF_DIR} --multus-autoconfig-dir={CONF_DIR} --cni-bin-dir=/opt/cni/bin \
             --multus-bin-file=/opt/cni/bin/multus --skip-multus-binary-copy \
             --cleanup-config-on-exit {version}"
        )
    }
}

fn thick_arguments(lab: &Lab) -> Result<String> {
    let config = json!({
        "cniVersion": "0.4.0",
        "cniConfigDir": CONF_DIR,
        "multusAutoconfigDir": CONF_DIR,
        "multusConfigFile": "auto",
        "socketDir": "/run/multus/",
    });
    lab.write_file("/run/multus.json", 0o644, config.to_string())?;
    Ok("--config=/run/multus.json".into())
}

/// Its resource, and the credentials that its pod would have.
fn prepare_cluster(lab: &Lab) -> Result<()> {
    if lab.read_file(format!("{CREDENTIALS}/token")).is_ok() {
        return Ok(());
    }
    let (group, plural) = ("k8s.cni.cncf.io", "network-attachment-definitions");
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let definition = json!({
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"plural": plural, "kind": "NetworkAttachmentDefinition"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
        },
    });
    (lab.api).create(
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
        &definition,
    )?;
    let create = |what: &str| {
        lab.kubectl(&Vec::from_iter(
            ["create"].into_iter().chain(what.split(' ')),
        ))
    };
    create("serviceaccount multus")?;
    create(
        "clusterrolebinding multus --clusterrole=cluster-admin --serviceaccount=default:multus",
    )?;
    let authority = std::fs::read(lab.path("pki/ca.crt"))?;
    lab.write_file(format!("{CREDENTIALS}/ca.crt"), 0o644, authority)?;
    lab.write_file(
        format!("{CREDENTIALS}/token"),
        0o600,
        create("token multus")?.trim(),
    )
}
