"""Linear algebra, transforms and random numbers with numpy."""

import io

import numpy as np

generator = np.random.default_rng(0)
for _ in range(200):
    matrix = generator.normal(size=(40, 40))
    solved = np.linalg.solve(matrix @ matrix.T + np.identity(40), matrix[0])
    spectrum = np.abs(np.fft.rfft(solved))
    records = np.rec.fromarrays([spectrum, np.argsort(spectrum)], names="value,rank")
    saved = io.BytesIO()
    np.save(saved, np.ma.masked_less(records.value, 0.1).filled(0))
    text = str(np.einsum("ij,j->i", matrix, solved).astype("float32"))
print(len(text))
