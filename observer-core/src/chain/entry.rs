//! The gate's entry in the CNI chain. It holds all that the plugin must know without the daemon.

use std::{path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{GateSettings, Strictness, timers::MAX_GATE_TIMEOUT};

/// The entry's `type`, and so the name of the binary.
pub const PLUGIN: &str = "podip-observer";
/// The versions of the CNI specification in which a plugin gets the previous plugin's result.
pub const CNI_VERSIONS: [&str; 5] = ["0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ChainEntry {
    pub socket: PathBuf,
    timeout_ms: u64,
    #[serde(flatten)]
    pub strictness: Strictness,
    /// The file that the daemon wrote the entry to. `None` in an entry that an operator wrote.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<PathBuf>,
}

impl ChainEntry {
    pub fn new(settings: &GateSettings, socket: PathBuf) -> Self {
        Self {
            socket,
            timeout_ms: settings.timeout.as_millis() as u64,
            strictness: settings.strictness.clone(),
            file: None,
        }
    }

    /// `None` for another plugin's configuration. A malformed entry of ours gets an empty socket
    /// path, so that it never [works like](Self::works_like) a valid one.
    pub fn parse(plugin: &str) -> Option<Self> {
        #[derive(Deserialize)]
        struct Typed {
            r#type: String,
        }
        let typed: Typed = serde_json::from_str(plugin).ok()?;
        let malformed = |_| Self::new(&GateSettings::default(), PathBuf::new());
        (typed.r#type == PLUGIN).then(|| serde_json::from_str(plugin).unwrap_or_else(malformed))
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_millis(self.timeout_ms).min(MAX_GATE_TIMEOUT)
    }

    /// Timeouts are not compared, so that changing one needs no change to the CNI's template. The
    /// shorter of the two applies.
    pub fn works_like(&self, other: &Self) -> bool {
        self.socket == other.socket && self.strictness.works_like(&other.strictness)
    }

    /// Whether a runtime that has loaded this entry is up to date. Only an operator's entry may
    /// have another timeout.
    pub fn is_in_effect_for(&self, wanted: &Self) -> bool {
        self.works_like(wanted) && (self.file.is_none() || self.timeout_ms == wanted.timeout_ms)
    }

    pub(super) fn in_file(&self, directory: &str, path: &str) -> Self {
        Self {
            file: Some(PathBuf::from(directory).join(path)),
            ..self.clone()
        }
    }

    pub(super) fn to_json(&self) -> String {
        let mut entry = json!(self);
        entry["type"] = PLUGIN.into();
        entry["capabilities"] = json!({"io.kubernetes.cri.pod-annotations": true});
        entry.sort_all_objects();
        entry.to_string()
    }
}
