//! The CNI configuration that containerd has loaded, from its verbose status. CRI-O does not report
//! it.

use std::path::PathBuf;

use observer_core::PRIMARY_INTERFACE;
use serde::Deserialize;

use crate::host::NamedCniDirs;

pub struct CniStatus {
    pub dirs: NamedCniDirs,
    /// The configuration of each plugin in the primary interface's chain.
    pub plugins: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Loaded {
    plugin_conf_dir: PathBuf,
    plugin_dirs: Vec<PathBuf>,
    networks: Option<Vec<Network>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Network {
    config: List,
    #[serde(rename = "IFName")]
    interface: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct List {
    plugins: Vec<Plugin>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Plugin {
    source: String,
}

impl CniStatus {
    pub fn parse(info: &str) -> Option<Self> {
        let loaded: Loaded = serde_json::from_str(info).ok()?;
        let networks = loaded.networks.into_iter().flatten();
        let primary = networks.filter(|it| it.interface == PRIMARY_INTERFACE);
        let plugins = primary.flat_map(|it| it.config.plugins);
        Some(Self {
            dirs: NamedCniDirs {
                conf: loaded.plugin_conf_dir,
                bins: loaded.plugin_dirs,
            },
            plugins: plugins.map(|it| it.source).collect(),
        })
    }
}
