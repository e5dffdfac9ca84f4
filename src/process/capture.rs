//! Reading a child's pipe to the end while keeping only a bounded part.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;

use tokio::io::{AsyncRead, AsyncReadExt};

const CHUNK: usize = 64 * 1024;
/// The most that Linux lets an unprivileged process make a pipe hold.
const LARGEST_PIPE: usize = 1024 * 1024;
/// How much of the end of standard error is kept.
const STDERR_TAIL: usize = 4096;

/// The part of a stream that was kept.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Captured {
    pub bytes: Vec<u8>,
    /// How many bytes the stream had.
    pub total: u64,
}

impl Captured {
    pub fn is_cut(&self) -> bool {
        self.total > self.bytes.len() as u64
    }

    /// The bytes as a message: valid UTF-8, trimmed, and without NUL, which PostgreSQL's text cannot hold.
    pub fn message(&self) -> String {
        String::from_utf8_lossy(&self.bytes).trim().replace('\0', "\u{fffd}")
    }

    /// `cause`, followed by this text if there is any.
    pub fn explain(&self, cause: impl std::fmt::Display) -> String {
        match self.message() {
            text if text.is_empty() => cause.to_string(),
            text => format!("{cause}: {}{text}", if self.is_cut() { "…" } else { "" }),
        }
    }
}

#[derive(Clone, Copy)]
enum Keep {
    Head(usize),
    Tail(usize),
}

pub(super) struct Capture<P> {
    pipe: P,
    keep: Keep,
    kept: Captured,
    copy: Option<File>,
    chunk: Vec<u8>,
}

impl<P: AsyncRead + AsFd + Unpin> Capture<P> {
    pub fn head(pipe: P, limit: usize, copy: Option<File>) -> Self {
        Self::new(pipe, Keep::Head(limit), copy)
    }

    pub fn tail(pipe: P, copy: Option<File>) -> Self {
        Self::new(pipe, Keep::Tail(STDERR_TAIL), copy)
    }

    fn new(pipe: P, keep: Keep, copy: Option<File>) -> Self {
        Self { pipe, keep, kept: Captured::default(), copy, chunk: Vec::with_capacity(CHUNK) }
    }

    /// Reads until the pipe closes. Loses nothing if it is dropped half-way.
    pub async fn follow(&mut self) -> io::Result<()> {
        while self.pipe.read_buf(&mut self.chunk).await? > 0 {
            self.keep_chunk()?;
        }
        Ok(())
    }

    /// Hands over what was kept, with what the pipe holds now. It never waits: a descendant may keep the pipe open.
    pub fn take(&mut self) -> io::Result<Captured> {
        let mut buffer = [0; 4096];
        for _ in 0..LARGEST_PIPE / buffer.len() {
            let Ok(length @ 1..) = nix::unistd::read(&self.pipe, &mut buffer) else { break };
            self.chunk.extend_from_slice(&buffer[..length]);
            self.keep_chunk()?;
        }
        Ok(std::mem::take(&mut self.kept))
    }

    fn keep_chunk(&mut self) -> io::Result<()> {
        if let Some(copy) = &mut self.copy {
            copy.write_all(&self.chunk)?;
        }
        self.kept.total += self.chunk.len() as u64;
        let kept = &mut self.kept.bytes;
        match self.keep {
            Keep::Head(limit) => kept.extend_from_slice(&self.chunk[..self.chunk.len().min(limit - kept.len())]),
            Keep::Tail(limit) => {
                kept.extend_from_slice(&self.chunk);
                kept.drain(..kept.len().saturating_sub(limit));
            }
        }
        self.chunk.clear();
        Ok(())
    }
}
