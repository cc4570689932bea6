//! Parses JSON of any size as it arrives, so that only the fields of the target type take memory.
//!
//! serde_json needs a blocking reader, so a long text is parsed on one of tokio's blocking threads.

mod heap;

use std::io::{self, BufReader, Read};

use serde::de::DeserializeOwned;
use tokio::{
    io::{AsyncWriteExt, DuplexStream, duplex},
    task::{JoinHandle, spawn_blocking},
};
use tokio_util::io::SyncIoBridge;

/// A text up to this size, such as most pods, is parsed in one go without a second thread.
const SHORT: usize = 64 << 10;
const PIPE: usize = 128 << 10;
/// The memory of a parser's thread: the pipe, which can take twice its size, the reader's buffer
/// and the stack.
const THREAD_COST: usize = 512 << 10;

/// Is called with the bytes that the parser now holds, and returns whether it may go on.
pub trait Budget: FnMut(usize) -> bool + Send + 'static {}

impl<F: FnMut(usize) -> bool + Send + 'static> Budget for F {}

/// A parser that is fed piece by piece. Dropping it ends its thread.
pub struct JsonStream<T, B> {
    state: State<T, B>,
}

enum State<T, B> {
    Short {
        text: Vec<u8>,
        budget: B,
    },
    Long {
        pipe: DuplexStream,
        parser: JoinHandle<serde_json::Result<T>>,
    },
    OverBudget,
}

impl<T: DeserializeOwned + Send + 'static, B: Budget> JsonStream<T, B> {
    pub fn new(budget: B) -> Self {
        let text = Vec::new();
        Self {
            state: State::Short { text, budget },
        }
    }

    /// Returns false if the parser has stopped. [`Self::finish`] then says why.
    pub async fn feed(&mut self, piece: &[u8]) -> bool {
        self.state = match std::mem::replace(&mut self.state, State::OverBudget) {
            State::Short { text, budget } => State::after_short(text, piece, budget),
            other => other,
        };
        match &mut self.state {
            State::Short { .. } => true,
            State::Long { pipe, .. } => pipe.write_all(piece).await.is_ok(),
            State::OverBudget => false,
        }
    }

    /// An I/O error means that the budget was exceeded.
    pub async fn finish(self) -> serde_json::Result<T> {
        match self.state {
            State::Short { text, .. } => serde_json::from_slice(&text),
            State::Long { pipe, parser } => {
                drop(pipe);
                let parsed = parser.await;
                parsed.map_err(|error| serde_json::Error::io(error.into()))?
            }
            State::OverBudget => Err(serde_json::Error::io(io::ErrorKind::OutOfMemory.into())),
        }
    }
}

impl<T: DeserializeOwned + Send + 'static, B: Budget> State<T, B> {
    /// If this returns `Long`, the caller must still write the piece to the pipe.
    fn after_short(mut text: Vec<u8>, piece: &[u8], mut budget: B) -> Self {
        if text.len() + piece.len() <= SHORT {
            text.extend_from_slice(piece);
            return match budget(text.capacity()) {
                true => Self::Short { text, budget },
                false => Self::OverBudget,
            };
        }
        if !budget(THREAD_COST) {
            return Self::OverBudget;
        }
        let (pipe, rest) = duplex(PIPE);
        let input = io::Cursor::new(text).chain(SyncIoBridge::new(rest));
        let parser = spawn_blocking(move || {
            let start = heap::Baseline::now();
            let input = Metered {
                input,
                start,
                budget,
            };
            serde_json::from_reader(BufReader::with_capacity(SHORT, input))
        });
        Self::Long { pipe, parser }
    }
}

/// Asks the budget before each read. Keys, nesting and the values that are kept all take memory
/// inside serde_json, and only the allocator can tell how much.
struct Metered<R, B> {
    input: R,
    start: heap::Baseline,
    budget: B,
}

impl<R: Read, B: Budget> Read for Metered<R, B> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match (self.budget)(THREAD_COST + self.start.growth()) {
            true => self.input.read(buffer),
            false => Err(io::ErrorKind::OutOfMemory.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    #[derive(Debug, Deserialize)]
    struct Wanted {
        kept: Vec<String>,
    }

    /// With a budget of 1 MiB.
    async fn parse(text: &str) -> serde_json::Result<Wanted> {
        let mut stream = JsonStream::new(|bytes| bytes <= 1 << 20);
        for piece in text.as_bytes().chunks(10_000) {
            if !stream.feed(piece).await {
                break;
            }
        }
        stream.finish().await
    }

    #[tokio::test]
    async fn what_is_skipped_takes_no_memory() {
        for count in [0, SHORT / 6 - 10, SHORT / 6, 500_000] {
            let (escapes, objects) = (r"\u003c".repeat(count), "{},".repeat(count));
            for skipped in [format!(r#""{escapes}""#), format!("[{objects}1]")] {
                let text = format!(r#"{{"skipped": {skipped}, "kept": ["a"]}}"#);
                assert_eq!(parse(&text).await.unwrap().kept, ["a"]);
            }
        }
    }

    #[tokio::test]
    async fn whatever_takes_memory_counts_against_the_budget() {
        for (start, repeated) in [
            (r#"{""#, "k"),
            (r#"{"skipped": "#, "["),
            (r#"{"kept": [""#, "v"),
            (r#"{"kept": ["#, r#""","#),
        ] {
            let text = format!("{start}{}", repeated.repeat(2 << 20));
            let error = parse(&text).await.unwrap_err();
            assert!(error.is_io(), "{start}: {error}");
        }
    }

    #[tokio::test]
    async fn a_long_text_that_breaks_off_or_is_no_json_is_an_error() {
        let padding = " ".repeat(4 * PIPE);
        let (cut, wrong) = (format!("{{{padding}"), format!("?{padding}"));
        assert!(parse(&cut).await.unwrap_err().is_eof());
        assert!(parse(&wrong).await.unwrap_err().is_syntax());
    }
}
