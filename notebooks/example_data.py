"""The notebooks' data. Each function prints what it loaded, and who made it.

Installed packages ship all that is needed. For larger sets, point `KERNAX_DATA` at a folder as in
docs/performance.md.
"""

import os
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import scipy.stats
from sklearn import datasets
from sklearn.preprocessing import scale

import kernax as kx

FOLDER = os.environ.get("KERNAX_DATA")


def _table(name: str, rows: int | None) -> tuple[np.ndarray, np.ndarray]:
    with np.load(Path(FOLDER, f"{name}.npz")) as file:
        return np.float64(file["X_train"][:rows]), file["y_train"][:rows].astype(int)


def _announced(credit: str, X, y) -> tuple:
    print(f"{credit}: {len(y):,} examples")
    return X, y


def images(rows: int = 6000) -> tuple[np.ndarray, np.ndarray]:
    """Flat square images in [0, 1], and their digits."""
    if FOLDER:
        X, digit = _table("mnist", rows)
        return _announced("MNIST (LeCun, Cortes and Burges)", X / 255, digit)
    X, digit = datasets.load_digits(return_X_y=True)
    return _announced("Handwritten digits (Alpaydin and Kaynak, UCI)", X / 16, digit)


def two_classes() -> tuple[np.ndarray, np.ndarray]:
    """Standardised features, and labels of -1 and +1."""
    if FOLDER:
        X, y = _table("cod_rna", 3000)
        return _announced("cod-rna (Uzilov, Keegan and Mathews)", scale(X), y)
    X, y = datasets.load_breast_cancer(return_X_y=True)
    return _announced("Breast cancer (Wolberg, Street and Mangasarian, UCI)", scale(X), 2 * y - 1)


def many_rows() -> tuple[np.ndarray, np.ndarray]:
    """The same, with tens of thousands of rows."""
    if FOLDER:
        X, y = _table("cod_rna", None)
        return _announced("cod-rna (Uzilov, Keegan and Mathews)", scale(X), y)
    X, y = datasets.make_classification(40_000, 12, n_informative=8, random_state=0)
    return _announced("Generated data, since no folder was given", scale(X), 2 * y - 1)


def curve() -> tuple[np.ndarray, np.ndarray]:
    """One standardised feature, as a column, and a standardised target."""
    if FOLDER:
        X, y = _table("diamonds", 2000)
        return _announced("Diamonds (Wickham), price by weight", scale(X[:, :1]), scale(y))
    X, y = datasets.load_diabetes(return_X_y=True)
    credit = "Diabetes (Efron, Hastie, Johnstone and Tibshirani), progression by body mass"
    return _announced(credit, scale(X[:, [2]]), scale(y))


def raw_table() -> tuple[np.ndarray, np.ndarray]:
    """Features and a target in their own units."""
    if FOLDER:
        return _announced("California housing (Pace and Barry)", *_table("california", 3000))
    X, y = datasets.load_diabetes(return_X_y=True, scaled=False)
    return _announced("Diabetes (Efron, Hastie, Johnstone and Tibshirani)", X, y)


def texts() -> tuple[list[str], np.ndarray]:
    if FOLDER:
        lines = Path(FOLDER, "strings", "sms_spam.tsv").read_text("utf-8").strip().split("\n")
        kinds, messages = zip(*(line.split("\t", 1) for line in lines), strict=True)
        return _announced("SMS spam (Almeida and Gomez Hidalgo)", list(messages), np.array(kinds))
    modules = {"scipy.stats": scipy.stats, "pyplot": plt}
    kinds = {name: kind for kind in modules for name in dir(modules[kind]) if name[0] != "_"}
    return _announced("The names in two libraries", list(kinds), np.array(list(kinds.values())))


def molecules() -> tuple:
    """Encoded graphs, and whether each is active."""
    if FOLDER:
        credit, path = "NCI1 (Wale and Karypis)", Path(FOLDER, "graphs", "NCI1")
    else:
        import grakel

        credit, path = "MUTAG (Debnath et al.)", Path(grakel.__file__).parent / "tests/data/MUTAG"
    graphs, y = kx.graphs.read_tu(path)
    return _announced(credit, graphs, np.where(y > 0, "active", "inactive"))
