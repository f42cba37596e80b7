// The system's tools are not judged among the descendants. A project's own program of that name is.
//
// $ gcc -g -O1 $SOURCE -o sort
// $ report-cli gate -- sh -c 'echo a | sed s/a/b/ | sort | tail -1'
//   has note: .* in the system's tools \(.*sort
//   lines 3
// $ printf '#!/bin/bash\nsort "$0"\n' > script; chmod +x script; report-cli gate -- ./script
// $ report-cli gate --judge-all -- sh -c 'echo a | sort'
//   status 1
// $ report-cli gate -- sort script
//   status 1
// $ report-cli gate -- sh -c 'sort script | ./sort'
//   status 1
//   findings 1
// $ mkdir dumps; report-cli gate --out=dumps -- sh -c 'sort script; true' && report-cli gate dumps
#include <stdlib.h>

void *volatile sink;

int main(void) {
    sink = malloc(5);
    sink = NULL;
}
