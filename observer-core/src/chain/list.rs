//! A CNI configuration list. It is edited as text, so that taking the entry out restores every byte.

use std::ops::Range;

use serde::Deserialize;
use serde_json::{Error, Value, value::RawValue};

use super::{CNI_VERSIONS, ChainEntry, Network};

/// The plugins that may come after the gate, although its call counts as the end of a pod's set-up.
/// They change no address, and work even if the pod's IP is published already. Linkerd's installer
/// insists on the last place.
const MAY_FOLLOW: [&str; 3] = ["linkerd-cni", "portmap", "bandwidth"];

pub struct List<'a> {
    text: &'a str,
    fields: Fields<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Fields<'a> {
    name: String,
    #[serde(default)]
    cni_version: String,
    #[serde(default)]
    cni_versions: Vec<String>,
    /// A boolean, or a string that spells one.
    #[serde(default)]
    load_only_inlined_plugins: Value,
    /// Empty if all of the list's plugins are drop-ins.
    #[serde(default, borrow)]
    plugins: Vec<&'a RawValue>,
}

impl<'a> List<'a> {
    pub fn parse(text: &'a str) -> Result<Self, Error> {
        let fields = serde_json::from_str(text)?;
        Ok(Self { text, fields })
    }

    /// A version that the runtime may use and the gate does not support. An old runtime uses
    /// `cniVersion`, and a new one the highest that it knows from that and `cniVersions`.
    pub fn unsupported_version(&self) -> Option<String> {
        let own = &self.fields.cni_version;
        let higher = self.fields.cni_versions.iter().filter(|it| *it > own);
        let mut versions = [own].into_iter().chain(higher);
        versions
            .find(|it| !CNI_VERSIONS.contains(&it.as_str()))
            .cloned()
    }

    pub fn first_plugin(&self) -> Option<String> {
        plugin_name(self.fields.plugins.first()?)
    }

    /// `None` if the list takes no drop-ins, or if its name is not safe as a directory's name.
    pub fn drop_in_directory(&self) -> Option<&str> {
        let inlined_only = self.fields.load_only_inlined_plugins.to_string();
        let name = self.fields.name.as_str();
        let is_plain = name.starts_with(char::is_alphanumeric) && !name.contains('/');
        (is_plain && !inlined_only.trim_matches('"').eq_ignore_ascii_case("true")).then_some(name)
    }

    pub fn entry(&self) -> Option<ChainEntry> {
        (self.fields.plugins.iter()).find_map(|plugin| ChainEntry::parse(plugin.get()))
    }

    /// Whether the list has this entry and no other of ours, followed only by plugins in
    /// [`MAY_FOLLOW`].
    pub fn ends_in(&self, entry: &ChainEntry) -> bool {
        let may_follow =
            |it: &RawValue| plugin_name(it).is_some_and(|it| MAY_FOLLOW.contains(&&*it));
        let last = self.fields.plugins.iter().rfind(|it| !may_follow(it));
        let ours = (self.fields.plugins.iter()).filter_map(|it| ChainEntry::parse(it.get()));
        ours.count() == 1 && last.and_then(|it| ChainEntry::parse(it.get())).as_ref() == Some(entry)
    }

    /// The text with the entry appended. `None` if the list has no plugins.
    pub fn with(&self, entry: &ChainEntry) -> Option<String> {
        let last = self.fields.plugins.len().checked_sub(1)?;
        let (head, tail) = self.text.split_at(self.span(last).end);
        Some(format!("{head},\n    {}{tail}", entry.to_json()))
    }

    /// The text without the first entry that `should_remove` picks, or `None` if it picks none. The
    /// list's first plugin is never removed.
    pub fn without(&self, should_remove: impl Fn(&ChainEntry) -> bool) -> Option<String> {
        let mut plugins = self.fields.plugins.iter().enumerate().skip(1);
        let (index, _) = plugins.find(|(_, plugin)| {
            ChainEntry::parse(plugin.get()).is_some_and(|it| should_remove(&it))
        })?;
        let mut text = self.text.to_owned();
        text.replace_range(self.span(index - 1).end..self.span(index).end, "");
        Some(text)
    }

    /// A plugin's byte range in the text. Each raw plugin is a slice of the text, so its address
    /// gives its offset.
    fn span(&self, index: usize) -> Range<usize> {
        let plugin = self.fields.plugins[index].get();
        let start = plugin.as_ptr().addr() - self.text.as_ptr().addr();
        start..start + plugin.len()
    }
}

fn plugin_name(plugin: &RawValue) -> Option<String> {
    Some(Network::parse(plugin.get()).ok()?.lone_plugin()?.to_owned())
}
