//! Just enough HTTP/1.1 for the apiserver and the daemon's admin port.

use std::io::{BufRead, BufReader, Read, Write};

use anyhow::{Context, Result, ensure};

/// A whole request, so that it leaves in one segment. `body` comes with its content type.
pub fn request(method: &str, path: &str, body: Option<(&str, &str)>) -> String {
    let (kind, body) = body.unwrap_or(("application/json", ""));
    format!(
        "{method} {path} HTTP/1.1\r\nHost: lab\r\nUser-Agent: lab\r\nAccept: */*\r\n\
         Content-Type: {kind}\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
}

pub struct Connection<S> {
    stream: BufReader<S>,
    /// What is left of the current answer's body. `None` while it comes in chunks.
    remaining: Option<usize>,
}

impl<S: Read + Write> Connection<S> {
    pub fn new(stream: S) -> Self {
        Self {
            stream: BufReader::with_capacity(1 << 16, stream),
            remaining: Some(0),
        }
    }

    pub fn stream(&self) -> &S {
        self.stream.get_ref()
    }

    /// Sends a request and returns the answer's status and body.
    pub fn exchange(&mut self, request: &str) -> Result<(u16, Vec<u8>)> {
        let status = self.send(request)?;
        let mut body = Vec::new();
        while let Some(piece) = self.next_piece()? {
            body.extend(piece);
        }
        Ok((status, body))
    }

    /// Sends a request and returns the answer's status. The body follows in `next_piece`.
    pub fn send(&mut self, request: &str) -> Result<u16> {
        self.stream.get_mut().write_all(request.as_bytes())?;
        self.stream.get_mut().flush()?;
        let line = self.line()?;
        let status = line.split(' ').nth(1).and_then(|code| code.parse().ok());
        let status = status.with_context(|| format!("not an HTTP answer: {line:?}"))?;
        self.remaining = Some(0);
        while let Some((name, value)) = self.line()?.to_lowercase().split_once(':') {
            match name {
                "content-length" => self.remaining = Some(value.trim().parse()?),
                "transfer-encoding" => self.remaining = None,
                _ => {}
            }
        }
        Ok(status)
    }

    pub fn next_piece(&mut self) -> Result<Option<Vec<u8>>> {
        let length = match self.remaining {
            Some(length) => length,
            None => usize::from_str_radix(&self.line()?, 16)?,
        };
        let mut piece = vec![0; length];
        self.stream.read_exact(&mut piece)?;
        if self.remaining.is_none() {
            self.line()?;
        }
        if self.remaining.is_some() || length == 0 {
            self.remaining = Some(0);
        }
        Ok((length > 0).then_some(piece))
    }

    fn line(&mut self) -> Result<String> {
        let mut line = String::new();
        ensure!(
            self.stream.read_line(&mut line)? > 0,
            "the server closed the connection"
        );
        Ok(line.trim_end().to_owned())
    }
}
