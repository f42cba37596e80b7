#!/usr/bin/env bash
# Usage: compare-peers.sh [--without NAME]... [NAME...]
#
# Runs the peer comparisons: the tests that need other tools than Rust and g++, such as Valgrind.
# It first installs what they declare (see install-packages) and builds the release.
#
# A comparison is an executable in tests/peers/, or one named run or run.py in a folder there. It
# starts in the repository's root, with the PyPI packages' python3 first on its PATH, and passes by
# exiting with 0.
source "$(dirname "$0")/lib/common.sh"
cd "$root"

declare -A comparisons
for path in tests/peers/* tests/peers/*/run tests/peers/*/run.py; do
    if [[ -f $path && -x $path ]]; then
        name=${path#tests/peers/}
        comparisons[${name%%[/.]*}]=$path
    fi
done

while [[ ${1-} == --without ]]; do
    [[ -v comparisons[${2:?name the comparison to leave out}] ]] ||
        fail "no such comparison; there are: ${!comparisons[*]}"
    echo "leaving out $2"
    unset "comparisons[$2]"
    shift 2
done

names=("$@")
(($#)) || mapfile -t names < <(printf '%s\n' "${!comparisons[@]}" | sort)
paths=()
for name in "${names[@]}"; do
    paths+=("${comparisons[$name]:?"no such comparison; there are: ${!comparisons[*]}"}")
done

scripts/install-packages "${paths[@]}"
build_release

results=() status=0
for name in "${names[@]}"; do
    echo "--- $name"
    start=$SECONDS verdict=ok
    PATH=$venv/bin:$PATH timeout --kill-after=10 600 "${comparisons[$name]}" </dev/null ||
        verdict=FAILED status=1
    results+=("$(printf '%-24s %-6s %4d s' "$name" "$verdict" $((SECONDS - start)))")
done
printf '%s\n' --- "${results[@]}"
exit $status
