//! How a persistent child's requests and replies are told apart on its pipes.

use std::io::{self, Read, Write};
use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// A line each way. Line breaks in a request become spaces, which changes no JSON value.
    Line,
    /// The request goes as it is, and the reply ends at a line that is exactly this, such as exiftool's `{ready}`.
    UntilLine(&'static str),
    /// Any bytes, after their length as a big-endian `u32`. [`serve_frames`] is the child's side.
    Length,
}

/// Where a whole reply lies in the bytes read.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Frame {
    pub body: Range<usize>,
    pub end: usize,
}

impl Framing {
    pub(super) fn encode(self, request: &[u8]) -> Vec<u8> {
        match self {
            Self::Line => request
                .iter()
                .map(|&byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte })
                .chain(*b"\n")
                .collect(),
            Self::UntilLine(_) => request.to_vec(),
            Self::Length => [&(request.len() as u32).to_be_bytes(), request].concat(),
        }
    }

    /// Looks for the end of a reply, which is known not to lie in the first `searched` bytes.
    pub(super) fn find(self, read: &[u8], searched: usize) -> Option<Frame> {
        let mut line_ends = (searched..read.len()).filter(|&at| read[at] == b'\n');
        match self {
            Self::Line => line_ends.next().map(|at| Frame { body: 0..at, end: at + 1 }),
            Self::UntilLine(marker) => line_ends.find_map(|at| {
                let body = read[..at].strip_suffix(marker.as_bytes())?;
                matches!(body.last(), None | Some(b'\n')).then_some(Frame { body: 0..body.len(), end: at + 1 })
            }),
            Self::Length => {
                let end = 4 + u32::from_be_bytes(*read.first_chunk()?) as usize;
                (read.len() >= end).then_some(Frame { body: 4..end, end })
            }
        }
    }
}

/// Answers [`Framing::Length`] requests on standard input and output until the parent closes them.
pub fn serve_frames(mut answer: impl FnMut(&[u8]) -> Vec<u8>) -> io::Result<()> {
    let mut input = io::stdin().lock();
    // Not `Stdout`, which would split each reply into two writes at its last line break.
    let mut output = std::fs::File::from(nix::unistd::dup(io::stdout())?);
    let mut request = Vec::new();
    loop {
        let mut length = [0; 4];
        match input.read_exact(&mut length) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
            other => other?,
        }
        request.resize(u32::from_be_bytes(length) as usize, 0);
        input.read_exact(&mut request)?;
        output.write_all(&Framing::Length.encode(&answer(&request)))?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Feeds `stream` a byte at a time, as the slowest child would.
    fn first_reply(framing: Framing, stream: &[u8]) -> Option<&[u8]> {
        (1..=stream.len())
            .find_map(|length| framing.find(&stream[..length], length - 1))
            .map(|frame| &stream[frame.body])
    }

    #[test]
    fn a_marker_counts_only_as_a_whole_line() {
        let framing = Framing::UntilLine("{ready}");
        assert_eq!(first_reply(framing, b"title {ready}\n{ready}\n"), Some(&b"title {ready}\n"[..]));
        assert_eq!(first_reply(framing, b"{ready}\n"), Some(&b""[..]));
        assert_eq!(first_reply(framing, b"{ready}"), None);
    }

    #[test]
    fn a_request_stays_on_one_line() {
        assert_eq!(first_reply(Framing::Line, &Framing::Line.encode(b"{\r\n}")), Some(&b"{  }"[..]));
    }

    #[test]
    fn a_length_frame_holds_any_bytes() {
        for body in [&b""[..], b"\0\n\xff"] {
            assert_eq!(first_reply(Framing::Length, &Framing::Length.encode(body)), Some(body));
        }
    }
}
