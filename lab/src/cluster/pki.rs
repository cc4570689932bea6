//! A lab's certificates and kubeconfigs.

use std::path::Path;

use anyhow::Result;
use machine::options::{APISERVER_IP, FIRST_NODE, GATEWAY_IP, Identity, SECOND_NODE};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose,
};
use serde_json::{Value, json};

/// Writes `ca.crt`, `NAME.crt` and `NAME.key` for `server`, `service-account` and every user, and
/// `USER.kubeconfig`.
pub fn create(dir: &Path) -> Result<()> {
    let mut ca = subject("lab-ca", None, &[])?;
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    ca.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate()?)?;
    tools::write(&dir.join("ca.crt"), ca.pem())?;
    let issue = |name: &str, subject: CertificateParams| {
        let key = KeyPair::generate()?;
        tools::write(&dir.join(format!("{name}.key")), key.serialize_pem())?;
        tools::write(
            &dir.join(format!("{name}.crt")),
            subject.signed_by(&key, &ca)?.pem(),
        )
    };

    let fixed = [
        "kubernetes.default.svc",
        "127.0.0.1",
        APISERVER_IP,
        GATEWAY_IP,
    ];
    let hosts = [&fixed[..], &FIRST_NODE.ips, &SECOND_NODE.ips].concat();
    issue("server", subject("lab", None, &hosts)?)?;
    issue("service-account", subject("service-account", None, &[])?)?;
    let kubelet = |node: Identity| {
        (
            kubelet_user(node),
            format!("system:node:{}", node.name),
            Some("system:nodes"),
        )
    };
    let controller = |name| (name, format!("system:{name}"), None);
    for (user, name, group) in [
        ("admin", "admin".into(), Some("system:masters")),
        kubelet(FIRST_NODE),
        kubelet(SECOND_NODE),
        controller("kube-controller-manager"),
        controller("kube-scheduler"),
    ] {
        issue(user, subject(&name, group, &[])?)?;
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

fn subject(name: &str, group: Option<&str>, hosts: &[&str]) -> Result<CertificateParams> {
    let hosts: Vec<_> = hosts.iter().map(|host| (*host).to_owned()).collect();
    let mut subject = CertificateParams::new(hosts)?;
    subject.distinguished_name.push(DnType::CommonName, name);
    if let Some(group) = group {
        subject
            .distinguished_name
            .push(DnType::OrganizationName, group);
    }
    Ok(subject)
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
