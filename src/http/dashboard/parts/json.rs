//! JSON, indented and coloured token by token. It is never parsed into values, so numbers and key order stay as sent.

use maud::{Markup, html};

use super::format::number;

/// Beyond this a value is cut, so that a page stays quick.
const MOST_BYTES: usize = 32 * 1024;

pub fn json(text: &str) -> Markup {
    let mut depth = 0_usize;
    let mut shown = 0;
    let fits = |token: &&str| {
        shown += token.len();
        shown - token.len() < MOST_BYTES
    };
    let tokens = Vec::from_iter(tokens(text).take_while(fits));
    let pieces = tokens.iter().enumerate().map(|(place, token)| {
        let (before, after) = (place.checked_sub(1).map(|before| tokens[before]), tokens.get(place + 1).copied());
        let (follows_opening, closes) = (matches!(before, Some("{" | "[")), matches!(*token, "}" | "]"));
        depth = depth.saturating_sub(closes.into());
        let space = match before {
            Some(":") => " ".to_owned(),
            _ if before == Some(",") || follows_opening != closes => format!("\n{}", "  ".repeat(depth)),
            _ => String::new(),
        };
        depth += usize::from(matches!(*token, "{" | "["));
        let class = match token.as_bytes()[0] {
            b'"' if after == Some(":") => Some("key"),
            b'"' => Some("string"),
            first => (!PUNCTUATION.contains(&first)).then_some("literal"),
        };
        let token = &token[..token.floor_char_boundary(MOST_BYTES)];
        html! { (space) @if let Some(class) = class { span class=(class) { (token) } } @else { (token) } }
    });
    html! {
        pre.json tabindex="0" { @for piece in pieces { (piece) } }
        @if shown > MOST_BYTES { p.note { "Cut short: it has " (number(text.len())) " bytes. The API has all of it." } }
    }
}

const PUNCTUATION: &[u8] = b"{}[],:";

fn tokens(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        rest = rest.trim_ascii_start();
        let bytes = rest.as_bytes();
        let length = match bytes.first()? {
            b'"' => {
                let mut is_escaped = true;
                let closes = |byte: &u8| {
                    let closes = !is_escaped && *byte == b'"';
                    is_escaped = !is_escaped && *byte == b'\\';
                    closes
                };
                bytes.iter().position(closes).map(|quote| quote + 1)
            }
            first if PUNCTUATION.contains(first) => Some(1),
            _ => bytes.iter().position(|byte| PUNCTUATION.contains(byte) || byte.is_ascii_whitespace()),
        };
        let token;
        (token, rest) = rest.split_at(length.unwrap_or(rest.len()));
        Some(token)
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn as_read(text: &str) -> String {
        let markup = json(text).into_string();
        let untagged = String::from_iter(markup.split('<').filter_map(|part| Some(part.split_once('>')?.1)));
        untagged.replace("&quot;", "\"").replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
    }

    #[test]
    fn numbers_and_order_stay_as_sent() {
        let read = as_read(r#"{"z":9007199254740993,"a":[1.10, {}]}"#);
        assert_eq!(read, "{\n  \"z\": 9007199254740993,\n  \"a\": [\n    1.10,\n    {}\n  ]\n}");
    }

    #[test]
    fn a_long_value_is_cut_and_says_so() {
        for text in [format!("\"{}\"", "é".repeat(100_000)), format!("[{}0]", "1,".repeat(100_000))] {
            let read = as_read(&text);
            assert!(read.len() < text.len() / 2 && read.contains("Cut short"));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), ..ProptestConfig::default() })]

        #[test]
        fn it_reads_as_serde_would_indent_it(text in r#"[\[\]{}"\\,:<>& aé]{0,12}"#) {
            let value = serde_json::json!({&text: [text, [], {"a": null}]});
            prop_assert_eq!(as_read(&value.to_string()), serde_json::to_string_pretty(&value).unwrap());
        }
    }
}
