# shellcheck shell=bash disable=SC2034
# Sourced by the development scripts: where things are, and the steps that they share.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
target=$(realpath -m "${CARGO_TARGET_DIR:-$root/target}")
library=$target/release/libleakshim.so
cli=$target/release/report-cli
# Where install-packages puts what comes from PyPI.
venv=$target/venv

fail() {
    echo "${0##*/}: $*" >&2
    exit 1
}

build_release() {
    cargo build --release --locked --manifest-path "$root/Cargo.toml" --target-dir "$target"
}

# Moves into a new folder, $scratch, which is removed when the script ends.
enter_scratch() {
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    cd "$scratch"
}
