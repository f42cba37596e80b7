#!/bin/sh
# Usage: leak-gate.sh [OPTIONS] -- CMD...
#
# Runs CMD under leakshim and judges every process that it starts. The options are those of
# `report-cli gate`. Exit status: 0 clean, 1 findings or CMD failed, 2 could not check.
set -u

stop() {
    printf 'leak-gate.sh: %s\n' "$1" >&2
    exit 2
}

# Becomes the gate if the first argument is a program.
try() {
    cli=$1
    shift
    if [ -f "$cli" ] && [ -x "$cli" ]; then
        exec "$cli" gate "$@"
    fi
}

has_command=
for argument; do
    case $argument in -- | -h | --help) has_command=yes ;; esac
done
[ -n "$has_command" ] || stop "usage: leak-gate.sh [OPTIONS] -- CMD..."

script=$(readlink -f -- "$0" 2>/dev/null) || script=$0
here=${script%/*}
if [ -n "${LEAKSHIM_CLI:-}" ]; then
    try "$(command -v -- "$LEAKSHIM_CLI")" "$@"
    stop "LEAKSHIM_CLI is $LEAKSHIM_CLI, which is not a program"
fi
try "$here/report-cli" "$@"
try "${CARGO_TARGET_DIR:-$here/../target}/release/report-cli" "$@"
try "$here/../target/release/report-cli" "$@"
try "$(command -v report-cli)" "$@"
stop "report-cli is not beside this script, in target/release or on PATH; set LEAKSHIM_CLI"
