//! Figures as people read them. Counts are exact; rates and times have about three digits.

use std::fmt::Display;

use jiff::Timestamp;
use maud::{Markup, html};

/// An integer of any size, with its thousands set apart.
pub fn number(value: impl Display) -> String {
    let text = value.to_string();
    let digits = text.trim_start_matches('-');
    let mut grouped = text[..text.len() - digits.len()].to_owned();
    for (place, digit) in digits.chars().enumerate() {
        if place > 0 && (digits.len() - place).is_multiple_of(3) {
            grouped.push(',');
        }
        grouped.push(digit);
    }
    grouped
}

/// "1 job", "2,000 jobs".
pub fn counted(count: impl Display, noun: &str) -> String {
    let count = number(count);
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

/// A queue that SQS made has the largest number there is, for no limit.
pub fn most_attempts(limit: impl Into<i64>) -> String {
    let limit = limit.into();
    if limit >= i32::MAX.into() { "∞".into() } else { number(limit) }
}

pub fn amount(value: f64) -> String {
    let decimals = match value.abs() {
        99.95.. => return number(value.round()),
        0.995.. => 1,
        0.005.. => 2,
        _ => 3,
    };
    format!("{value:.decimals$}").trim_end_matches('0').trim_end_matches('.').to_owned()
}

pub fn rate(per_second: f64) -> String {
    format!("{}/s", amount(per_second))
}

pub fn bytes(size: u64) -> String {
    bytesize::ByteSize(size).to_string()
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", share.clamp(0.0, 1.0) * 100.0)
}

pub fn duration(seconds: f64) -> String {
    let whole = seconds.round() as u64;
    let two_units = |large, large_name, small, small_name| match whole % large / small {
        0 => format!("{}{large_name}", number(whole / large)),
        rest => format!("{}{large_name} {rest}{small_name}", number(whole / large)),
    };
    match whole {
        _ if seconds <= 0.0 => "0s".to_owned(),
        _ if seconds < 0.9995 => format!("{}ms", amount(seconds * 1e3)),
        ..10 => format!("{}s", amount(seconds)),
        10..60 => format!("{whole}s"),
        60..3_600 => two_units(60, "m", 1, "s"),
        3_600..86_400 => two_units(3_600, "h", 60, "m"),
        _ => two_units(86_400, "d", 3_600, "h"),
    }
}

/// A duration that may be unknown.
pub fn duration_or_dash(seconds: Option<f64>) -> String {
    seconds.map_or_else(|| "–".to_owned(), duration)
}

pub fn between(from: Timestamp, to: Timestamp) -> f64 {
    to.duration_since(from).as_secs_f64()
}

/// "3m ago" or "in 2h", with the exact time a hover away.
pub fn when(at: Timestamp) -> Markup {
    let text = match between(at, Timestamp::now()).round() {
        ago @ 1.0.. => format!("{} ago", duration(ago)),
        ago @ ..=-1.0 => format!("in {}", duration(-ago)),
        _ => "just now".to_owned(),
    };
    html! { time datetime=(format!("{at:.3}")) title=(exactly(at)) { (text) } }
}

pub fn exactly(at: Timestamp) -> String {
    at.strftime("%Y-%m-%d %H:%M:%S%.3f UTC").to_string()
}

/// As the API and the config file spell it.
pub fn word(variant: impl serde::Serialize) -> String {
    serde_json::json!(variant).as_str().unwrap_or_default().to_owned()
}

/// The first `most` characters.
pub fn clipped(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_keep_every_digit() {
        assert_eq!(number(9_007_199_254_740_993_i64), "9,007,199,254,740,993");
        assert_eq!(number(u128::MAX), "340,282,366,920,938,463,463,374,607,431,768,211,455");
        assert_eq!([number(0), number(-123), number(-1234)], ["0", "-123", "-1,234"]);
    }

    #[test]
    fn rates_and_times_have_about_three_digits() {
        assert_eq!([0.0, 0.034, 1.0, 12.34, 99.99, 12_345.6].map(amount), ["0", "0.03", "1", "12.3", "100", "12,346"]);
        let times = [0.0, 0.0123, 0.9999, 1.26, 59.6, 61.0, 3_660.0, 604_800.0];
        assert_eq!(times.map(duration), ["0s", "12.3ms", "1s", "1.3s", "1m", "1m 1s", "1h 1m", "7d"]);
    }
}
