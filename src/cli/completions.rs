use clap::CommandFactory;

use super::{Cli, output};

/// Print a shell's completion script
///
/// For bash: source <(workmesh completions bash)
#[derive(clap::Args)]
pub struct Args {
    shell: clap_complete::Shell,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "workmesh", &mut script);
    output::print(String::from_utf8(script)?.trim_end())
}
