//! What the gate must know about the node, besides the CNI configuration files.

pub struct Host<'a> {
    pub conf_dir: &'a str,
    pub bin_dir: &'a str,
    pub runtime: RuntimeTraits,
    pub conf_dir_outlives_reboot: bool,
    pub bin_dir_outlives_reboot: bool,
    /// `None` if the runtime does not name the directories of its plugins.
    pub searches_bin_dir: Option<bool>,
    /// Whether the directory of our binary has a plugin of this name.
    pub has_plugin: &'a dyn Fn(&str) -> bool,
    /// Whether a plugin of this name is still installed, with the daemon that it needs.
    pub is_alive: &'a dyn Fn(&str) -> bool,
    /// The path of the drop-in that the gate last used, in case an installer has emptied the
    /// directory.
    pub last_drop_in: Option<&'a String>,
}

/// How a runtime reads its CNI configuration.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RuntimeTraits {
    pub loads_drop_ins: bool,
    /// The runtime skips a network whose plugins are missing, and its own settings can select any
    /// other.
    pub chooses_network: bool,
}

impl RuntimeTraits {
    /// `runtime` is the runtime's name and version, separated by a space.
    pub fn of(runtime: &str) -> Self {
        let (name, version) = runtime.split_once(' ').unwrap_or_default();
        let mut numbers = version
            .trim_start_matches('v')
            .split(|it: char| !it.is_ascii_digit());
        let mut number = || numbers.next()?.parse::<u32>().ok();
        let version = number().zip(number());
        Self {
            loads_drop_ins: match name {
                "containerd" => version >= Some((2, 1)),
                "cri-o" => version >= Some((1, 33)),
                _ => false,
            },
            chooses_network: name == "cri-o",
        }
    }
}
