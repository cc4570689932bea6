//! Mends the `:authority` of requests. On a unix socket, gRPC's C core (Python, C++, Ruby) and
//! grpc-java send the socket's path there, and the h2 crate resets a stream whose authority is no
//! host name. It has no setting for that, so the bytes are changed before it sees them.

use std::{io, ops::Range};

use bytes::{Bytes, BytesMut};
use tokio_util::codec::Decoder;

const PREFACE: usize = 24;
const FRAME_HEADER: usize = 9;
/// HTTP/2's default, which the server does not raise.
const LARGEST_PAYLOAD: usize = 16 << 10;
const HEADERS: u8 = 1;
const PADDED: u8 = 0x08;
const PRIORITY: u8 = 0x20;
/// The index of `:authority` in HPACK's static table.
const AUTHORITY_INDEX: usize = 1;

/// Passes a client's bytes on, a frame at a time.
#[derive(Default)]
pub struct AuthorityRewriter {
    preface_passed: usize,
}

impl Decoder for AuthorityRewriter {
    type Item = Bytes;
    type Error = io::Error;

    fn decode(&mut self, input: &mut BytesMut) -> io::Result<Option<Bytes>> {
        let preface = input.len().min(PREFACE - self.preface_passed);
        if preface > 0 {
            self.preface_passed += preface;
            return Ok(Some(input.split_to(preface).freeze()));
        }
        let Some(&[a, b, c, kind, flags, ..]) = input.first_chunk::<FRAME_HEADER>() else {
            return Ok(None);
        };
        let length = u32::from_be_bytes([0, a, b, c]) as usize;
        if length > LARGEST_PAYLOAD {
            return Err(io::Error::other("an HTTP/2 frame is too large"));
        }
        if input.len() < FRAME_HEADER + length {
            return Ok(None);
        }
        let mut frame = input.split_to(FRAME_HEADER + length);
        if kind == HEADERS {
            let has = |flag| usize::from(flags & flag != 0);
            let at = FRAME_HEADER + has(PADDED) + 5 * has(PRIORITY);
            let value = Fields { bytes: &frame, at }.authority().unwrap_or_default();
            // The length must not change, since both sides count it in the size of their header
            // tables.
            for byte in &mut frame[value] {
                if !byte.is_ascii_alphanumeric() {
                    *byte = b'-';
                }
            }
        }
        Ok(Some(frame.freeze()))
    }
}

/// Whether a frame from the [`AuthorityRewriter`] starts a new call.
pub fn starts_call(frame: &[u8]) -> bool {
    frame.get(3) == Some(&HEADERS)
}

/// An HPACK block, read only as far as is needed to step from one field to the next.
struct Fields<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl Fields<'_> {
    /// The position of the authority's value, if it is a plain literal. The clients that send a
    /// path do not Huffman-encode it.
    fn authority(mut self) -> Option<Range<usize>> {
        loop {
            let (prefix_bits, has_value) = match self.bytes.get(self.at)? {
                0x80.. => (7, false),
                0x40.. => (6, true),
                0x20.. => (5, false),
                _ => (4, true),
            };
            let index = self.integer(prefix_bits)?;
            if !has_value {
                continue;
            }
            let is_authority = match index {
                0 => self.bytes[self.plain_string()?] == *b":authority",
                _ => index == AUTHORITY_INDEX,
            };
            let value = self.plain_string()?;
            if is_authority {
                return Some(value);
            }
        }
    }

    /// Steps over a string and returns its position, which is empty if the string is
    /// Huffman-encoded.
    fn plain_string(&mut self) -> Option<Range<usize>> {
        let is_plain = self.bytes.get(self.at)? & 0x80 == 0;
        let length = self.integer(7)?;
        let string = self.at..self.at + length;
        self.at = string.end;
        (string.end <= self.bytes.len()).then_some(if is_plain { string } else { 0..0 })
    }

    fn integer(&mut self, prefix_bits: u32) -> Option<usize> {
        let full = (1 << prefix_bits) - 1;
        let mut value = self.byte()? & full;
        if value < full {
            return Some(value);
        }
        for shift in [0, 7, 14] {
            let byte = self.byte()?;
            value += (byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    fn byte(&mut self) -> Option<usize> {
        self.at += 1;
        self.bytes.get(self.at - 1).map(|&byte| byte.into())
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    /// The payload of a HEADERS frame after it has arrived in pieces.
    fn mended(flags: u8, payload: &[u8], piece: usize) -> Vec<u8> {
        let [_, a, b, c] = (payload.len() as u32).to_be_bytes();
        let header = [a, b, c, 1, flags, 0, 0, 0, 1];
        let sent = [&b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..], &header, payload].concat();
        let (mut mender, mut input, mut output) =
            (AuthorityRewriter::default(), BytesMut::new(), Vec::new());
        for piece in sent.chunks(piece) {
            input.extend_from_slice(piece);
            while let Some(bytes) = mender.decode(&mut input).unwrap() {
                output.extend(bytes);
            }
        }
        assert_eq!(output[..33], sent[..33]);
        output.split_off(33)
    }

    #[test]
    fn a_path_becomes_a_host_name_however_the_field_is_named() {
        assert_eq!(
            mended(
                0,
                b"\x40\x05:path\x02/a\x40\x0a:authority\x07run%2Fa\x83",
                1
            ),
            b"\x40\x05:path\x02/a\x40\x0a:authority\x07run-2Fa\x83"
        );
        assert_eq!(
            mended(0x20, b"\0\0\0\0\x0f\x3f\xe1\x1f\x41\x06/run/a", 7),
            b"\0\0\0\0\x0f\x3f\xe1\x1f\x41\x06-run-a"
        );
        assert_eq!(mended(0, b"\x41\x82\xa0\xe4", 99), b"\x41\x82\xa0\xe4");
    }

    /// With a prefix of so many bits, behind the bits of `pattern`. See RFC 7541, section 5.1.
    fn hpack_integer(pattern: u8, bits: u32, value: usize) -> Vec<u8> {
        let limit = 2usize.pow(bits) - 1;
        match value.checked_sub(limit) {
            None => vec![pattern | value as u8],
            Some(rest @ ..128) => vec![pattern | limit as u8, rest as u8],
            Some(rest) => vec![
                pattern | limit as u8,
                128 + (rest % 128) as u8,
                (rest / 128) as u8,
            ],
        }
    }

    fn hpack_string(is_huffman: bool, text: &str) -> Vec<u8> {
        [
            hpack_integer(u8::from(is_huffman) << 7, 7, text.len()),
            text.into(),
        ]
        .concat()
    }

    /// The start of a field that has a value, in each of the three ways to index it.
    fn literal(
        name: impl Strategy<Value = (usize, &'static str)>,
    ) -> impl Strategy<Value = Vec<u8>> {
        let form = prop_oneof![Just((0x40, 6)), Just((0x00, 4)), Just((0x10, 4))];
        (form, name).prop_map(|((pattern, bits), (index, name))| match index {
            0 => [vec![pattern], hpack_string(false, name)].concat(),
            _ => hpack_integer(pattern, bits, index),
        })
    }

    fn other_fields() -> impl Strategy<Value = Vec<u8>> {
        let name = prop_oneof![
            Just((0, ":path")),
            Just((0, ":authority2")),
            (2..300usize, Just(""))
        ];
        let with_value =
            (literal(name), any::<bool>(), 0..300usize).prop_map(|(name, is_huffman, length)| {
                [name, hpack_string(is_huffman, &"/".repeat(length))].concat()
            });
        let indexed = (1..300usize).prop_map(|index| hpack_integer(0x80, 7, index));
        let table_size = (0..5000usize).prop_map(|size| hpack_integer(0x20, 5, size));
        vec(prop_oneof![with_value, indexed, table_size], 0..4).prop_map(|fields| fields.concat())
    }

    proptest! {
        #[test]
        fn fuzz_just_a_plain_authority_is_mended(
            (before, after) in (other_fields(), other_fields()),
            name in literal(prop_oneof![Just((0, ":authority")), Just((1, ""))]),
            (path, is_huffman) in ("[aZ0/%]{0,140}", any::<bool>()),
            (is_padded, has_priority) in any::<(bool, bool)>(),
            piece in 1..64usize,
        ) {
            let flags = u8::from(is_padded) << 3 | u8::from(has_priority) << 5;
            let padding = vec![0; usize::from(is_padded)];
            let lead = [vec![1; padding.len()], vec![0x41; 5 * usize::from(has_priority)]].concat();
            let block = |value: &str| [&lead[..], &before, &name, &hpack_string(is_huffman, value), &after, &padding].concat();
            let host = if is_huffman { path.clone() } else { path.replace(['/', '%'], "-") };
            prop_assert_eq!(mended(flags, &block(&path), piece), block(&host));
        }

        #[test]
        fn fuzz_any_block_keeps_its_length_and_gains_only_dashes(flags: u8, payload in vec(prop_oneof![any::<u8>(), 0..8u8], 0..200), piece in 1..64usize) {
            let output = mended(flags, &payload, piece);
            prop_assert_eq!(output.len(), payload.len());
            prop_assert!(output.iter().zip(&payload).all(|(new, old)| new == old || *new == b'-'));
        }
    }
}
