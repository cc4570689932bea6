//! The rules of a chain and the addresses of a set, as nft and iptables-nft write them.

#[cfg(test)]
mod tests;

use std::{io, net::IpAddr};

use bytes::Buf;
use observer_core::Family;

use super::rule::{Rule, address};
use crate::kernel::{
    c_string,
    netlink::{
        Requests,
        wire::{attribute, attributes},
    },
};

const GET_RULE: u16 = (libc::NFNL_SUBSYS_NFTABLES << 8 | libc::NFT_MSG_GETRULE) as u16;
const GET_ELEMENTS: u16 = (libc::NFNL_SUBSYS_NFTABLES << 8 | libc::NFT_MSG_GETSETELEM) as u16;
/// The size of `nfgenmsg`.
const HEAD: usize = 4;
const DUMP_TRIES: usize = 8;
const MAX_ITEMS: usize = 16 << 10;

// The numbers of attributes, from linux/netfilter/nf_tables.h.
const TABLE: u16 = 1;
const CHAIN_OR_SET: u16 = 2;
const RULE_EXPRESSIONS: u16 = 4;
const RULE_USERDATA: u16 = 7;
const EXPRESSION_NAME: u16 = 1;
const EXPRESSION_DATA: u16 = 2;
const PAYLOAD_BASE: u16 = 2;
const PAYLOAD_OFFSET: u16 = 3;
const CMP_OPERATOR: u16 = 2;
const CMP_DATA: u16 = 3;
const DATA_VALUE: u16 = 1;
const DATA_VERDICT: u16 = 2;
const IMMEDIATE_DATA: u16 = 2;
const VERDICT_CHAIN: u16 = 2;
const MATCH_NAME: u16 = 1;
const MATCH_INFO: u16 = 3;
const QUEUE_NUMBER: u16 = 1;
const SET_ELEMENTS: u16 = 3;
const ELEMENT_KEY: u16 = 1;

#[derive(Clone, Copy)]
pub struct Table<'a> {
    /// `None` for an `inet` table, which has both.
    pub family: Option<Family>,
    pub name: &'a str,
}

pub struct Reader(Requests);

impl Reader {
    pub fn open() -> io::Result<Self> {
        Requests::open(Some(rustix::net::netlink::NETFILTER)).map(Self)
    }

    /// Empty if there is no such chain.
    pub fn rules(&mut self, family: Family, name: &str, chain: &str) -> io::Result<Vec<Rule>> {
        let table = Table {
            family: Some(family),
            name,
        };
        let rules = self.dump(GET_RULE, table, chain, |rule| parse(rule, family))?;
        Ok(rules.unwrap_or_default())
    }

    /// The number of the first netfilter queue that the chain sends packets to.
    pub fn queue(&mut self, table: Table, chain: &str) -> io::Result<Option<u16>> {
        let queues = self.dump(GET_RULE, table, chain, queue_of)?;
        Ok(queues.and_then(|it| it.first().copied()))
    }

    /// `None` if there is no such set.
    pub fn set(
        &mut self,
        table: Table,
        set: &str,
        family: Family,
    ) -> io::Result<Option<Vec<IpAddr>>> {
        self.dump(GET_ELEMENTS, table, set, |part| addresses_in(part, family))
    }

    fn dump<I: IntoIterator>(
        &mut self,
        request: u16,
        table: Table,
        name: &str,
        parse: impl Fn(&[u8]) -> I,
    ) -> io::Result<Option<Vec<I::Item>>> {
        let protocol = match table.family {
            Some(Family::V4) => libc::NFPROTO_IPV4,
            Some(Family::V6) => libc::NFPROTO_IPV6,
            None => libc::NFPROTO_INET,
        };
        let head: [u8; HEAD] = [protocol as u8, 0, 0, 0];
        let [table, name] = [table.name, name].map(|it| [it.as_bytes(), &[0]].concat());
        let filter = [(TABLE, &table[..]), (CHAIN_OR_SET, &name)];
        for _ in 0..DUMP_TRIES {
            let mut items = Vec::new();
            let each = |body: &[u8]| {
                let part = body.get(HEAD..).filter(|_| items.len() < MAX_ITEMS);
                items.extend(part.into_iter().flat_map(&parse));
            };
            match self.0.ask(request, libc::NLM_F_DUMP, &head, &filter, each) {
                Ok(true) => return Ok(Some(items)),
                Ok(false) => {}
                // EINVAL means that the kernel has no nftables.
                Err(error) if matches!(error.raw_os_error(), Some(libc::EINVAL | libc::ENOENT)) => {
                    return Ok(None);
                }
                Err(error) => return Err(error),
            }
        }
        Err(io::Error::other("the rules kept changing"))
    }
}

fn parse(rule: &[u8], family: Family) -> Option<Rule> {
    let source_offset = match family {
        Family::V4 => 12,
        Family::V6 => 8,
    };
    let mut parsed = Rule::default();
    // nft and older versions of iptables keep the comment here, behind its type and length.
    if let Some([0, _, comment @ ..]) = attribute(rule, RULE_USERDATA) {
        parsed.comment = c_string(comment);
    }
    let mut has_loaded_source = false;
    for (_, expression) in attributes(attribute(rule, RULE_EXPRESSIONS)?) {
        let data = attribute(expression, EXPRESSION_DATA).unwrap_or_default();
        let number = |name| attribute(data, name)?.try_get_u32().ok();
        let follows_source = std::mem::take(&mut has_loaded_source);
        match attribute(expression, EXPRESSION_NAME)? {
            b"payload\0" => {
                has_loaded_source = number(PAYLOAD_OFFSET) == Some(source_offset)
                    && number(PAYLOAD_BASE) == Some(libc::NFT_PAYLOAD_NETWORK_HEADER as u32);
            }
            b"cmp\0" if follows_source && number(CMP_OPERATOR) == Some(libc::NFT_CMP_EQ as u32) => {
                parsed.source = address(attribute(attribute(data, CMP_DATA)?, DATA_VALUE)?, family);
            }
            b"match\0" if attribute(data, MATCH_NAME) == Some(b"comment\0") => {
                parsed.comment = c_string(attribute(data, MATCH_INFO)?);
            }
            b"immediate\0" => {
                let verdict = attribute(attribute(data, IMMEDIATE_DATA)?, DATA_VERDICT);
                parsed.target = verdict
                    .and_then(|it| attribute(it, VERDICT_CHAIN))
                    .map(c_string);
            }
            _ => {}
        }
    }
    (parsed.target.is_some() || !parsed.comment.is_empty()).then_some(parsed)
}

fn queue_of(rule: &[u8]) -> Option<u16> {
    let mut expressions = attributes(attribute(rule, RULE_EXPRESSIONS)?).map(|(_, it)| it);
    let queue = expressions.find(|it| attribute(it, EXPRESSION_NAME) == Some(b"queue\0"))?;
    let mut number = attribute(attribute(queue, EXPRESSION_DATA)?, QUEUE_NUMBER)?;
    number.try_get_u16().ok()
}

fn addresses_in(part: &[u8], family: Family) -> Vec<IpAddr> {
    let key = |(_, element)| attribute(attribute(element, ELEMENT_KEY)?, DATA_VALUE);
    let keys = attributes(attribute(part, SET_ELEMENTS).unwrap_or_default()).filter_map(key);
    keys.filter_map(|it| address(it, family)).collect()
}
