#!/usr/bin/env bash
# Compares the text report with Memcheck's line by line, and then checks the ways of keeping debug
# information that need more than binutils.
# debian: valgrind dwz xz-utils
source "$(dirname "$0")/../../scripts/lib/common.sh"
enter_scratch
export XDG_CACHE_HOME=$scratch/cache

build() {
    g++ -w -g -O2 -I "$root/tests/cases" "$root/tests/programs/cli/$1.cpp" -o program "${@:2}"
}

# Leaves out what must differ: the preamble, pids, addresses and the tool's own library.
comparable() {
    sed -E -e '0,/Command:/d' -e '/Parent PID:/d' -e 's/^==[0-9]+==//' -e 's/0x[0-9A-Fa-f]+/ADDRESS/' \
        -e 's/\(in .*(vgpreload|libleakshim).*\)/(in TOOL)/' "$1"
}

same_as_memcheck() {
    valgrind --leak-check=full --vgdb=no --log-file=memcheck.log "$@" ./program
    "$cli" run --log-file=leakshim.log "$@" ./program
    diff <(comparable memcheck.log) <(comparable leakshim.log) || fail "the reports differ with: $*"
}

build names
same_as_memcheck
same_as_memcheck --show-leak-kinds=all --errors-for-leak-kinds=none
same_as_memcheck --num-callers=2 --leak-resolution=low
same_as_memcheck --leak-check=summary
build mismatches -fno-sized-deallocation
same_as_memcheck
build mismatches -DFIXED
same_as_memcheck

shows() {
    "$cli" run -q --log-file=leakshim.log ./program
    grep -qF "$2" leakshim.log || fail "$1: no '$2' in $(cat leakshim.log)"
}

build names -Os
mv program sibling
build names
dwz --multifile shared.debug --relative program sibling
shows dwz ': inlined (names.cpp:'

build names -gdwarf-4 -gsplit-dwarf
dwp -e program -o program.dwp
rm ./*.dwo
shows dwp ': inlined (names.cpp:'

build names -g0
objcopy --only-keep-debug program symbols
xz symbols
objcopy --strip-all --add-section .gnu_debugdata=symbols.xz program
shows MiniDebugInfo ': void shapes::make<int>(int) (in '
