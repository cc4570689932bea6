//! How the gate joins and leaves the CNI chain: from the files in the runtime's configuration
//! directory to the files that should be there. The adapter writes only those that differ.

mod entry;
mod list;
mod network;
mod rejoins;

use std::collections::BTreeMap;

use self::list::List;
pub use self::{
    entry::{CNI_VERSIONS, ChainEntry, PLUGIN},
    network::{ISTIO_PLUGIN, Network},
    rejoins::Rejoins,
};

/// In a directory named after the network. It sorts last, since drop-ins run in that order.
pub const DROP_IN: &str = "zz-podip-observer.conf";
/// A lone `X.conf` cannot be chained to, so it is set aside as `X.conf.podip-observer`, and a list
/// that wraps it takes its place. If its owner writes `X.conf` again, that sorts first, and wins.
const SET_ASIDE: &str = ".podip-observer";
const WRAPPER: &str = ".podip-observer.conflist";

/// By their paths below the directory.
pub type Files = BTreeMap<String, File>;

#[derive(Clone, Debug, PartialEq)]
pub struct File {
    pub text: String,
    pub mode: u32,
}

/// What the gate must know of the node besides the files.
pub struct Host<'a> {
    pub conf_dir: &'a str,
    pub bin_dir: &'a str,
    pub loads_drop_ins: bool,
    pub conf_dir_outlives_reboot: bool,
    pub bin_dir_outlives_reboot: bool,
    /// Whether the runtime will find our binary, given the name of the list's first plugin.
    pub finds_plugin_beside: &'a dyn Fn(&str) -> bool,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Obstacle {
    #[error(
        "{0} holds no CNI configuration; install the CNI, or name its directory with --cni-conf-dir"
    )]
    NoList(String),
    #[error(
        "{file} is not a CNI configuration: {cause}; the gate joins once its owner has mended it"
    )]
    Malformed { file: String, cause: String },
    #[error(
        "{file} has the cniVersion {version:?}, which the gate does not speak; set one of {}",
        CNI_VERSIONS.join(", ")
    )]
    Version { file: String, version: String },
    #[error(
        "the runtime does not look for plugins in {directory}; set --cni-bin-dir to the directory that holds {plugin}"
    )]
    BinDir { directory: String, plugin: String },
    #[error(
        "{0} is lost at a reboot, after which the gate's entry would fail every pod; move it to persistent storage"
    )]
    VolatileBinDir(String),
    #[error(
        "the gate cannot be strict, as its entry would not outlive a reboot; make this the last plugin in the template that the CNI writes {file} from: {entry}"
    )]
    CannotBeStrict { file: String, entry: String },
    #[error(
        "the gate's entry in {file} differs from the daemon's settings; make it {entry} in the template that the CNI writes that file from"
    )]
    OtherEntry { file: String, entry: String },
}

/// Whether the adapter is to read this file of the directory itself.
pub fn is_relevant(name: &str) -> bool {
    is_network(name) || name.ends_with(SET_ASIDE)
}

/// A runtime uses the first of these in the order of their names.
pub fn is_network(path: &str) -> bool {
    let extensions = [".conf", ".conflist", ".json"];
    !path.contains('/') && extensions.iter().any(|it| path.ends_with(it))
}

fn is_drop_in(path: &str) -> bool {
    path.split_once('/')
        .is_some_and(|(_, name)| name == DROP_IN)
}

/// containerd loads them from 2.1 on, and CRI-O from 1.36. `runtime` is its name and version.
pub fn loads_drop_ins(runtime: &str) -> bool {
    let (name, version) = runtime.split_once(' ').unwrap_or_default();
    let mut numbers = version
        .trim_start_matches('v')
        .split(|it: char| !it.is_ascii_digit());
    let mut number = || numbers.next()?.parse::<u32>().ok();
    let version = number().zip(number());
    match name {
        "containerd" => version >= Some((2, 1)),
        "cri-o" => version >= Some((1, 36)),
        _ => false,
    }
}

/// The files without the gate, byte for byte as they were before it joined.
pub fn leave(files: &Files) -> Files {
    without_entries(files, |_| true)
}

fn without_entries(files: &Files, goes: impl Fn(&ChainEntry) -> bool) -> Files {
    let mut kept = Files::new();
    for (path, file) in files {
        if let Some(original) = path.strip_suffix(SET_ASIDE) {
            kept.entry(original.into()).or_insert_with(|| file.clone());
        } else if !is_drop_in(path) && !path.ends_with(WRAPPER) {
            let mut file = file.clone();
            while let Some(text) = (List::parse(&file.text).ok()).and_then(|it| it.without(&goes)) {
                file.text = text;
            }
            kept.insert(path.clone(), file);
        }
    }
    kept
}

/// The files with the gate in the chain. With an obstacle, they are what should be there meanwhile.
pub fn join(files: &Files, entry: &ChainEntry, host: &Host) -> (Files, Result<(), Obstacle>) {
    let is_strict = entry.strictness.strict;
    // An operator's entry is not ours to change, unless the gate has been turned down.
    let theirs = without_entries(files, |it| {
        it.file.is_some() || (it.strictness.strict && !is_strict)
    });
    match add_entry(theirs.clone(), files, entry, host) {
        Ok(joined) => (joined, Ok(())),
        Err(obstacle) if is_strict => (files.clone(), Err(obstacle)),
        // An installer is at work, and a drop-in should be there when it has finished.
        Err(obstacle @ (Obstacle::NoList(_) | Obstacle::Malformed { .. })) => {
            let mut files = files.clone();
            files.extend(drop_ins(files.keys(), entry, host));
            (files, Err(obstacle))
        }
        Err(obstacle) => (theirs, Err(obstacle)),
    }
}

fn add_entry(
    mut files: Files,
    present: &Files,
    entry: &ChainEntry,
    host: &Host,
) -> Result<Files, Obstacle> {
    let in_use = files.iter().find(|(path, _)| is_network(path));
    let (name, own) = in_use.ok_or_else(|| Obstacle::NoList(host.conf_dir.into()))?;
    let (name, own) = (name.clone(), own.clone());
    let file = format!("{}/{name}", host.conf_dir);
    let is_lone = !name.ends_with(".conflist");
    let malformed = |cause: serde_json::Error| Obstacle::Malformed {
        file: file.clone(),
        cause: cause.to_string(),
    };
    let text = match is_lone {
        true => list::wrap(&own.text).map_err(malformed)?,
        false => own.text.clone(),
    };
    let list = List::parse(&text).map_err(malformed)?;

    if let Some(version) = list.unspoken_version() {
        return Err(Obstacle::Version { file, version });
    }
    if !(host.finds_plugin_beside)(&list.first_plugin()) {
        return Err(Obstacle::BinDir {
            directory: host.bin_dir.into(),
            plugin: list.first_plugin(),
        });
    }
    let is_strict = entry.strictness.strict;
    if !host.bin_dir_outlives_reboot && (host.conf_dir_outlives_reboot || is_strict) {
        return Err(Obstacle::VolatileBinDir(host.bin_dir.into()));
    }
    let printed = entry.to_json();
    if let Some(theirs) = list.entry() {
        return match theirs.works_like(entry) {
            true => Ok(files),
            false => Err(Obstacle::OtherEntry {
                file,
                entry: printed,
            }),
        };
    }

    let drop_in_directory = (list.drop_in_directory()).filter(|_| host.loads_drop_ins && !is_lone);
    if is_strict && !(drop_in_directory.is_some() && host.conf_dir_outlives_reboot) {
        return Err(Obstacle::CannotBeStrict {
            file,
            entry: printed,
        });
    }
    if let Some(directory) = drop_in_directory {
        // Those of other networks stay, in case the installer goes back to one.
        let path = format!("{directory}/{DROP_IN}");
        files.extend(drop_ins(present.keys().chain([&path]), entry, host));
        return Ok(files);
    }
    let mut joined = name.clone();
    if is_lone {
        joined += WRAPPER;
        files.remove(&name);
        files.insert(name + SET_ASIDE, own.clone());
    }
    let text = list.with(&entry.in_file(host.conf_dir, &joined));
    files.insert(joined, File { text, ..own });
    Ok(files)
}

fn drop_ins<'a>(paths: impl Iterator<Item = &'a String>, entry: &ChainEntry, host: &Host) -> Files {
    let drop_in = |path: &String| {
        let text = entry.in_file(host.conf_dir, path).to_json() + "\n";
        (path.clone(), File { text, mode: 0o600 })
    };
    paths.filter(|path| is_drop_in(path)).map(drop_in).collect()
}
