//! Drops DWARF from a BPF object. It is most of the file, and of no use once BTF is made from it.

use std::ops::Range;

const FILE_HEADER: usize = 64;
const SECTION_HEADER: usize = 64;
// Fields of the file header.
const TABLE_OFFSET: Range<usize> = 40..48;
const SECTION_COUNT: Range<usize> = 60..62;
const NAMES_SECTION: Range<usize> = 62..64;
// Fields of a section header.
const NAME: Range<usize> = 0..4;
const KIND: Range<usize> = 4..8;
const OFFSET: Range<usize> = 24..32;
const SIZE: Range<usize> = 32..40;
/// The kind of section that has a size but no bytes in the file.
const NO_BITS: usize = 8;

/// Empties the DWARF sections but keeps their headers, so that no section's index changes.
/// `None` if `elf` is not a well-formed, little-endian ELF64 file.
pub fn strip(elf: &[u8]) -> Option<Vec<u8>> {
    let table = elf.get(number(elf, TABLE_OFFSET)?..)?;
    let table = table.get(..number(elf, SECTION_COUNT)? * SECTION_HEADER)?;
    let contents = |header: &[u8]| {
        elf.get(number(header, OFFSET)?..)?
            .get(..number(header, SIZE)?)
    };
    let names = contents(
        table
            .chunks(SECTION_HEADER)
            .nth(number(elf, NAMES_SECTION)?)?,
    )?;

    let mut stripped = elf.get(..FILE_HEADER)?.to_vec();
    let mut table = table.to_vec();
    for header in table.chunks_mut(SECTION_HEADER).skip(1) {
        let name = names.get(number(header, NAME)?..)?;
        let offset = stripped.len() as u64;
        if name.starts_with(b".debug_") || name.starts_with(b".rel.debug_") {
            header[SIZE].fill(0);
        } else if number(header, KIND)? != NO_BITS {
            stripped.extend(contents(header)?);
            stripped.resize(stripped.len().next_multiple_of(8), 0);
        }
        header[OFFSET].copy_from_slice(&offset.to_le_bytes());
    }
    let offset = stripped.len() as u64;
    stripped[TABLE_OFFSET].copy_from_slice(&offset.to_le_bytes());
    stripped.extend(table);
    Some(stripped)
}

fn number(bytes: &[u8], field: Range<usize>) -> Option<usize> {
    Some(
        bytes
            .get(field)?
            .iter()
            .rfold(0, |number, byte| number << 8 | usize::from(*byte)),
    )
}
