//! The filter rules of an engine that can write them with nft or with either kind of iptables.

use std::collections::HashMap;

use anyhow::{Context, Result};
use observer_core::Family;

use super::{iptables_legacy, nftables, rule::Rule};

pub const FAMILIES: [Family; 2] = [Family::V4, Family::V6];

/// The rules of one family in one of the kernel's firewalls.
pub enum Filter {
    Nftables {
        reader: nftables::Reader,
        family: Family,
        table: &'static str,
    },
    Legacy(HashMap<String, Vec<Rule>>),
}

impl Filter {
    /// The engine's own table in nftables, and the filter table of each iptables. Each is opened
    /// only when its turn comes, since a legacy table is read whole.
    pub fn all(family: Family, own_table: &'static str) -> impl Iterator<Item = Result<Self>> {
        [Some(own_table), Some("filter"), None]
            .into_iter()
            .map(move |table| match table {
                Some(table) => {
                    let reader = nftables::Reader::open().context("cannot ask nftables")?;
                    Ok(Self::Nftables {
                        reader,
                        family,
                        table,
                    })
                }
                None => (iptables_legacy::filter_table(family).map(Self::Legacy))
                    .context("cannot read iptables"),
            })
    }

    /// Whether any of [`Self::all`] has rules in one of the chains.
    pub fn any_has(family: Family, own_table: &'static str, chains: &[&str]) -> Result<bool> {
        for filter in Self::all(family, own_table) {
            let mut filter = filter?;
            for chain in chains {
                if !filter.rules(chain)?.is_empty() {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Empty if there is no such chain.
    pub fn rules(&mut self, chain: &str) -> Result<Vec<Rule>> {
        match self {
            Self::Nftables {
                reader,
                family,
                table,
            } => (reader.rules(*family, table, chain)).context("cannot read nftables"),
            Self::Legacy(chains) => Ok(chains.get(chain).cloned().unwrap_or_default()),
        }
    }
}
