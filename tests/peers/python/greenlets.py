"""Switches stacks thousands of times, for which greenlet allocates and frees in mid-switch."""

import greenlet


def descend(depth: int) -> int:
    if depth:
        return sum(map(descend, [depth - 1]))
    return len(main.switch([0] * 100))


def work(depth: int) -> None:
    while True:
        descend(depth)


main = greenlet.getcurrent()
workers = [greenlet.greenlet(work) for _ in range(20)]
for depth, worker in enumerate(workers):
    worker.switch(depth)
for _ in range(300):
    for worker in workers:
        worker.switch("next")
