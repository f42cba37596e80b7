# The frames of a stack are those that the interpreter itself gives: in generators, coroutines,
# constructors and threads, without the GIL, and in code that is compiled and freed again and again.
#
# $ $LIB/build-faulty
# $ report-cli run --format=json --log-file=report.json -- $PYTHON $SOURCE >expected.json
# $ $PYTHON $SOURCE compare
#   has (?m)^56 stacks agree
import asyncio
import json
import sys
import threading

import faulty

expected = []


def frames(frame):
    return [[frame.f_code.co_name, frame.f_lineno], *frames(frame.f_back)] if frame else []


def lose():
    expected.append(faulty.drop_buffer(1) or frames(sys._getframe()))


def generate():
    yield lose()


async def wait():
    await asyncio.sleep(0)
    lose()


class Größe:
    def __init__(self):
        lose()

    def 測る(self):
        return sorted([1], key=lambda _: lose())


def stacks_in(value):
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        if any(isinstance(it, dict) and it.get("function") == "drop_buffer" for it in value):
            yield [[it["function"], it["line"]] for it in value if it.get("python")]
        else:
            for item in value:
                yield from stacks_in(item)


if sys.argv[1:]:
    with open("expected.json") as truth, open("report.json", encoding="utf-8") as report:
        wanted = {json.dumps(stack) for stack in json.load(truth)}
        found = {json.dumps(stack) for stack in stacks_in(json.load(report))}
    assert wanted == found, (wanted - found, found - wanted)
    print(len(found), "stacks agree")
else:
    lose()
    list(generate())
    asyncio.run(wait())
    Größe().測る()
    thread = threading.Thread(target=lose)
    thread.start()
    thread.join()
    for number in range(50):
        names = {"lose": lose}
        exec("\n" * number + f"def made_{number:02}(): lose()\nmade_{number:02}()", names)
        names.clear()
    print(json.dumps(expected))
