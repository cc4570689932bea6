//! Local stand-ins for the images that the suite's pods ask for.

use std::fs;
use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};
use tools::oci::{self, Archive};
use tools::{Architecture, Suite};

use crate::cluster::Lab;
use crate::cluster::software::{IDLE, add_busybox};

const WEB_ROOT: &str = "usr/share/nginx/html";

/// The suite reads where its images are from this file. It then asks no registry outside the lab.
pub fn registries() -> Value {
    let keys = [
        "promoterE2eRegistry",
        "buildImageRegistry",
        "invalidRegistry",
        "gcEtcdRegistry",
        "gcRegistry",
        "sigStorageRegistry",
        "privateRegistry",
        "dockerLibraryRegistry",
        "cloudProviderGcpRegistry",
    ];
    keys.into_iter().map(|key| (key, "localhost/e2e")).collect()
}

/// Imports a stand-in for each image that has one. `names` has one name in each line.
pub fn import(lab: &Lab, names: &str, agnhost: &Path) -> Result<()> {
    let archive = lab.path("stand-in.tar");
    for name in names.lines() {
        let mut layer = Archive::default();
        let serve = format!("httpd -h /{WEB_ROOT}; {IDLE}");
        let mut config = match name.rsplit(['/', ':']).nth(1) {
            Some("agnhost") => {
                add_agnhost(&mut layer, agnhost)?;
                json!({"Entrypoint": ["/agnhost"], "Cmd": ["pause"]})
            }
            Some("busybox") => json!({"Cmd": ["sh"]}),
            Some("nginx") => {
                layer.file(&format!("{WEB_ROOT}/index.html"), 0o644, b"It works.\n")?;
                json!({"Cmd": ["sh", "-c", serve]})
            }
            Some("nonewprivs") => {
                layer.file("agnhost", 0o4755, &fs::read(agnhost)?)?;
                json!({"Cmd": ["/agnhost", "nonewprivs"]})
            }
            Some("nonroot") => json!({"Cmd": ["sh"], "User": "1234"}),
            Some("pause") => json!({"Entrypoint": ["sh", "-c", IDLE], "User": "65535:65535"}),
            _ => continue,
        };
        add_busybox(&mut layer, Architecture::HOST)?;
        config["Env"] = json!(["PATH=/usr/bin:/bin"]);
        let layers = [(Architecture::HOST, layer.finish()?)];
        oci::write_image(&archive, name, &layers, &config)?;
        lab.import_image(&archive)?;
    }
    Ok(())
}

/// With the tools and the certificate that tests expect beside it.
fn add_agnhost(layer: &mut Archive, agnhost: &Path) -> Result<()> {
    let suite = Suite::Named("bookworm");
    layer.tree(&tools::debian_self_contained("e2e-shell", suite, &["bash", "curl"])?.root)?;
    layer.file("agnhost", 0o755, &fs::read(agnhost)?)?;
    layer.symlink("agnhost-2", "agnhost")?;
    let server = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
    layer.file("localhost.crt", 0o644, server.cert.pem().as_bytes())?;
    let key = server.signing_key.serialize_pem();
    layer.file("localhost.key", 0o644, key.as_bytes())
}
