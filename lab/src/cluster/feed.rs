//! What a subscriber knows after following `watch -o json`.

use std::collections::BTreeMap;
use std::ops::Deref;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::{Line, Process, parse_time, wait_for};

/// A record from the socket. Index it like JSON for whatever has no method.
#[derive(Clone, Debug, PartialEq)]
pub struct Record(pub Value);

impl Record {
    pub fn ips(&self) -> Vec<String> {
        serde_json::from_value(self["ips"].clone()).unwrap_or_default()
    }

    pub fn sandbox(&self) -> &str {
        self["sandboxId"].as_str().unwrap_or_default()
    }

    pub fn is_confirmed(&self) -> bool {
        self["state"] == "confirmed"
    }

    pub fn is_of(&self, namespace: &str, name: &str) -> bool {
        self["namespace"] == namespace && self["name"] == name
    }
}

impl Deref for Record {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}

/// A running `watch -o json`.
pub struct Feed<'a>(pub Process<'a>);

impl Feed<'_> {
    /// The current records. It is an error if the stream ever broke a promise of the API.
    pub fn records(&self) -> Result<Vec<Record>> {
        let mut records = BTreeMap::<String, Record>::new();
        let mut last_sequence = None;
        for Line { json, .. } in self.0.lines() {
            parse_time(&json["time"])?;
            let sequence = json["sequence"].as_u64();
            ensure!(
                last_sequence.is_none_or(|last| sequence == Some(last + 1)),
                "a gap before {json}"
            );
            if last_sequence.is_some() || json["type"] == "synced" {
                last_sequence = sequence;
            }
            let record = Record(json["record"].clone());
            let before = records.remove(record.sandbox());
            if json["type"] == "upsert" {
                let shares_an_ip =
                    |other: &Record| other.ips().iter().any(|ip| record.ips().contains(ip));
                ensure!(
                    !records.values().any(shares_an_ip),
                    "a second owner in {json}"
                );
                ensure!(!record.ips().is_empty(), "no IP in {json}");
                records.insert(record.sandbox().to_owned(), record);
            } else if json["type"] == "remove" {
                ensure!(
                    before == Some(record),
                    "{json} does not remove what was there: {before:?}"
                );
            }
        }
        Ok(records.into_values().collect())
    }

    /// Every upsert, or every removal, so far.
    pub fn all(&self, kind: &str) -> Vec<Record> {
        let lines = self.0.lines().into_iter();
        lines
            .filter(|line| line.json["type"] == kind)
            .map(|mut line| Record(line.json["record"].take()))
            .collect()
    }

    /// The same for the pods of one name.
    pub fn events(&self, kind: &str, namespace: &str, name: &str) -> Vec<Record> {
        let mut records = self.all(kind);
        records.retain(|record| record.is_of(namespace, name));
        records
    }

    /// Waits until the pod has a record that satisfies `wanted`.
    pub fn wait_record(
        &self,
        namespace: &str,
        name: &str,
        wanted: impl Fn(&Record) -> bool,
    ) -> Result<Record> {
        wait_for(&format!("the right record of pod {name}"), || {
            Ok(self
                .records()?
                .into_iter()
                .find(|record| record.is_of(namespace, name) && wanted(record)))
        })
    }
}
