//! The jumps in one chain of the filter table, as iptables-nft writes them.

#[cfg(test)]
mod tests;

use std::io;

use bytes::Buf;
use observer_core::Family;

use super::jump::{Jump, address};
use crate::kernel::{
    c_string,
    netlink::{
        Requests,
        wire::{attribute, attributes},
    },
};

const GET_RULE: u16 = (libc::NFNL_SUBSYS_NFTABLES << 8 | libc::NFT_MSG_GETRULE) as u16;
/// The size of `nfgenmsg`.
const HEAD: usize = 4;
const DUMP_TRIES: usize = 8;
const MAX_JUMPS: usize = 16 << 10;

// The numbers of attributes, from linux/netfilter/nf_tables.h.
const RULE_TABLE: u16 = 1;
const RULE_CHAIN: u16 = 2;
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

pub struct Reader(Requests);

impl Reader {
    pub fn open() -> io::Result<Self> {
        Requests::open(Some(rustix::net::netlink::NETFILTER)).map(Self)
    }

    /// Empty if there is no such chain.
    pub fn jumps(&mut self, family: Family, chain: &str) -> io::Result<Vec<Jump>> {
        let protocol = match family {
            Family::V4 => libc::NFPROTO_IPV4,
            Family::V6 => libc::NFPROTO_IPV6,
        };
        let head: [u8; HEAD] = [protocol as u8, 0, 0, 0];
        let chain = [chain.as_bytes(), &[0]].concat();
        let filter = [(RULE_TABLE, &b"filter\0"[..]), (RULE_CHAIN, &chain)];
        for _ in 0..DUMP_TRIES {
            let mut jumps = Vec::new();
            let each = |body: &[u8]| {
                let rule = body.get(HEAD..).filter(|_| jumps.len() < MAX_JUMPS);
                jumps.extend(rule.and_then(|rule| jump(rule, family)));
            };
            match self.0.ask(GET_RULE, libc::NLM_F_DUMP, &head, &filter, each) {
                Ok(true) => return Ok(jumps),
                Ok(false) => {}
                // The kernel has no nftables.
                Err(error) if error.raw_os_error() == Some(libc::EINVAL) => return Ok(Vec::new()),
                Err(error) => return Err(error),
            }
        }
        Err(io::Error::other("the rules kept changing"))
    }
}

fn jump(rule: &[u8], family: Family) -> Option<Jump> {
    let source_offset = match family {
        Family::V4 => 12,
        Family::V6 => 8,
    };
    let mut jump = Jump::default();
    // Older versions of iptables keep the comment here, behind its type and length.
    if let Some([0, _, comment @ ..]) = attribute(rule, RULE_USERDATA) {
        jump.comment = c_string(comment);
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
                jump.source = address(attribute(attribute(data, CMP_DATA)?, DATA_VALUE)?, family);
            }
            b"match\0" if attribute(data, MATCH_NAME) == Some(b"comment\0") => {
                jump.comment = c_string(attribute(data, MATCH_INFO)?);
            }
            b"immediate\0" => {
                let verdict = attribute(attribute(data, IMMEDIATE_DATA)?, DATA_VERDICT)?;
                jump.target = c_string(attribute(verdict, VERDICT_CHAIN)?);
                return Some(jump);
            }
            _ => {}
        }
    }
    None
}
