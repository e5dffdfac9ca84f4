# shellcheck shell=bash
# Installs what the other scripts find missing. Sourced, not run.

manifest=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)/Cargo.toml
cache=${WORKMESH_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/workmesh}
PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin:/usr/sbin:$cache/postgresql/bin

say() { printf '%s\n' "$*" >&2; }
die() { say "error: $*"; exit 1; }
has() { command -v "$1" >/dev/null; }

as_root() {
    if [ "$(id -u)" = 0 ]; then
        "$@"
    elif has sudo && { sudo -n true 2>/dev/null || { [ -t 0 ] && sudo -v; }; }; then
        sudo "$@"
    else
        return 1
    fi
}

install_apt() {
    has apt-get || return 1
    say "Installing $* with apt-get."
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
    # One unreachable source fails the update, and need not fail the install.
    as_root "${apt[@]}" update >&2 || true
    as_root "${apt[@]}" install -y --no-install-recommends "$@" >&2
}

# install_conda DIRECTORY PACKAGE...
install_conda() {
    has micromamba || return 1
    say "Installing ${*:2} from conda-forge into $1."
    micromamba create -q -y -p "$1" --override-channels -c conda-forge "${@:2}" >&2
}

# Into one virtual environment, $cache/python.
install_pip() {
    say "Installing $* from PyPI into $cache/python."
    [ -x "$cache/python/bin/pip" ] || python3 -m venv --clear "$cache/python" ||
        { install_apt python3-venv && hash -r && python3 -m venv --clear "$cache/python"; } || return
    "$cache/python/bin/pip" install -q --disable-pip-version-check "$@"
}

ensure_rust() {
    has cc || install_apt build-essential || die "a C compiler is needed: install one and run this again"
    if has cargo; then
        # An older cargo cannot read the manifest far enough to say so itself.
        local needed found
        needed=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$manifest")
        found=$(cargo --version | cut -d ' ' -f 2)
        printf '%s\n' "$needed" "$found" | sort -CV ||
            die "Rust $needed or later is needed, and cargo is $found: run \`rustup update\`, or see https://rustup.rs"
        return
    fi
    has curl || install_apt curl ca-certificates || die "Rust is needed: see https://rustup.rs"
    say "Installing Rust with rustup."
    curl --proto '=https' --tlsv1.2 -fsS https://sh.rustup.rs | sh -s -- -y >&2
}

# Prints the directory that holds PostgreSQL's server programs, which Debian and Red Hat keep off the PATH.
postgres_bin() {
    local initdb
    initdb=$(
        shopt -s nullglob
        printf '%s\n' /usr/lib/postgresql/*/bin/initdb /usr/pgsql-*/bin/initdb \
            {/opt/homebrew,/usr/local}/opt/postgresql*/bin/initdb | sort -V | tail -n 1
    )
    [ -z "${WORKMESH_POSTGRES_BIN:-}" ] || initdb=$WORKMESH_POSTGRES_BIN/initdb
    [ -n "$initdb" ] || initdb=$(command -v initdb) || return 1
    dirname "$initdb"
}

ensure_postgres() {
    postgres_bin >/dev/null && return
    install_apt postgresql && return
    if has dnf; then
        say "Installing postgresql-server with dnf."
        as_root dnf install -q -y postgresql-server >&2 && return
    elif has brew; then
        say "Installing postgresql@17 with Homebrew."
        brew install postgresql@17 >&2 && return
    fi
    install_conda "$cache/postgresql" postgresql ||
        die "PostgreSQL 14 or later is needed, and this user cannot install it (try: sudo apt-get install postgresql)"
}
