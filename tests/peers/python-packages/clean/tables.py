"""Grouping, joining and parsing with pandas."""

import io

import numpy as np
import pandas as pd

size = 120
for _ in range(60):
    days = pd.date_range("2024-01-01", periods=size)
    names = [f"k{number % 7}" for number in range(size)]
    table = pd.DataFrame({"day": days, "name": names, "value": np.arange(size) / 3})
    means = table.groupby("name")["value"].agg(["mean", "max"]).reset_index()
    joined = table.merge(means, on="name").set_index("day")
    weekly = joined["value"].resample("W").sum().rolling(2).mean()
    parsed = pd.read_csv(io.StringIO(joined.to_csv()), parse_dates=["day"])
    text = parsed.pivot_table(index="name", values="value").to_json() + repr(weekly)
print(len(text))
