#!/usr/bin/env bash
# Runs the hazard cases with jemalloc, mimalloc and tcmalloc loaded after the shim.
# debian: libjemalloc2 libmimalloc2.0 libtcmalloc-minimal4
source "$(dirname "$0")/../../scripts/lib/common.sh"

# The cases that are left out insist on glibc's ways, and fail with that allocator alone too.
run_cases() {
    local allocator=$1 skips=() name
    for name in "${@:2}" deepbind_plugin replaced_new; do
        skips+=(--skip "cases::$name")
    done
    # The loader only warns of a library that it cannot find.
    [[ -z $(LD_PRELOAD=$allocator /bin/true 2>&1) ]] || fail "$allocator is missing"
    CASE_ALLOCATOR=$allocator cargo test --quiet --locked --manifest-path "$root/Cargo.toml" \
        --test integration -- cases:: "${skips[@]}"
}

# jemalloc's thread-local data leaves that case's stack less room than the shim's own 100 bytes.
run_cases libjemalloc.so.2 small_thread_stack
run_cases libmimalloc.so.2 aligned_allocators allocation_failure bad_alloc_handler errno_preserved \
    realloc_edges
run_cases libtcmalloc_minimal.so.4
