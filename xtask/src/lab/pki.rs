//! A lab's certificates and kubeconfigs.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};

use super::options::{APISERVER_IP, FIRST_NODE, GATEWAY_IP, Identity, SECOND_NODE};
use crate::tools;

/// Writes `NAME.crt` and `NAME.key` for `ca`, `server`, `service-account` and every user, and
/// `USER.kubeconfig`.
pub fn create(dir: &Path) -> Result<()> {
    fs::create_dir_all(dir)?;
    let certificate = |name: &str, subject: &str, options: &str| {
        let fixed = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30";
        let line = format!("{fixed} -subj {subject} -keyout {name}.key -out {name}.crt {options}");
        tools::run(
            Command::new("openssl")
                .args(line.split_whitespace())
                .current_dir(dir),
        )
    };
    let leaf = "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE";
    let ips = [
        &["127.0.0.1", APISERVER_IP, GATEWAY_IP][..],
        &FIRST_NODE.ips,
        &SECOND_NODE.ips,
    ]
    .concat()
    .join(",IP:");
    let kubelet = |node: Identity| format!("/O=system:nodes/CN=system:node:{}", node.name);
    let names = format!("subjectAltName=DNS:kubernetes.default.svc,IP:{ips}");
    certificate("ca", "/CN=lab-ca", "-addext keyUsage=keyCertSign")?;
    certificate("service-account", "/CN=service-account", "")?;
    certificate("server", "/CN=lab", &format!("{leaf} -addext {names}"))?;
    for (user, subject) in [
        ("admin", "/O=system:masters/CN=admin"),
        (kubelet_user(FIRST_NODE), &kubelet(FIRST_NODE)),
        (kubelet_user(SECOND_NODE), &kubelet(SECOND_NODE)),
        (
            "kube-controller-manager",
            "/CN=system:kube-controller-manager",
        ),
        ("kube-scheduler", "/CN=system:kube-scheduler"),
    ] {
        certificate(user, subject, leaf)?;
        let credentials = json!({
            "client-certificate": dir.join(format!("{user}.crt")),
            "client-key": dir.join(format!("{user}.key")),
        });
        tools::write(
            &dir.join(format!("{user}.kubeconfig")),
            kubeconfig(dir, &credentials),
        )?;
    }
    Ok(())
}

pub fn kubelet_user(node: Identity) -> &'static str {
    if node == FIRST_NODE {
        "kubelet"
    } else {
        "kubelet-2"
    }
}

pub fn kubeconfig(pki: &Path, credentials: &Value) -> String {
    let cluster = json!({
        "server": format!("https://{APISERVER_IP}"),
        "certificate-authority": pki.join("ca.crt"),
    });
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "user", "user": credentials}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "user"}}],
        "current-context": "lab",
    });
    format!("{config:#}")
}
