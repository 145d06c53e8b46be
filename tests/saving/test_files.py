import datetime
import json
import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kernax as kx
from kernax._kernels.base import Kernel
from kernax._saving.classes import CLASSES, FORMAT
from tests.reference import assert_close
from tests.saving import examples
from tests.saving.examples import EXAMPLES, Cosine, X, Z, bump, cauchy, code, network

pytestmark = pytest.mark.usefixtures("x32")
HERE = Path(__file__).parent
OLD = HERE / "format_1"
FILES = sorted(path for path in HERE.glob("format_*/*.npz") if path.stem != "predictions")


def header_of(path):
    return json.loads(np.load(path)["kernax"].item())


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_every_format_keeps_predicting(path):
    folder, name = path.parent, path.stem
    expected = np.load(folder / "predictions.npz")[name]
    assert_close(examples.predictions(folder, [name])[name], expected, rtol=1e-4, atol=1e-5)


def test_every_built_in_kernel_can_be_saved_and_every_class_has_a_file():
    modules = kx, kx.features, kx.strings, kx.graphs, kx.images, kx.networks
    public = {getattr(module, name) for module in modules for name in module.__all__} - {Kernel}
    assert {c for c in public if isinstance(c, type) and issubclass(c, Kernel)} <= {
        *CLASSES.values()
    }
    text = json.dumps([header_of(path) for path in FILES])
    assert set(re.findall(r'\["class", "(\w+)"', text)) == set(CLASSES)


IN_A_NEW_PROCESS = """
import pathlib, sys, numpy as np
from tests.saving.examples import predictions
np.savez(sys.argv[1] + "/again.npz", **predictions(pathlib.Path(sys.argv[1]), sys.argv[2:]))
"""


@pytest.mark.parametrize(
    "names", [["words"], pytest.param(list(EXAMPLES), marks=pytest.mark.full)], ids=["one", "all"]
)
def test_a_new_process_predicts_bit_for_bit(names, tmp_path, monkeypatch):
    expected = {}
    for name in names:
        make, predict = EXAMPLES[name]
        kx.save(tmp_path / f"{name}.npz", model := make())
        expected[name] = predict(model)
    monkeypatch.setenv("JAX_ENABLE_X64", "0")
    command = [sys.executable, "-c", IN_A_NEW_PROCESS, tmp_path, *names]
    subprocess.run(command, check=True, cwd=HERE.parents[1])
    for name, again in np.load(tmp_path / "again.npz").items():
        assert_array_equal(again, expected[name], name)


def test_plain_values_keep_their_types(tmp_path):
    values = {1: (None, np.inf, 2**70, "é", b"\xff", datetime.date(2020, 1, 2)), "k": [np.int8(3)]}
    kx.save(tmp_path / "no suffix", values)
    assert repr(kx.load(tmp_path / "no suffix")) == repr(values)


def test_own_code_is_asked_for_and_checked():
    path = OLD / "own_code.npz"
    with pytest.raises(
        ValueError, match=r"own_code.npz uses.*code=\{'MLP': ..., 'bump': ..., 'Cos"
    ):
        kx.load(path, code=cauchy)
    good = {"MLP": network(2), "bump": bump, "cauchy": cauchy, "Cosine": Cosine}
    assert_array_equal(kx.load(path, code=good)(Z), kx.load(path, code=code())(Z))
    for change, message in [
        ({"bump": lambda x: 3 * bump(x)}, "other values"),
        ({"MLP": bump}, "arrays of the shapes"),
        ({"Cosine": kx.RBF}, "with the fields"),
    ]:
        with pytest.raises(ValueError, match=f"saved with other code.*{message}"):
            kx.load(path, code=good | change)


@pytest.mark.parametrize("is_alone", [False, True])
def test_code_that_differs_only_between_near_rows_is_refused(is_alone, tmp_path):
    def gaussian(rate):
        return lambda x, z: jax.numpy.exp(-rate * jax.numpy.sum((x - z) ** 2))

    rows = np.random.default_rng(0).standard_normal((200, 5))
    kernel = kx.as_kernel(gaussian(5))
    kx.save(tmp_path / "f.npz", kernel if is_alone else kx.ridge(kernel, rows, rows[:, 0], reg=1))
    kx.load(tmp_path / "f.npz", code=[gaussian(5)])
    for other in (50, 5.1):
        with pytest.raises(ValueError, match="saved with other code"):
            kx.load(tmp_path / "f.npz", code=[gaussian(other)])


def test_a_masked_array_is_refused(tmp_path):
    with pytest.raises(TypeError, match="masked array"):
        kx.save(tmp_path / "f.npz", [np.ma.array([1.0, 2.0], mask=[False, True])])


def test_narrowing_at_load_is_reported(tmp_path):
    with jax.enable_x64():
        kx.save(tmp_path / "wide.npz", kx.RBF([1.0, 2.0]))
        assert kx.load(tmp_path / "wide.npz").lengthscale.dtype == np.float64
    with pytest.warns(UserWarning, match="wide.npz holds 64-bit"):
        kx.load(tmp_path / "wide.npz")


def test_a_failed_save_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    path = tmp_path / "model.npz"
    kx.save(path, kx.RBF(2.0))

    def until_the_disk_is_full(file, **_):
        file.write(b"PK")
        raise OSError(28, "No space left on device")

    with pytest.raises(TypeError, match="model holds a set"):
        kx.save(path, [kx.RBF(), {1}])
    with pytest.raises(TypeError, match="being traced"):
        jax.jit(lambda kernel: kx.save(path, kernel))(kx.RBF())
    monkeypatch.setattr(np, "savez", until_the_disk_is_full)
    with pytest.raises(OSError, match=r"No space.*model\.npz"):
        kx.save(path, kx.RBF(3.0))
    assert (kx.load(path).lengthscale, list(tmp_path.iterdir())) == (2, [path])


def test_a_damaged_file_is_refused_or_unchanged(tmp_path):
    path, kernel = tmp_path / "damaged.npz", kx.features.Nystrom(kx.RBF(2.0), X)
    kx.save(path, kernel)
    whole, messages = path.read_bytes(), []
    for length in range(0, len(whole), 7):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=r"damaged\.npz is cut short"):
            kx.load(path)
    for place in range(len(whole)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        try:
            loaded = kx.load(path)
        except ValueError as error:
            messages.append(str(error))
        else:
            assert repr(loaded) == repr(kernel)
            assert_array_equal(loaded.centres, X)
    assert messages
    assert all(message.startswith(str(path)) for message in messages)


def with_header(**changes):
    header = {"format": FORMAT, "code": [], "tree": None, "probes": ["list", []]} | changes
    return lambda path: np.savez(path, kernax=np.bytes_(json.dumps(header)))


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: path.write_text("svm_type c_svc"), "is not a kernax file"),
        (lambda path: np.savez(path, X=X), "is not a kernax file"),
        (lambda path: np.savez(path, kernax=np.array({})), "is cut short or corrupt.*pickle"),
        (with_header(format=FORMAT + 1), "has the newer format.*Upgrade"),
        (with_header(tree=["class", "os.system", {}]), "is corrupt.*unknown"),
        (with_header(tree=["class", "RBF", {"gamma": 1}]), "is corrupt.*fields"),
    ],
)
def test_other_files_are_refused(write, message, tmp_path):
    write(tmp_path / "other.npz")
    with pytest.raises(ValueError, match=rf"other\.npz {message}"):
        kx.load(tmp_path / "other.npz")
