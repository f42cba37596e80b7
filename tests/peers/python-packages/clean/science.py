"""Optimisation, sparse matrices, statistics and integration with scipy."""

import numpy as np
from scipy import integrate, interpolate, optimize, signal, sparse, spatial, stats
from scipy.sparse import linalg

generator = np.random.default_rng(0)
for _ in range(30):
    best = optimize.minimize(optimize.rosen, generator.normal(size=3), method="L-BFGS-B")
    band = sparse.diags([1.0, 4.0, 1.0], [-1, 0, 1], shape=(60, 60), format="csc")
    solved = linalg.spsolve(band, np.ones(60))
    test = stats.ttest_ind(solved, generator.normal(size=60))
    area, _error = integrate.quad(lambda x: x * x, 0, 1)
    decay = integrate.solve_ivp(lambda _, y: -y, (0, 1), [1.0])
    smooth = interpolate.CubicSpline(np.arange(60), signal.medfilt(solved))
    tree = spatial.KDTree(generator.normal(size=(50, 2)))
print(round(area, 3))
