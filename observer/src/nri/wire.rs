//! NRI's framing: two ttrpc connections share one socket, in frames that say which they belong to.
//!
//! The ttrpc crate wants a socket for each connection and refuses a large message, which the
//! runtime takes for a broken plugin. Here a large message is skipped, and can still be answered.

use std::io;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio_util::codec::{Decoder, Encoder};

const FRAME_HEADER: usize = 8;
const MESSAGE_HEADER: usize = 10;
/// ttrpc's own limit. Only runtimes that cannot split `Synchronize` go beyond it.
const MAX_BODY: usize = 4 << 20;
const REQUEST: u8 = 1;
const RESPONSE: u8 = 2;

/// The numbers are those of the two connections.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Service {
    /// The runtime asks, and we answer.
    Plugin = 1,
    Runtime = 2,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub service: Service,
    pub stream: u32,
    /// `None` if it was too large to keep.
    pub body: Option<Bytes>,
}

#[derive(Default)]
pub struct Codec {
    /// The connection of the frame that is coming in, and how much of that is still to come.
    frame: (u32, usize),
    plugin: Assembly,
    runtime: Assembly,
}

#[derive(Default)]
struct Assembly {
    bytes: BytesMut,
    /// The stream of a message that is being skipped, and how much of it is still to come.
    skipping: Option<(u32, usize)>,
}

impl Assembly {
    fn pop(&mut self, service: Service) -> Option<Message> {
        if self.skipping.is_none() {
            let mut header = self.bytes.get(..MESSAGE_HEADER)?;
            let (length, stream) = (header.get_u32() as usize, header.get_u32());
            if length <= MAX_BODY {
                // A copy of what follows, so that a large buffer goes with its message.
                let rest = BytesMut::from(self.bytes.get(MESSAGE_HEADER + length..)?);
                let whole = std::mem::replace(&mut self.bytes, rest).freeze();
                let body = Some(whole.slice(MESSAGE_HEADER..MESSAGE_HEADER + length));
                return Some(Message {
                    service,
                    stream,
                    body,
                });
            }
            self.skipping = Some((stream, MESSAGE_HEADER + length));
        }
        let (_, left) = self.skipping.as_mut()?;
        let skipped = self.bytes.len().min(*left);
        self.bytes.advance(skipped);
        *left -= skipped;
        let (stream, _) = self.skipping.take_if(|(_, left)| *left == 0)?;
        Some(Message {
            service,
            stream,
            body: None,
        })
    }
}

impl Decoder for Codec {
    type Item = Message;
    type Error = io::Error;

    fn decode(&mut self, input: &mut BytesMut) -> io::Result<Option<Message>> {
        loop {
            let message = self.plugin.pop(Service::Plugin);
            if let Some(message) = message.or_else(|| self.runtime.pop(Service::Runtime)) {
                return Ok(Some(message));
            }
            match &mut self.frame {
                (_, 0) if input.len() < FRAME_HEADER => return Ok(None),
                (_, 0) => self.frame = (input.get_u32(), input.get_u32() as usize),
                _ if input.is_empty() => return Ok(None),
                (connection, left) => {
                    let piece = input.split_to(input.len().min(*left));
                    *left -= piece.len();
                    match connection {
                        1 => self.plugin.bytes.put(piece),
                        2 => self.runtime.bytes.put(piece),
                        _ => return Err(io::Error::other("this is not NRI's protocol")),
                    }
                }
            }
        }
    }
}

impl Encoder<(Service, u32, Vec<u8>)> for Codec {
    type Error = io::Error;

    fn encode(
        &mut self,
        (service, stream, body): (Service, u32, Vec<u8>),
        output: &mut BytesMut,
    ) -> io::Result<()> {
        output.put_u32(service as u32);
        output.put_u32((MESSAGE_HEADER + body.len()) as u32);
        output.put_u32(body.len() as u32);
        output.put_u32(stream);
        let kind = if service == Service::Plugin {
            RESPONSE
        } else {
            REQUEST
        };
        output.put_slice(&[kind, 0]);
        output.put_slice(&body);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;
    use crate::nri::messages::Call;

    /// One ttrpc message, in frames of at most `size` bytes.
    fn frames(connection: u32, stream: u32, body: &[u8], size: usize) -> Vec<Vec<u8>> {
        let length = (body.len() as u32).to_be_bytes();
        let message = [&length[..], &stream.to_be_bytes(), &[1, 0], body].concat();
        let frame = |piece: &[u8]| {
            let length = (piece.len() as u32).to_be_bytes();
            [&connection.to_be_bytes()[..], &length, piece].concat()
        };
        message.chunks(size).map(frame).collect()
    }

    /// Also returns the most that was held at once.
    fn decode(bytes: &[u8], read_size: usize) -> io::Result<(Vec<Message>, usize)> {
        let (mut codec, mut input) = (Codec::default(), BytesMut::new());
        let (mut messages, mut held) = (Vec::new(), 0);
        for read in bytes.chunks(read_size) {
            input.put(read);
            while let Some(message) = codec.decode(&mut input)? {
                messages.push(message);
            }
            held = held.max(input.len() + codec.plugin.bytes.len() + codec.runtime.bytes.len());
        }
        Ok((messages, held))
    }

    #[test]
    fn a_message_past_the_limit_is_skipped_without_being_held() {
        let large = frames(1, 3, &vec![7; 9 << 20], 4 << 20);
        let bytes = [large, frames(1, 5, b"next", 100)].concat().concat();
        let (messages, held) = decode(&bytes, 8192).unwrap();
        let bodies = messages.iter().map(|it| (it.stream, it.body.as_deref()));
        assert_eq!(Vec::from_iter(bodies), [(3, None), (5, Some(&b"next"[..]))]);
        assert!(held < 16_384, "{held}");
    }

    proptest! {
        #[test]
        fn fuzz_messages_survive_any_framing(
            bodies in vec(vec(any::<u8>(), 0..200), 1..6),
            other in vec(any::<u8>(), 0..50),
            (frame_size, read_size, place) in (1..300usize, 1..300usize, any::<prop::sample::Index>()),
        ) {
            let mut all: Vec<_> = (1..).zip(&bodies).flat_map(|(n, body)| frames(1, n, body, frame_size)).collect();
            all.insert(place.index(all.len()), frames(2, 1, &other, frame_size).concat());
            let (messages, _) = decode(&all.concat(), read_size).unwrap();
            let of = |service| Vec::from_iter(messages.iter().filter(|it| it.service == service).map(|it| it.body.clone().unwrap()));
            prop_assert_eq!(of(Service::Plugin), bodies);
            prop_assert_eq!(of(Service::Runtime), [other]);
        }

        #[test]
        fn fuzz_damaged_frames_give_no_more_than_came(
            body in vec(any::<u8>(), 0..100),
            damage in vec((any::<prop::sample::Index>(), any::<u8>()), 0..6),
        ) {
            let request = [b"\x12\x0bStateChange\x1a", &[body.len() as u8][..], &body].concat();
            let mut bytes = frames(1, 1, &request, 40).concat().repeat(3);
            damage.iter().for_each(|(place, byte)| *place.get_mut(&mut bytes) = *byte);
            for body in decode(&bytes, 64).into_iter().flat_map(|it| it.0).filter_map(|it| it.body) {
                prop_assert!(body.len() < bytes.len());
                if let Call::RunPodSandbox(hook) = Call::parse(body) {
                    prop_assert!(!hook.sandbox.as_str().is_empty());
                }
            }
        }
    }
}
