//! Just enough of BTF to find struct members and function prototypes.
//!
//! Input is limited to 64 MiB, the index takes 5 bytes per type, and every walk is bounded, so a
//! corrupt file costs an error and no more.

#[cfg(test)]
mod tests;

use std::{
    fs::File,
    io::{self, Read},
    ops::Range,
    path::{Path, PathBuf},
};

use bytes::Buf;

use crate::host::Host;

pub const KERNEL_BTF: &str = "/sys/kernel/btf/vmlinux";

const MAX_SIZE: u64 = 64 << 20;
const MAGIC: u16 = 0xeb9f;
/// Bounds each walk, such as through a chain of typedefs or through nested anonymous members.
const MAX_STEPS: usize = 64;

const INT: u32 = 1;
const POINTER: u32 = 2;
const ARRAY: u32 = 3;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;
const FORWARD: u32 = 7;
const TYPEDEF: u32 = 8;
const RESTRICT: u32 = 11;
const FUNCTION: u32 = 12;
const PROTOTYPE: u32 = 13;
const VARIABLE: u32 = 14;
const SECTION: u32 = 15;
const FLOAT: u32 = 16;
const DECLARATION_TAG: u32 = 17;
const TYPE_TAG: u32 = 18;
const ENUM64: u32 = 19;

#[derive(Debug, thiserror::Error)]
pub enum BtfError {
    #[error("cannot read BTF from {}: {cause}; on a kernel without its own, pass --btf FILE", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("{} is not raw BTF of at most 64 MiB for this machine; decompress it, or extract it with `pahole --btf_encode_detached`", .0.display())]
    Malformed(PathBuf),
}

pub struct Btf {
    bytes: Vec<u8>,
    strings: Range<usize>,
    /// Where each type starts. Type ids count from 1.
    starts: Vec<u32>,
    /// Each type's kind, so that a search by name need not read them all.
    kinds: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Member {
    pub offset: u32,
    /// The size in bytes. For an array, that of one element.
    pub size: u32,
}

#[derive(Clone, Copy)]
struct Type<'a> {
    name: u32,
    kind: u32,
    has_bitfields: bool,
    /// A size, or the id of another type.
    operand: u32,
    tail: &'a [u8],
}

impl<'a> Type<'a> {
    fn read(mut bytes: &'a [u8]) -> Option<Self> {
        let [name, info, operand] = words(&mut bytes)?;
        let (kind, items) = ((info >> 24) & 0x1f, (info & 0xffff) as usize);
        let tail = match kind {
            POINTER | FORWARD..=FUNCTION | FLOAT | TYPE_TAG => 0,
            INT | VARIABLE | DECLARATION_TAG => 4,
            ARRAY => 12,
            ENUM | PROTOTYPE => 8 * items,
            STRUCT | UNION | SECTION | ENUM64 => 12 * items,
            _ => return None,
        };
        Some(Self {
            name,
            kind,
            has_bitfields: info >> 31 == 1,
            operand,
            tail: bytes.get(..tail)?,
        })
    }

    fn items<const N: usize>(self) -> impl Iterator<Item = [u32; N]> + 'a {
        let mut tail = self.tail;
        std::iter::from_fn(move || words(&mut tail))
    }
}

fn words<const N: usize>(bytes: &mut &[u8]) -> Option<[u32; N]> {
    (bytes.len() >= 4 * N).then(|| std::array::from_fn(|_| bytes.get_u32_ne()))
}

impl Btf {
    /// Reads the given file on the node, or else the kernel's own BTF.
    pub fn find(host: &Host, given: Option<&Path>) -> Result<Self, BtfError> {
        match given {
            Some(path) => Self::read(path, host.find(path).and_then(|it| File::open(&*it))),
            None => Self::of_kernel(),
        }
    }

    pub fn of_kernel() -> Result<Self, BtfError> {
        Self::read(Path::new(KERNEL_BTF), File::open(KERNEL_BTF))
    }

    fn read(path: &Path, file: io::Result<File>) -> Result<Self, BtfError> {
        let read = || {
            let file = file?;
            let mut bytes = Vec::with_capacity(file.metadata()?.len().min(MAX_SIZE) as usize + 1);
            file.take(MAX_SIZE).read_to_end(&mut bytes).map(|_| bytes)
        };
        let bytes = read().map_err(|cause| BtfError::Read {
            path: path.to_owned(),
            cause,
        })?;
        Self::parse(bytes).ok_or_else(|| BtfError::Malformed(path.to_owned()))
    }

    fn parse(bytes: Vec<u8>) -> Option<Self> {
        (bytes.as_slice().try_get_u16_ne().ok()? == MAGIC).then_some(())?;
        let [
            _,
            header,
            types_at,
            types_length,
            strings_at,
            strings_length,
        ] = words(&mut bytes.as_slice())?.map(|word| word as usize);
        let types = header + types_at..header + types_at + types_length;
        let strings = header + strings_at..header + strings_at + strings_length;
        bytes.get(strings.clone())?;

        let (mut starts, mut kinds) = (Vec::new(), Vec::new());
        let mut start = types.start;
        while start < types.end {
            starts.push(start.try_into().ok()?);
            let found = Type::read(bytes.get(start..types.end)?)?;
            kinds.push(found.kind as u8);
            start += 12 + found.tail.len();
        }
        Some(Self {
            bytes,
            strings,
            starts,
            kinds,
        })
    }

    /// `path` names a member, or members within members, as in `ns.inum`.
    pub fn member(&self, structure: &str, path: &str) -> Option<Member> {
        self.named(STRUCT, structure).find_map(|(_, mut within)| {
            let mut offset = 0u32;
            for name in path.split('.') {
                let (inner, found) = self.find_member(within, name)?;
                (offset, within) = (offset.checked_add(inner)?, found);
            }
            if within.kind == ARRAY {
                within = self.resolve(within.items::<3>().next()?[0])?;
            }
            Some(Member {
                offset,
                size: if within.kind == POINTER {
                    8
                } else {
                    within.operand
                },
            })
        })
    }

    /// Describes a function like `(int, *net) -> *void`. Integers of any size are `int`.
    pub fn prototype(&self, function: &str) -> Option<String> {
        let prototype = self.resolve(self.named(FUNCTION, function).next()?.1.operand)?;
        (prototype.kind == PROTOTYPE).then_some(())?;
        let parameters: Vec<_> = prototype
            .items()
            .take(MAX_STEPS)
            .map(|[_, id]| self.describe(id))
            .collect();
        Some(format!(
            "({}) -> {}",
            parameters.join(", "),
            self.describe(prototype.operand)
        ))
    }

    /// Builds a small BTF in which these functions keep their ids and every other type is `void *`.
    /// That is all that aya needs to attach to them, at a fraction of the memory.
    pub fn outline(self, functions: &[&str]) -> Vec<u8> {
        let (mut types, mut strings) = (Vec::new(), vec![0]);
        for function in functions {
            if let Some((id, _)) = self.named(FUNCTION, function).next() {
                types.resize(types.len().max(id as usize), [0, POINTER << 24, 0]);
                types[id as usize - 1] = [strings.len() as u32, FUNCTION << 24, 0];
                strings.extend(function.bytes().chain([0]));
            }
        }
        drop(self);
        let (length, strings_length) = (size_of_val(&*types) as u32, strings.len() as u32);
        let header = [
            u32::from(MAGIC) | 1 << 16,
            24,
            0,
            length,
            length,
            strings_length,
        ];
        [
            bytemuck::cast_slice(&header),
            bytemuck::cast_slice(&types),
            &strings[..],
        ]
        .concat()
    }

    fn describe(&self, id: u32) -> String {
        match self.resolve(id) {
            None => "void".to_owned(),
            Some(Type {
                kind: INT | ENUM | ENUM64,
                ..
            }) => "int".to_owned(),
            Some(Type {
                kind: POINTER,
                operand,
                ..
            }) => {
                let target = self
                    .resolve(operand)
                    .map_or(&b"void"[..], |target| self.name(target.name));
                format!("*{}", String::from_utf8_lossy(target))
            }
            Some(_) => "other".to_owned(),
        }
    }

    fn find_member<'a>(&'a self, structure: Type<'a>, wanted: &str) -> Option<(u32, Type<'a>)> {
        let mut pending = vec![(0u32, structure)];
        for _ in 0..MAX_STEPS {
            let (base, within) = pending.pop()?;
            if !matches!(within.kind, STRUCT | UNION) {
                continue;
            }
            for [name, id, bits] in within.items() {
                let is_bitfield = bits % 8 != 0 || (within.has_bitfields && bits >> 24 != 0);
                let place = || {
                    Some((base.checked_add(bits / 8)?, self.resolve(id)?)).filter(|_| !is_bitfield)
                };
                if self.is_called(name, wanted) {
                    return place();
                } else if name == 0 && pending.len() < MAX_STEPS {
                    pending.extend(place());
                }
            }
        }
        None
    }

    /// Looks through typedefs and qualifiers. `None` is `void`.
    fn resolve(&self, mut id: u32) -> Option<Type<'_>> {
        for _ in 0..MAX_STEPS {
            let found = self.at(*self.starts.get(id.checked_sub(1)? as usize)?)?;
            match found.kind {
                TYPEDEF..=RESTRICT | TYPE_TAG => id = found.operand,
                _ => return Some(found),
            }
        }
        None
    }

    /// The types of this kind and name, each with its id.
    fn named<'a>(&'a self, kind: u32, name: &'a str) -> impl Iterator<Item = (u32, Type<'a>)> {
        let ids = (1..)
            .zip(&self.kinds)
            .filter(move |&(_, &it)| u32::from(it) == kind);
        ids.filter_map(|(id, _)| Some((id, self.at(self.starts[id as usize - 1])?)))
            .filter(move |(_, found)| self.is_called(found.name, name))
            .take(MAX_STEPS)
    }

    fn at(&self, start: u32) -> Option<Type<'_>> {
        Type::read(self.bytes.get(start as usize..)?)
    }

    fn is_called(&self, name: u32, wanted: &str) -> bool {
        self.strings_from(name)
            .strip_prefix(wanted.as_bytes())
            .is_some_and(|rest| rest.first() == Some(&0))
    }

    fn name(&self, name: u32) -> &[u8] {
        let strings = self.strings_from(name);
        strings[..strings.len().min(128)]
            .split(|&byte| byte == 0)
            .next()
            .unwrap_or_default()
    }

    fn strings_from(&self, offset: u32) -> &[u8] {
        self.bytes[self.strings.clone()]
            .get(offset as usize..)
            .unwrap_or_default()
    }
}
