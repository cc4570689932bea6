//! Protobuf with small buffers. With tonic's own, a call takes 16 KiB, and a watch that is not read
//! 64 KiB more.

use std::marker::PhantomData;

use prost::Message;
use tonic::codec::{self, BufferSettings};
use tonic_prost::{ProstCodec, ProstDecoder, ProstEncoder};

const FIRST_SIZE: usize = 1 << 10;
/// A stream's buffered messages are flushed once they reach this size.
const BATCH: usize = 4 << 10;

#[derive(Default)]
pub struct Codec<T, U>(PhantomData<(T, U)>);

impl<T, U> codec::Codec for Codec<T, U>
where
    T: Message + Send + 'static,
    U: Message + Default + Send + 'static,
{
    type Encode = T;
    type Decode = U;
    type Encoder = ProstEncoder<T>;
    type Decoder = ProstDecoder<U>;

    fn encoder(&mut self) -> Self::Encoder {
        ProstCodec::<T, U>::raw_encoder(BufferSettings::new(FIRST_SIZE, BATCH))
    }

    fn decoder(&mut self) -> Self::Decoder {
        ProstCodec::<T, U>::raw_decoder(BufferSettings::new(FIRST_SIZE, BATCH))
    }
}
