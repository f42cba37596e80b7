# The leakshim module names tests and checks at once, and is harmless without the shim.
#
# $ $LIB/build-faulty
# $ $PYTHON $SOURCE
#   has \Aabsent\n\z
# $ $PYTHON -m leakshim $SOURCE
#   status 1
#   has (?m)^before: 0\nafter: 4,900\n
#   findings 1
#   has In test <parses> "é"
# $ $PYTHON -m leakshim --fail-on-growth -c 'import sys; print(sys.argv[1:])' -- --word
#   has \['--', '--word'\]\n.*PASSED
# $ $PYTHON -m leakshim
#   status 2
#   has usage: python -m leakshim
import sys

import faulty
import leakshim

with leakshim.ignored():
    faulty.drop_buffer("")
totals = leakshim.check()
if totals is None:
    print("absent")
    sys.exit(leakshim.is_present())
print(f"before: {totals.host.lost.bytes:,}")
with leakshim.scope('<parses> "é"'):
    for _ in range(7):
        faulty.drop_buffer(1)
print(f"after: {leakshim.check().host.lost.bytes:,}")
