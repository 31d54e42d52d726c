"""Eclipse's and CERR's tables of data/dose-gamma, and how far two DVHs lie apart."""

import csv
import re

import numpy as np


def key(name):
    return re.sub(r"[^a-z0-9]", "", name.lower())


def read_reference(path):
    """By `key` of the name: dose in Gy and volume in percent."""
    with path.open(newline="") as file:
        header, *rows = csv.reader(file)
    curves = {}
    for column in range(0, len(header) - 1, 2):
        cells = [row[column : column + 2] for row in rows if len(row) > column + 1 and row[column]]
        curves[key(header[column].partition("_DvhArray")[0])] = tuple(np.array(cells, float).T)
    return curves


def distance_gy(one, other):
    """The area between two cumulative curves: the mean difference of Dx over all x."""
    dose_gy = np.linspace(0, 65, 6501)
    first, second = (np.interp(dose_gy, *curve, right=0) for curve in (one, other))
    return float(np.trapezoid(np.abs(first - second), dose_gy) / 100)
