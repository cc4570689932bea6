//! Any CNI configuration, read only for which plugins it runs. Runtimes take its keys in any letter case.

use serde_json::Value;

pub const ISTIO_PLUGIN: &str = "istio-cni";

pub struct Network(Value);

impl Network {
    pub fn parse(text: &str) -> serde_json::Result<Self> {
        serde_json::from_str(text).map(Self)
    }

    /// The network's name, which is also the name of the directory for its drop-ins.
    pub fn name(&self) -> Option<&str> {
        field("name", &self.0)?.as_str()
    }

    /// The type of a configuration's single plugin. `None` for a list.
    pub fn lone_plugin(&self) -> Option<&str> {
        field("type", &self.0)?.as_str()
    }

    /// The plugins that the runtime itself runs, not counting drop-ins.
    pub(super) fn plugins(&self) -> impl Iterator<Item = &str> {
        let listed = field("plugins", &self.0).and_then(Value::as_array);
        let listed = listed.into_iter().flatten();
        (listed.filter_map(|it| field("type", it)?.as_str())).chain(self.lone_plugin())
    }

    /// Searches at any depth, since thin Multus embeds a copy of the list that it runs.
    pub fn has_istio(&self) -> bool {
        strings_under("type", &self.0).contains(&ISTIO_PLUGIN)
    }

    /// The name of the file whose list thick Multus runs.
    pub fn delegate(&self) -> Option<&str> {
        let path = strings_under("clusterNetwork", &self.0).pop()?;
        path.rsplit('/').next()
    }
}

fn field<'a>(key: &str, value: &'a Value) -> Option<&'a Value> {
    let mut fields = value.as_object()?.iter();
    Some(fields.find(|(name, _)| name.eq_ignore_ascii_case(key))?.1)
}

fn strings_under<'a>(key: &str, value: &'a Value) -> Vec<&'a str> {
    let in_field = |(name, value): (&String, &'a Value)| match value.as_str() {
        Some(text) if name.eq_ignore_ascii_case(key) => vec![text],
        _ => strings_under(key, value),
    };
    match value {
        Value::Object(fields) => fields.iter().flat_map(in_field).collect(),
        Value::Array(items) => items.iter().flat_map(|it| strings_under(key, it)).collect(),
        _ => Vec::new(),
    }
}
