# An object that an extension leaks is lost at the line that made it, with its type. Other objects of
# that type come and go in between, and would lend it their line through Python's free lists.
#
# $ $LIB/build-faulty
# $ report-cli gate -- $PYTHON $SOURCE clean
#   lines 1
# $ report-cli gate -- $PYTHON $SOURCE dictionary
#   status 1
#   findings 1
#   has (?m)^lost_objects.py:\d+: error: .* in (29\d|300) blocks .*\(Python dict\), in dictionary$
#   has \| faulty.drop_dict\(
#   has at drop_dict \(faulty.c:13\), calling .*\n +by dictionary
# $ report-cli gate -- $PYTHON $SOURCE pair
#   status 1
#   findings 1
#   has in (29\d|300) blocks .*\(Python tuple\), in pair
# $ report-cli gate -- $PYTHON $SOURCE instance
#   status 1
#   findings 1
#   has in (29\d|300) blocks .*\(Python Point\), in instance
# $ report-cli gate -- $PYTHON $SOURCE scratch
#   status 1
#   has 30,000 bytes in 300 blocks are definitely lost, in scratch
# $ report-cli gate -- $PYTHON $SOURCE once
#   status 1
#   has in 1 blocks .*\(Python bytearray\), in once
#
# The allocator that the user chooses makes no difference.
# $ PYTHONMALLOC=malloc report-cli gate -- $PYTHON $SOURCE instance
#   status 1
#   has in (29\d|300) blocks .*\(Python Point\), in instance
# $ PYTHONMALLOC=pymalloc report-cli gate -- $PYTHON $SOURCE instance
#   status 1
#   has in (29\d|300) blocks .*\(Python Point\), in instance
# $ report-cli gate -- $PYTHON -X dev $SOURCE instance
#   lacks died
#   status 1
#   has in (29\d|300) blocks .*\(Python Point\), in instance
# $ report-cli gate --allocator=system -- $PYTHON $SOURCE instance
#   status 1
#   has in (29\d|300) blocks .*\(Python Point\), in instance
# $ for how in malloc debug malloc_debug; do PYTHONMALLOC=$how report-cli gate -- $PYTHON $SOURCE clean || exit; done
#
# As a C program, the interpreter hides its small objects. Valgrind sees it so too.
# $ report-cli run --python=off -- $PYTHON $SOURCE pair
#   lacks lost_objects.py:|Python tuple
# $ report-cli valgrind --leak-check=full $PYTHON $SOURCE pair
#   lacks lost_objects.py:
import sys

import faulty


class Point:
    def __init__(self, number):
        self.name = f"point {number}"


def clean(number):
    faulty.release_dict([number])


def dictionary(number):
    faulty.drop_dict([number])


def pair(number):
    faulty.keep_reference((number, None))


def instance(number):
    faulty.keep_reference(Point(number))


def scratch(number):
    faulty.drop_scratch(number)


def once(number):
    if number == 299:
        faulty.keep_reference(bytearray(50))


def churn(number):
    return len([{"number": number}, (number, number), Point(number)])


for number in range(300):
    churn(number)
    globals()[sys.argv[1]](number)
