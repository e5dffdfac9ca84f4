//! Files of several kinds, for the triage pipeline.

use reqwest::Method;

use super::traffic::pace;
use crate::client::Client;

pub const CONFIG: &str = "\n[pipelines.files]\npreset = \"triage\"\ndir = \"files\"\n";
/// After these the uploads end, so that a demo left running does not fill the disk.
const MOST_FILES: u32 = 10_000;

pub async fn run(client: Client) {
    for number in 1..=MOST_FILES {
        let (name, bytes) = match rand::random_range(0..7) {
            0 | 1 => (format!("scan-{number}.bmp"), bitmap(rand::random_range(4..16) * 4, rand::random_range(16..64))),
            2 => (format!("memo-{number}.wav"), sound(rand::random_range(800..8_000))),
            3 => (format!("source-{number}.rs"), include_bytes!("files.rs").to_vec()),
            4 => (
                format!("letter-{number}.txt"),
                b"Thank you for your order. It will leave our warehouse tomorrow.\n".to_vec(),
            ),
            5 => (
                format!("brief-{number}.txt"),
                b"Sch\xf6ne Gr\xfc\xdfe aus M\xfcnchen: die Ware ist heute angekommen.\n".to_vec(),
            ),
            _ => (format!("dump-{number}.dat"), [b"ACME\0\x01".to_vec(), noise(2_000)].concat()),
        };
        let upload = client.request(Method::POST, "/v1/pipelines/files/files").query(&[("name", name)]).body(bytes);
        client.send(upload).await.ok();
        pace(400).await;
    }
}

fn noise(length: u32) -> Vec<u8> {
    (0..length).map(|_| rand::random()).collect()
}

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// 24 bits a pixel. `width` is a multiple of 4, so rows need no padding.
fn bitmap(width: u32, height: u32) -> Vec<u8> {
    let size = width * height * 3;
    [b"BM".to_vec(), words(&[54 + size, 0, 54, 40, width, height, 24 << 16 | 1, 0, size, 0, 0, 0, 0]), noise(size)]
        .concat()
}

/// One channel of 8 bits, at 8 kHz.
fn sound(samples: u32) -> Vec<u8> {
    let format = words(&[16, 1 << 16 | 1, 8_000, 8_000, 8 << 16 | 1]);
    [b"RIFF", &words(&[36 + samples])[..], b"WAVEfmt ", &format, b"data", &words(&[samples]), &noise(samples)].concat()
}
