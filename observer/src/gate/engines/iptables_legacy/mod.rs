//! The rules in the filter table of the kernel's older iptables, which can only be read whole.

#[cfg(test)]
mod tests;

use std::{collections::HashMap, fs, io, os::fd::AsRawFd};

use bytes::Buf;
use observer_core::Family;
use rustix::net::{AddressFamily, SocketType, socket};

use super::rule::{Rule, address};
use crate::kernel::c_string;

const TABLE: &str = "filter";
const GET_INFO: i32 = 64;
const GET_ENTRIES: i32 = 65;
/// The size of `ipt_getinfo`, which ends with the table's size.
const INFO: usize = 84;
/// In `ipt_get_entries`, the table's size follows its name, and the entries follow that.
const NAME: usize = 32;
const ENTRIES: usize = 40;
/// A match or a target starts with its size, its name and its revision.
const EXTENSION_HEAD: usize = 32;
const INVERTED_SOURCE: u8 = 0x08;
const MAX_TABLE: usize = 16 << 20;
const TRIES: usize = 8;

/// What differs between `ipt_entry` and `ip6t_entry`.
struct Layout {
    loaded_tables: &'static str,
    domain: AddressFamily,
    level: i32,
    address_size: usize,
    inversions_at: usize,
    /// The offsets of the target and of the next entry.
    offsets_at: usize,
    matches_at: usize,
}

fn layout(family: Family) -> Layout {
    match family {
        Family::V4 => Layout {
            loaded_tables: "/proc/net/ip_tables_names",
            domain: AddressFamily::INET,
            level: libc::SOL_IP,
            address_size: 4,
            inversions_at: 83,
            offsets_at: 88,
            matches_at: 112,
        },
        Family::V6 => Layout {
            loaded_tables: "/proc/net/ip6_tables_names",
            domain: AddressFamily::INET6,
            level: libc::SOL_IPV6,
            address_size: 16,
            inversions_at: 132,
            offsets_at: 140,
            matches_at: 168,
        },
    }
}

/// Returns the table's rules, by the name of the chain that they are in.
pub fn filter_table(family: Family) -> io::Result<HashMap<String, Vec<Rule>>> {
    let layout = layout(family);
    // Asking for a table that is not loaded would make the kernel load it.
    let loaded = fs::read_to_string(layout.loaded_tables).unwrap_or_default();
    if !loaded.lines().any(|name| name == TABLE) {
        return Ok(HashMap::new());
    }
    let socket = socket(layout.domain, SocketType::DGRAM, None)?;
    let get = |option, buffer: &mut [u8]| {
        buffer[..TABLE.len()].copy_from_slice(TABLE.as_bytes());
        let mut length = buffer.len() as libc::socklen_t;
        let pointer = buffer.as_mut_ptr().cast();
        // SAFETY: the pointer and length describe `buffer`, which outlives the call.
        match unsafe {
            libc::getsockopt(
                socket.as_raw_fd(),
                layout.level,
                option,
                pointer,
                &mut length,
            )
        } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    };
    for _ in 0..TRIES {
        let mut info = [0; INFO];
        get(GET_INFO, &mut info)?;
        let size = &info[INFO - 4..];
        let bytes = { size }.get_u32_ne() as usize;
        if bytes > MAX_TABLE {
            return Err(io::Error::other("the filter table is larger than 16 MiB"));
        }
        let mut table = vec![0; ENTRIES + bytes];
        table[NAME..NAME + 4].copy_from_slice(size);
        match get(GET_ENTRIES, &mut table) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            result => return result.map(|()| rules(&table[ENTRIES..], family)),
        }
    }
    Err(io::Error::other("the rules kept changing"))
}

struct Entry<'a> {
    head: &'a [u8],
    matches: &'a [u8],
    target: &'a [u8],
    end: usize,
}

/// In the table, a chain starts after an ERROR target that holds its name, and a jump holds the
/// offset of that start.
fn rules(table: &[u8], family: Family) -> HashMap<String, Vec<Rule>> {
    let layout = layout(family);
    let entries =
        || std::iter::successors(entry(table, 0, &layout), |it| entry(table, it.end, &layout));
    let chain_name = |entry: &Entry| data_of(entry.target, "ERROR").map(c_string);
    let chains: HashMap<_, _> = entries()
        .filter_map(|it| Some((it.end, chain_name(&it)?)))
        .collect();

    let mut rules = HashMap::<_, Vec<_>>::new();
    let mut chain = String::new();
    for entry in entries() {
        chain = chain_name(&entry).unwrap_or(chain);
        // ACCEPT and the like are negative.
        let verdict = data_of(entry.target, "").and_then(|mut it| it.try_get_i32_ne().ok());
        let offset = verdict.and_then(|it| usize::try_from(it).ok());
        let target = offset.and_then(|it| chains.get(&it)).cloned();
        let comment = comment(entry.matches).unwrap_or_default();
        if target.is_some() || (offset.is_none() && !comment.is_empty()) {
            let size = layout.address_size;
            let is_one_address = entry.head[2 * size..3 * size]
                .iter()
                .all(|&mask| mask == 0xff)
                && entry.head[layout.inversions_at] & INVERTED_SOURCE == 0;
            rules.entry(chain.clone()).or_default().push(Rule {
                source: address(&entry.head[..size], family).filter(|_| is_one_address),
                comment,
                target,
            });
        }
    }
    rules
}

fn entry<'a>(table: &'a [u8], start: usize, layout: &Layout) -> Option<Entry<'a>> {
    let rest = table.get(start..)?;
    let head = rest.get(..layout.matches_at)?;
    let mut offsets = &head[layout.offsets_at..];
    let (target, next) = (
        offsets.get_u16_ne().into(),
        usize::from(offsets.get_u16_ne()),
    );
    Some(Entry {
        head,
        matches: rest.get(layout.matches_at..target)?,
        target: rest.get(target..next)?,
        end: start + next,
    })
}

fn data_of<'a>(extension: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let (head, data) = extension.split_at_checked(EXTENSION_HEAD)?;
    (c_string(&head[2..EXTENSION_HEAD - 1]) == name).then_some(data)
}

fn comment(mut matches: &[u8]) -> Option<String> {
    loop {
        let size = usize::from({ matches }.try_get_u16_ne().ok()?).max(EXTENSION_HEAD);
        let (first, rest) = matches.split_at_checked(size)?;
        if let Some(text) = data_of(first, "comment") {
            return Some(c_string(text));
        }
        matches = rest;
    }
}
