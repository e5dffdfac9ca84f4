//! Logs on standard error, readable or as JSON. An error that repeats is logged once, and then as a count.

use std::collections::HashMap;
use std::fmt::{self, Write as _};
use std::io::{self, IsTerminal};
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::Duration;

use anyhow::Context as _;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tracing::callsite::Identifier;
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, Layer};

/// How often the counts of repeats are logged.
const WINDOW: Duration = Duration::from_secs(30);
/// How many different lines one statement may log in a window: an outage fails every queue, each under its own name.
const VARIANTS: usize = 10;

static REPEATS: LazyLock<Repeats> = LazyLock::new(Repeats::default);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    #[default]
    Text,
    Json,
}

/// Starts logging. `filter` is a level, or directives such as `warn,workmesh::actors=debug`.
pub fn init(format: Format, filter: &str) -> anyhow::Result<()> {
    let filter = parse_filter(filter).with_context(|| format!("`{filter}` is not a log filter"))?;
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    let lines = match format {
        Format::Text => lines.with_target(false).with_ansi(io::stderr().is_terminal()).boxed(),
        Format::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(REPEATS.clone()).with(filter).try_init()?;
    thread::Builder::new().name("log-repeats".into()).spawn(|| {
        loop {
            thread::sleep(WINDOW);
            flush();
        }
    })?;
    Ok(())
}

fn parse_filter(filter: &str) -> anyhow::Result<EnvFilter> {
    let directives = filter.split(',').map(str::trim).filter(|directive| !directive.is_empty());
    let (of_modules, bare): (Vec<_>, Vec<_>) = directives.partition(|directive| directive.contains('='));
    // Any other word would pass for a module's name, and silence all the rest.
    let level = bare.iter().try_fold(LevelFilter::INFO, |_, word| word.parse());
    let level = level.ok().context("write off, error, warn, info, debug, trace or MODULE=LEVEL")?;
    // actix calls its threads workers, which is not what the word means here.
    let actix = level.min(LevelFilter::WARN);
    Ok(EnvFilter::try_new(format!("{level},actix_server={actix},{}", of_modules.join(",")))?)
}

/// Logs the counts that are still held back. Call it before exiting.
pub fn flush() {
    for (line, repeats) in REPEATS.end_window() {
        tracing::warn!(repeats, "repeated: {line}");
    }
}

/// The warnings and errors of this window, by the statement that logged them.
#[derive(Clone, Default)]
struct Repeats(Arc<Mutex<HashMap<Identifier, Statement>>>);

#[derive(Default)]
struct Statement {
    logged: Vec<String>,
    held_back: u64,
    latest: String,
}

impl Repeats {
    /// The latest line and the count of each statement that was held back. One that went quiet is forgotten.
    fn end_window(&self) -> Vec<(String, u64)> {
        let mut statements = self.0.lock();
        statements.retain(|_, statement| statement.held_back > 0);
        let take = |statement: &mut Statement| {
            statement.logged = vec![statement.latest.clone()];
            (std::mem::take(&mut statement.latest), std::mem::take(&mut statement.held_back))
        };
        statements.values_mut().map(take).collect()
    }
}

impl<S: Subscriber> Layer<S> for Repeats {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        let metadata = event.metadata();
        if *metadata.level() > Level::WARN || metadata.target() == module_path!() {
            return true;
        }
        let line = render(event);
        let mut statements = self.0.lock();
        let statement = statements.entry(metadata.callsite()).or_default();
        let is_news = statement.logged.len() < VARIANTS && !statement.logged.contains(&line);
        if is_news {
            statement.logged.push(line);
        } else {
            statement.held_back += 1;
            statement.latest = line;
        }
        is_news
    }
}

fn render(event: &Event<'_>) -> String {
    let mut line = String::new();
    event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
        let _ = match field.name() {
            "message" => write!(line, " {value:?}"),
            name => write!(line, " {name}={value:?}"),
        };
    });
    line.trim_start().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Clone, Default)]
    struct Written(Arc<Mutex<Vec<String>>>);

    impl<S: Subscriber> Layer<S> for Written {
        fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
            self.0.lock().push(render(event));
        }
    }

    fn written(repeats: &Repeats, log: impl FnOnce()) -> Vec<String> {
        let written = Written::default();
        let subscriber = tracing_subscriber::registry().with(written.clone()).with(repeats.clone());
        tracing::subscriber::with_default(subscriber, log);
        written.0.lock().clone()
    }

    #[test]
    fn a_repeating_error_is_logged_once_and_counted_until_it_stops() {
        let repeats = Repeats::default();
        let fail = || (0..1000).for_each(|_| tracing::error!(error = "read-only", "cannot write"));
        let line = r#"cannot write error="read-only""#.to_owned();

        assert_eq!(written(&repeats, fail), [line.as_str()]);
        assert_eq!(repeats.end_window(), [(line.clone(), 999)]);
        assert!(written(&repeats, fail).is_empty());
        assert_eq!(repeats.end_window(), [(line.clone(), 1000)]);
        assert!(repeats.end_window().is_empty());
        assert_eq!(written(&repeats, fail), [line]);
    }

    #[test]
    fn one_statement_logs_only_a_few_variants() {
        let repeats = Repeats::default();
        let lines = written(&repeats, || (0..1000).for_each(|queue| tracing::warn!(queue, "refill failed")));
        assert_eq!(lines.len(), VARIANTS);
        assert_eq!(repeats.end_window(), [("refill failed queue=999".to_owned(), 990)]);
    }

    #[test]
    fn only_a_level_can_silence_the_log() {
        assert!(parse_filter("verbose").is_err());
        for (filter, level) in [("", Level::INFO), ("other=off", Level::INFO), ("error, other=off", Level::ERROR)] {
            assert_eq!(parse_filter(filter).unwrap().max_level_hint(), Some(level.into()), "{filter}");
        }
    }

    #[test]
    fn information_is_never_held_back() {
        assert_eq!(written(&Repeats::default(), || (0..50).for_each(|_| tracing::info!("paused"))).len(), 50);
    }
}
