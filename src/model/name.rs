//! Text that has passed a check.

/// Gives `struct NAME(Arc<str>)` the ways to read and show it. `check` says what is wrong with a text, if anything.
macro_rules! checked_text {
    ($name:ident, $check:expr) => {
        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let check: fn(&str) -> Result<(), String> = $check;
                check(text).map(|()| Self(text.into()))
            }
        }

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

pub(super) use checked_text;

/// The rule for a name that stands in URLs, logs and metrics as it is.
pub(super) fn check_name(kind: &str, name: &str) -> Result<(), String> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.:".contains(&byte);
    if (1..=128).contains(&name.len()) && name.bytes().all(allowed) && !name.starts_with(['.', ':']) {
        return Ok(());
    }
    Err(format!("{name:?} is not a {kind} name: use 1 to 128 letters, digits, _ - . or :, and no . or : first"))
}
