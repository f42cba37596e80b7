"""Linear algebra in processes started in each of multiprocessing's ways, and in threads."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy


def solve(seed: int) -> float:
    matrix = numpy.random.default_rng(seed).random((150, 150)) + 150 * numpy.eye(150)
    return round(float(numpy.linalg.solve(matrix, matrix @ numpy.arange(150.0)).sum()), 3)


if __name__ == "__main__":
    with ThreadPoolExecutor(3) as threads:
        print(list(threads.map(solve, range(6))))
    for method in ("fork", "spawn", "forkserver"):
        with multiprocessing.get_context(method).Pool(2) as pool:
            print(method, pool.map(solve, range(6)))
