//! Which list the gate joins, and how: by a drop-in, by an entry at its end, or by the operator's entry.

use super::{
    ChainEntry, DROP_IN, File, Files, Host, Network, Obstacle, files::is_drop_in, is_network,
    leaving::without_entries, list::List, set_aside,
};

const ACCEPT_VOLATILE: &str = "gate.requirePersistence=false accepts that";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Joined {
    pub drop_in: Option<String>,
    /// The file of the joined list, if thick Multus runs that list instead of the runtime.
    pub delegate: Option<String>,
    /// Why a strict entry would not outlive a reboot, and the cure.
    pub persistence_problem: Option<String>,
    /// How a pod can get around a strict entry, and the cure.
    pub bypass_problem: Option<String>,
}

/// Returns the files as they should be with the gate in the chain. If there is an obstacle, they
/// are the files that should be there until it is gone.
pub fn join(found: &Files, entry: &ChainEntry, host: &Host) -> (Files, Result<Joined, Obstacle>) {
    let mut present = set_aside::put_back(found, host.is_alive);
    let is_strict = entry.strictness.strict;
    // An operator's entry is left alone, unless it is strict and the gate no longer is.
    let without_ours = without_entries(present.clone(), |it| {
        it.file.is_some() || (it.strictness.strict && !is_strict)
    });
    let joining = Joining {
        present: &present,
        without_ours: &without_ours,
        entry,
        host,
    };
    match joining.add_entry() {
        Ok((files, joined)) => (files, Ok(joined)),
        // An installer is probably rewriting the files. Keep the drop-ins for when it has finished.
        Err(obstacle @ (Obstacle::NoList(_) | Obstacle::Malformed { .. })) => {
            let drop_ins = joining.drop_ins(host.last_drop_in.cloned());
            present.extend(drop_ins);
            (present, Err(obstacle))
        }
        Err(obstacle) if is_strict => (present, Err(obstacle)),
        Err(obstacle) => (without_ours, Err(obstacle)),
    }
}

struct Joining<'a> {
    present: &'a Files,
    /// The same files without the entries that a daemon has made.
    without_ours: &'a Files,
    entry: &'a ChainEntry,
    host: &'a Host<'a>,
}

impl Joining<'_> {
    fn add_entry(&self) -> Result<(Files, Joined), Obstacle> {
        let in_use = self.network_in_use()?;
        let name = self.list_run_by(in_use)?;
        let list = List::parse(self.text(name)?).map_err(|cause| self.malformed(name, cause))?;
        self.check_compatibility(name, &list)?;

        let mut files = self.without_ours.clone();
        let mut joined = Joined::default();
        let outlives_reboot = if let Some(operators) = list.entry() {
            if !operators.works_like(self.entry) {
                let (file, entry) = (self.path(name), self.entry.to_json());
                return Err(Obstacle::OtherEntry { file, entry });
            }
            true
        } else if let Some(drop_in) = self.drop_in_for(&list) {
            let others = self.drop_ins_for_other_choices();
            files.extend(self.drop_ins(others.chain([drop_in.clone()])));
            joined.drop_in = Some(drop_in);
            self.host.conf_dir_outlives_reboot
        } else {
            files.insert(name.clone(), self.list_with_entry(name, &list)?);
            // The CNI rewrites its list at boot, which drops the entry.
            false
        };
        joined.delegate = (name != in_use).then(|| name.clone());
        if self.entry.strictness.strict {
            joined.persistence_problem = if !self.host.bin_dir_outlives_reboot {
                Some(self.volatile_binary_problem())
            } else if !outlives_reboot {
                Some(self.volatile_entry_problem(name))
            } else {
                None
            };
            joined.bypass_problem = (name != in_use).then(|| self.bypass_problem(in_use));
        }
        Ok((files, joined))
    }

    fn network_in_use(&self) -> Result<&String, Obstacle> {
        let networks = || {
            self.without_ours
                .iter()
                .filter(|(path, _)| is_network(path))
        };
        let can_run = |file: &File| {
            let has_all = |it: Network| it.plugins().all(self.host.has_plugin);
            !self.host.runtime.chooses_network || Network::parse(&file.text).is_ok_and(has_all)
        };
        let in_use = (networks().find(|(_, file)| can_run(file))).or(networks().next());
        let (name, _) = in_use.ok_or_else(|| Obstacle::NoList(self.host.conf_dir.into()))?;
        Ok(name)
    }

    /// The list that the runtime runs through this file: the file itself, or thick Multus's
    /// delegate. A lone plugin cannot be joined by adding a list that sorts before it, since thin
    /// Multus would delegate to that list.
    fn list_run_by<'a>(&'a self, name: &'a String) -> Result<&'a String, Obstacle> {
        if is_list(name) {
            return Ok(name);
        }
        let lone = Network::parse(self.text(name)?).map_err(|cause| self.malformed(name, cause))?;
        let delegate = lone
            .delegate()
            .and_then(|it| self.without_ours.get_key_value(it));
        let delegate = delegate.map(|(name, _)| name).filter(|it| is_list(it));
        delegate.ok_or_else(|| Obstacle::LonePlugin(self.path(name)))
    }

    fn check_compatibility(&self, name: &str, list: &List) -> Result<(), Obstacle> {
        let host = self.host;
        if let Some(version) = list.unsupported_version() {
            let file = self.path(name);
            return Err(Obstacle::Version { file, version });
        }
        let plugin = list.first_plugin();
        let is_beside_it = || plugin.as_deref().is_none_or(host.has_plugin);
        if !host.searches_bin_dir.unwrap_or_else(is_beside_it) {
            return Err(Obstacle::BinDir {
                directory: host.bin_dir.into(),
                plugin: plugin.unwrap_or("the other plugins".into()),
            });
        }
        if host.conf_dir_outlives_reboot && !host.bin_dir_outlives_reboot {
            return Err(Obstacle::VolatileBinDir(host.bin_dir.into()));
        }
        Ok(())
    }

    fn drop_in_for(&self, list: &List) -> Option<String> {
        let directory = (list.drop_in_directory()).filter(|_| self.host.runtime.loads_drop_ins)?;
        Some(format!("{directory}/{DROP_IN}"))
    }

    /// A runtime that chooses its network does not say which it chose, so every candidate gets a
    /// drop-in.
    fn drop_ins_for_other_choices(&self) -> impl Iterator<Item = String> {
        let lists = self
            .without_ours
            .values()
            .flat_map(|it| List::parse(&it.text));
        lists
            .filter(|it| self.host.runtime.chooses_network && it.unsupported_version().is_none())
            .filter(|it| it.entry().is_none())
            .filter_map(|it| self.drop_in_for(&it))
    }

    /// Existing drop-ins of other networks are kept, in case the installer goes back to one of
    /// them.
    fn drop_ins(&self, wanted: impl IntoIterator<Item = String>) -> Files {
        let present = self.present.keys().filter(|it| is_drop_in(it)).cloned();
        let drop_in = |path: String| {
            let file = File {
                text: self.entry.in_file(self.host.conf_dir, &path).to_json() + "\n",
                mode: 0o600,
                fault: None,
            };
            (path, file)
        };
        present.chain(wanted).map(drop_in).collect()
    }

    fn list_with_entry(&self, name: &str, list: &List) -> Result<File, Obstacle> {
        let (present, entry) = (
            &self.present[name],
            self.entry.in_file(self.host.conf_dir, name),
        );
        if List::parse(&present.text).is_ok_and(|it| it.ends_in(&entry)) {
            return Ok(present.clone());
        }
        let text = (list.with(&entry)).ok_or_else(|| self.malformed(name, "it has no plugins"))?;
        Ok(File {
            text,
            ..present.clone()
        })
    }

    fn volatile_binary_problem(&self) -> String {
        format!(
            "the gate holds, but its binary in {} would not outlive a reboot, after which pods \
             pass until the daemon is back; {ACCEPT_VOLATILE}",
            self.host.bin_dir
        )
    }

    fn volatile_entry_problem(&self, name: &str) -> String {
        format!(
            "the gate holds, but its entry would not outlive a reboot, after which pods pass \
             until the daemon is back; {ACCEPT_VOLATILE}; to cure it, make this the last plugin \
             in the template that the CNI writes {} from: {}",
            self.path(name),
            self.entry.to_json()
        )
    }

    fn bypass_problem(&self, multus: &str) -> String {
        format!(
            "the gate holds behind Multus, but a pod with the annotation \
             v1.multus-cni.io/default-network gets a network without it; deny that annotation, or \
             put the plugin of {} into a list that sorts before it, such as 00-multus-list.conflist",
            self.path(multus)
        )
    }

    fn text(&self, name: &str) -> Result<&str, Obstacle> {
        let file = &self.without_ours[name];
        (file.fault.as_ref()).map_or(Ok(&file.text), |cause| Err(self.malformed(name, cause)))
    }

    fn malformed(&self, name: &str, cause: impl ToString) -> Obstacle {
        let (file, cause) = (self.path(name), cause.to_string());
        Obstacle::Malformed { file, cause }
    }

    fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.host.conf_dir)
    }
}

fn is_list(name: &str) -> bool {
    name.ends_with(".conflist")
}
