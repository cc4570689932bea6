//! A CNI configuration list. It is edited as text, so that taking the entry out restores every byte.

use std::ops::Range;

use serde::{Deserialize, de::Error as _};
use serde_json::{Error, Value, json, value::RawValue};

use super::{CNI_VERSIONS, ChainEntry};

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
    #[serde(borrow)]
    plugins: Vec<&'a RawValue>,
}

/// The list that a runtime makes of a lone plugin's configuration.
pub fn wrap(plugin: &str) -> Result<String, Error> {
    let fields: serde_json::Map<String, Value> = serde_json::from_str(plugin)?;
    if !fields.contains_key("type") {
        return Err(Error::missing_field("type"));
    }
    let field = |name| fields.get(name).cloned().unwrap_or(json!(""));
    let (version, name) = (field("cniVersion"), field("name"));
    Ok(format!(
        "{{\"cniVersion\": {version}, \"name\": {name}, \"plugins\": [\n{plugin}\n]}}\n"
    ))
}

impl<'a> List<'a> {
    pub fn parse(text: &'a str) -> Result<Self, Error> {
        let fields: Fields = serde_json::from_str(text)?;
        if fields.plugins.is_empty() {
            return Err(Error::custom("it has no plugins"));
        }
        Ok(Self { text, fields })
    }

    /// An old runtime uses `cniVersion`, and a new one the highest that it knows of both fields.
    pub fn unspoken_version(&self) -> Option<String> {
        let own = &self.fields.cni_version;
        let higher = self.fields.cni_versions.iter().filter(|it| *it > own);
        let mut versions = [own].into_iter().chain(higher);
        versions
            .find(|it| !CNI_VERSIONS.contains(&it.as_str()))
            .cloned()
    }

    pub fn first_plugin(&self) -> String {
        let plugin: Value = serde_json::from_str(self.fields.plugins[0].get()).unwrap_or_default();
        plugin["type"].as_str().unwrap_or_default().into()
    }

    /// `None` if the list takes no drop-ins, or its name is no plain name for a directory.
    pub fn drop_in_directory(&self) -> Option<&str> {
        let inlined_only = self.fields.load_only_inlined_plugins.to_string();
        let name = self.fields.name.as_str();
        let is_plain = name.starts_with(char::is_alphanumeric) && !name.contains('/');
        (is_plain && !inlined_only.trim_matches('"').eq_ignore_ascii_case("true")).then_some(name)
    }

    pub fn entry(&self) -> Option<ChainEntry> {
        (self.fields.plugins.iter()).find_map(|plugin| ChainEntry::parse(plugin.get()))
    }

    pub fn with(&self, entry: &ChainEntry) -> String {
        let (head, tail) = (self.text).split_at(self.span(self.fields.plugins.len() - 1).end);
        format!("{head},\n    {}{tail}", entry.to_json())
    }

    /// The text without one entry that `goes`, if there is one behind another plugin.
    pub fn without(&self, goes: impl Fn(&ChainEntry) -> bool) -> Option<String> {
        let mut plugins = self.fields.plugins.iter().enumerate().skip(1);
        let (index, _) = plugins
            .find(|(_, plugin)| ChainEntry::parse(plugin.get()).is_some_and(|it| goes(&it)))?;
        let mut text = self.text.to_owned();
        text.replace_range(self.span(index - 1).end..self.span(index).end, "");
        Some(text)
    }

    /// Where a plugin stands in the text, which it is a slice of.
    fn span(&self, index: usize) -> Range<usize> {
        let plugin = self.fields.plugins[index].get();
        let start = plugin.as_ptr().addr() - self.text.as_ptr().addr();
        start..start + plugin.len()
    }
}
