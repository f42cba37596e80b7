#!/usr/bin/env bash
# Usage: compare-peers.sh [--without CHECK]... [CHECK...]
#
# Runs the checks that need more than Rust and g++, after installing what they declare (see
# install-packages) and building the release. A check is an executable in scripts/peers/, or one
# named check or check.py in a folder there. It starts in the repository's root, with the PyPI
# packages' python3 first on its PATH, and passes by exiting with 0.
source "$(dirname "$0")/lib/common.sh"
cd "$root"

declare -A checks
for path in scripts/peers/* scripts/peers/*/check scripts/peers/*/check.py; do
    if [[ -f $path && -x $path ]]; then
        name=${path#scripts/peers/}
        checks[${name%%[/.]*}]=$path
    fi
done

while [[ ${1-} == --without ]]; do
    [[ -v checks[${2:?name the check to leave out}] ]] || fail "no such check; there are: ${!checks[*]}"
    echo "leaving out $2"
    unset "checks[$2]"
    shift 2
done

names=("$@")
(($#)) || mapfile -t names < <(printf '%s\n' "${!checks[@]}" | sort)
paths=()
for name in "${names[@]}"; do
    paths+=("${checks[$name]:?"no such check; there are: ${!checks[*]}"}")
done

scripts/install-packages "${paths[@]}"
build_release

results=() status=0
for name in "${names[@]}"; do
    echo "--- $name"
    start=$SECONDS verdict=ok
    PATH=$venv/bin:$PATH timeout --kill-after=10 600 "${checks[$name]}" </dev/null ||
        verdict=FAILED status=1
    results+=("$(printf '%-24s %-6s %4d s' "$name" "$verdict" $((SECONDS - start)))")
done
printf '%s\n' --- "${results[@]}"
exit $status
