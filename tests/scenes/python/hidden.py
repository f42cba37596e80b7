# A leak is found although a weak reference points to it, its destructor has run, its owner lives until
# the end, or the program has run its exit functions early.
#
# $ $LIB/build-faulty
# $ report-cli gate -- $PYTHON $SOURCE clean
# $ report-cli gate -- $PYTHON $SOURCE watched
#   status 1
#   findings 1
#   has \(Python Node\), in watched
# $ report-cli gate -- $PYTHON $SOURCE never_freed
#   status 1
#   findings 1
#   has \(Python faulty.Box\), in never_freed
# $ report-cli gate -- $PYTHON $SOURCE until_the_end
#   status 1
#   findings 1
#   has ,000 bytes in \d+ blocks are definitely lost, in until_the_end
# $ report-cli gate -- $PYTHON $SOURCE in_a_thread
#   status 1
#   has ,000 bytes in \d+ blocks are definitely lost, in until_the_end
# $ report-cli gate -- $PYTHON $SOURCE after_exit_functions
#   status 1
#   has \(Python Node\), in watched
import atexit
import sys
import threading
import weakref

import faulty

kept, watchers = [], weakref.WeakValueDictionary()


class Node:
    pass


def clean():
    kept.append(faulty.make_box("clean"))
    watchers[len(kept)] = Node()


def watched():
    node = Node()
    kept.append(weakref.ref(node))
    watchers[len(kept)] = node
    faulty.keep_reference(node)


def never_freed():
    faulty.make_box("object")


def until_the_end():
    kept.append(faulty.make_box("buffer"))


def in_a_thread():
    thread = threading.Thread(target=until_the_end)
    thread.start()
    thread.join()


def after_exit_functions():
    atexit._run_exitfuncs()
    watched()


for _ in range(50):
    globals()[sys.argv[1]]()
