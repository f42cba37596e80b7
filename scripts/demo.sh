#!/usr/bin/env bash
# Builds leakshim, a stand-in CUDA driver and a GEMM library that leaks, and shows the report.
# It needs Rust and g++, and no GPU. Arguments are options for `report-cli summarize`.
source "$(dirname "$0")/lib/common.sh"

demo=$target/demo
build_release
echo "Building test-gemm and the stand-in driver in $demo" >&2
"$root/tests/driver/build" "$demo"
"$root/tests/programs/gemm/build" "$demo"

cd "$demo"
export PATH=$target/release:$PATH
export LD_LIBRARY_PATH=$demo:$target/release${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
rm -f dump.json
echo '$ LD_PRELOAD=libleakshim.so ./test-gemm'
LD_PRELOAD=libleakshim.so ./test-gemm
echo '$ report-cli summarize dump.json' "$@"
report-cli summarize dump.json "$@"
cat >&2 <<END

The same program without its faults is $demo/test-gemm-fixed.
For the cache that grows, and the free that lost the layers, try:
  LD_LIBRARY_PATH=$demo $cli run --growth --explain -- $demo/test-gemm
END
