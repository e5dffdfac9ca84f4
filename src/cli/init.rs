use std::fs::OpenOptions;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use anyhow::{Context, bail};

use super::output;

/// Write a config file: every setting explained, or one that runs an application
#[derive(clap::Args)]
pub struct Args {
    application: Option<Application>,
    /// Where to write it; - is standard output
    #[arg(long, short, value_name = "FILE", default_value = "workmesh.toml")]
    output: PathBuf,
    /// Overwrite a file that exists
    #[arg(long)]
    force: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Application {
    /// A volunteer search over number ranges
    Nice,
    /// Sorts and describes incoming files
    #[cfg(feature = "triage")]
    Triage,
    /// A sharded sequence search
    Blast,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let (name, shipped) = match args.application {
        None => ("workmesh", include_str!("../../config/workmesh.toml")),
        Some(Application::Nice) => ("nice", include_str!("../../config/nice.toml")),
        #[cfg(feature = "triage")]
        Some(Application::Triage) => ("triage", include_str!("../../config/triage.toml")),
        Some(Application::Blast) => ("blast", include_str!("../../config/blast.toml")),
    };
    if args.output.as_os_str() == "-" {
        return output::print(relocated(shipped, name, "workmesh.toml").trim_end());
    }
    let path = args.output.display().to_string();
    let opened = OpenOptions::new().write(true).create(true).truncate(true).create_new(!args.force).open(&args.output);
    match opened.and_then(|mut file| file.write_all(relocated(shipped, name, &path).as_bytes())) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => bail!("{path} exists; --force overwrites it"),
        written => written.with_context(|| format!("cannot write {path}"))?,
    }
    output::note(format_args!("Wrote {path}. Start a server on it with: workmesh serve --config {path}"));
    Ok(())
}

/// The commands in a shipped file's comments name its place in a checkout.
fn relocated(shipped: &str, name: &str, path: &str) -> String {
    let path = output::printable(path);
    shipped.replace(" config/data", " data").replace(&format!("config/{name}.toml"), &path)
}
