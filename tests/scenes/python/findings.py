# A fault in an extension is one finding, whichever lines call it. What an extension returns belongs
# to the line that took it. Suppressions and baselines can name Python functions, and those that
# name native frames alone still match.
#
# $ $LIB/build-faulty
# $ report-cli gate -- $PYTHON $SOURCE first second
#   status 1
#   findings 1
#   has Of these: 9,000 bytes .*in second|Joined with \d+ other
# $ report-cli gate -- $PYTHON $SOURCE takes takes_too
#   status 1
#   findings 2
# $ report-cli gate --write-baseline known.txt -- $PYTHON $SOURCE first && cat known.txt
#   has first \(findings.py\)
# $ report-cli gate --baseline known.txt -- $PYTHON $SOURCE first
# $ report-cli gate --baseline known.txt -- $PYTHON $SOURCE first second
#   status 1
#   has error: 9,000 bytes .*in second
# $ printf '{\n a\n Memcheck:Leak\n ...\n fun:first\n}\n' >named.supp; echo leak:first >lsan.supp
# $ report-cli gate --suppressions=named.supp -- $PYTHON $SOURCE first
# $ report-cli gate --suppressions=lsan.supp -- $PYTHON $SOURCE first
# $ report-cli gate --suppressions=named.supp -- $PYTHON $SOURCE second
#   status 1
# $ report-cli run --python=off --gen-suppressions=all --log-file=log -- $PYTHON $SOURCE first
# $ sed -n '/^{/,/^}/p' log >native.supp; grep -c fun:drop_buffer native.supp
# $ report-cli gate --suppressions=native.supp -- $PYTHON $SOURCE first
# $ report-cli gate --gen-suppressions=all -- $PYTHON $SOURCE takes |& sed -n '/^{/,/^}/p' >made.supp
# $ report-cli gate --suppressions=made.supp -- $PYTHON $SOURCE takes
# $ report-cli gate --suppressions=made.supp -- $PYTHON $SOURCE takes_too
#   status 1
#
# Every format has the Python frames, and they do not count as callers.
# $ report-cli run --out=dump.json --num-callers=2 -- $PYTHON $SOURCE first
#   has drop_buffer \(faulty.c:28\)\n.* first \(findings.py:\d+\)\n.* <module> \(findings.py:\d+\)\n
# $ for format in json xml folded massif html; do report-cli summarize --format=$format dump.json | grep -qw first || { echo $format; exit 1; }; done
# $ report-cli gate --sarif=out.sarif dump.json; grep -q '"findings.py"' out.sarif
import sys

import faulty


def first():
    faulty.drop_buffer(1)


def second():
    faulty.drop_buffer("")


def takes():
    faulty.keep_reference(faulty.make_list(None))


def takes_too():
    faulty.keep_reference(faulty.make_list(None))


for name in sys.argv[1:]:
    for _ in range(10):
        globals()[name]()
