"""Precision, and the kernels under threads, forks and a read-only installation."""

import os
import platform
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import hedgerow
from hedgerow import rules
from hedgerow.rules.kernels import threads
from tests.rules import reference
from tests.rules.support import assert_close, honest, make, on_each_device, run


def python(code, *argv, **arguments):
    return subprocess.check_output([sys.executable, "-c", code, *argv], text=True, timeout=120, **arguments)


@pytest.mark.parametrize("n", [*range(1, 14), 17])
def test_networks_order_every_input_of_zeros_and_ones(n):
    """By the zero-one principle, they then order every input."""
    rows = (np.arange(2**n) >> np.arange(n)[:, None] & 1).astype(np.float32)
    updates, ranked = rules.Updates.of(rows, range(n)), np.sort(rows, 0)
    for trim in range((n + 1) // 2):
        middle = ranked[trim : n - trim]
        np.testing.assert_allclose(updates.middle(trim).update, middle.mean(0), rtol=1e-6)
        if len(middle) % 2:  # The one value nearest the median is found among sorted ones.
            np.testing.assert_array_equal(updates.middle(trim, 1).update, ranked[n // 2])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("n", "d"), [(1, 1), (5, 509), (7, 4600), (99, 530), (13, 70_001)])
def test_each_pass_agrees_with_numpy_on_any_number_of_threads(n, d, dtype):
    rows, random = honest(n, d).astype(dtype), np.random.default_rng(0)
    signs, chosen, exact = (
        random.choice([-1.0, 1], d // 509 + 1),
        random.integers(-d, d, 99),
        rows.astype(float),
    )
    pieces = np.pad(exact, [(0, 0), (0, 509 - d % 509)]).reshape(n, -1, 509)
    for call, expected in [
        (lambda updates: updates.gram_about(updates.row(0)), (exact - exact[0]) @ (exact - exact[0]).T),
        (lambda updates: updates.norms(), np.linalg.norm(exact, axis=1)),
        (lambda updates: updates.distances_to(updates.row(0)), np.linalg.norm(exact - exact[0], axis=1)),
        (lambda updates: updates.dots(updates.row(0)), exact @ exact[0]),
        (lambda updates: updates.folded(signs, 509), signs @ pieces),
        (lambda updates: updates.columns(chosen).array(), exact[:, chosen]),
    ]:
        with threadpool_limits(1):
            found = call(rules.Updates.of(rows, range(n)))
        with threadpool_limits(3):
            np.testing.assert_array_equal(call(rules.Updates.of(rows, range(n))), found)
        np.testing.assert_allclose(found, expected, atol=2e-6 * np.abs(expected).max())
    with pytest.raises(IndexError):
        rules.Updates.of(rows, range(n)).columns(np.array([d]))


@pytest.mark.parametrize("scale", [1, 0.3, 1e-3, 1e-30, 0, 1e30])
def test_norms_are_precise_after_the_gram_matrix_too(scale):
    rows = honest(9, 3000) + 5
    rows[4] *= np.float32(scale)
    (updates := rules.Updates.of(rows, range(9))).gram()
    np.testing.assert_allclose(updates.norms(), np.linalg.norm(rows.astype(float), axis=1), rtol=1e-5)


@pytest.mark.parametrize("scale", [1e-30, 1e-21, 1e18, 5e37])
def test_distances_are_precise_where_their_squares_are_beyond_single_precision(scale):
    rows = np.random.default_rng(0).uniform(-6, 6, (5, 9000)).astype(np.float32) * np.float32(scale)
    found = (updates := rules.Updates.of(rows, range(5))).distances_to(updates.row(0))
    np.testing.assert_allclose(found, np.linalg.norm(rows.astype(float) - rows[0], axis=1), rtol=1e-6)


@on_each_device
@pytest.mark.parametrize(("n", "d"), [(33, 1), (65, 2049), (100, 9001), (257, 70)])
@pytest.mark.parametrize("name", ["median", "trimmed-mean", "meamed", "dnc", "monna"])
def test_awkward_shapes(name, n, d, device):
    rows = honest(n, d)
    expected = reference.RULES[name](rows.astype(float), n // 5, None)
    assert_close(run(make(name, n // 5), rows, device, own=0).update, expected)


@on_each_device
@pytest.mark.parametrize("name", ["median", "trimmed-mean", "meamed", "krum", "multi-krum", "bulyan", "mda"])
def test_ties(name, device):
    for seed in range(10):
        rows = np.random.default_rng(seed).integers(-2, 3, (11, 4))
        assert_close(
            run(make(name, 2), rows, device).update + 9, reference.RULES[name](rows * 1.0, 2, None) + 9
        )


ASSEMBLY = """
import platform, sys
from llvmlite import binding
platform.machine = lambda: sys.argv[1]
import numba
from hedgerow.rules.kernels.vectors import add_dots, merge_runs

@numba.njit("void(float64[:, ::1], float32[:, ::1], intp, intp)", _nrt=False, no_cfunc_wrapper=True)
def steps(out, tile, i, j):
    merge_runs(tile, i, j)
    add_dots(out, tile, i, j, tile.shape[1], tile, j)

binding.initialize_all_targets(), binding.initialize_all_asmprinters()
target = binding.Target.from_triple(sys.argv[1] + "-linux-gnu").create_target_machine(*sys.argv[2:], opt=3)
module = binding.parse_assembly(steps.inspect_llvm(steps.signatures[0]))
module.triple, module.data_layout = target.triple, str(target.target_data)
print(target.emit_assembly(module))
"""


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="it compiles on x86")
@pytest.mark.parametrize(
    ("target", "least", "multiply", "count"),
    [
        (("x86_64", "znver3", "+avx2"), "minps.*%ymm", "vfmadd.*%ymm", 12),
        (("x86_64", "znver4", "+avx512f"), "minps.*%zmm", "vfmadd.*%zmm", 24),
        (("aarch64", "cortex-a72", ""), r"fminnm\s.*\.4s", r"fmla\s.*\.4s", 24),
    ],
    ids=["AVX2", "AVX-512", "NEON"],
)
def test_the_sort_compiles_to_min_and_max_and_the_gram_loop_stays_in_registers(
    target, least, multiply, count
):
    cpu, features = target[1:] if target[0] == "x86_64" else ("generic", "")
    code = python(ASSEMBLY, *target, env=os.environ | {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features})
    assert re.search(least, code) and not re.search(r"maskmov|\{%k\d\}", code)
    (loop,) = (
        block for block in re.split(r"\n\.LBB|\n\s+(?:j|b\.)\w+\s", code) if re.search(multiply, block)
    )
    assert len(re.findall(multiply, loop)) == count
    assert not re.search(r"%rsp|\[sp", loop)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("pre", [[], ["bucketing"]])
def test_the_sort_reports_a_value_that_is_not_finite_in_any_row_and_lane(dtype, bad, pre):
    rule = rules.make("median", pre=pre)
    for column in range(131):
        rows = honest(7, 131).astype(dtype)
        rows[column % 7, column] = bad
        verdict = rule(rows)
        assert verdict.rejected == [column % 7]
        assert np.isfinite(verdict.update).all()


def strained(case, seed):
    """Updates on which distances from plain float32 products are wrong."""
    rows = honest(11, 3000, seed)
    if case == "tiny":
        return rows * np.float32(1e-30)
    if case == "huge":
        return rows * np.float32(1e30)
    rows = rows * np.float32(1e-3) + 100 * honest(1, 3000, 50)
    if case == "offset and outliers":
        rows[[0, 5]] = [[1e30], [0]]
    if case == "outliers that look central":
        rows[[0, 5]] = np.median(rows, axis=0)
        rows[[0, 5], 1] = 1e6, 1e25
    return rows


@on_each_device
@pytest.mark.parametrize(
    "case", ["tiny", "huge", "offset", "offset and outliers", "outliers that look central"]
)
@pytest.mark.parametrize("pre", [[], ["nnm"]], ids=["alone", "nnm"])
def test_krum_chooses_as_float64_does(case, pre, device):
    for seed in range(4):
        rows = strained(case, seed)
        mix = np.eye(11)
        if pre:
            exact = rows.astype(float)
            mix = np.array([np.isin(range(11), reference.nearest(exact, row, 6)) / 6 for row in exact])
        kept = reference.krum_ranking(np.array([(m[:, None] * rows).sum(0) for m in mix]), 4)[:7]
        rule = rules.MultiKrum(f=4, pre=[rules.NNM(f=5)] if pre else [])
        assert list(run(rule, rows, device).weights.values()) == pytest.approx(mix[kept].mean(0))


def test_two_threads_at_once_agree_and_leave_blas_as_it_was():
    rows = honest(30, 40_000)
    names = ["multi-krum", "median", "caf", "dnc"] * 4
    expected = [make(name, pre=["nnm"])(rows).update for name in names]
    with threadpool_limits(2), ThreadPoolExecutor(3) as pool:
        before = threadpool_info()
        np.testing.assert_array_equal(
            list(pool.map(lambda n: make(n, pre=["nnm"])(rows).update, names)), expected
        )
        assert threadpool_info() == before


def test_thread_limits_are_respected():
    with threadpool_limits(1):
        assert threads.allowed() == 1
    with threadpool_limits(2), threads.serial_blas():
        assert threads.allowed() == 2
    environment = {key: value for key, value in os.environ.items() if "NUM_THREADS" not in key}
    code = "from hedgerow.rules.kernels.threads import allowed; print(allowed())"
    assert python(code, env=environment | {"OMP_NUM_THREADS": "1"}).strip() == "1"


def test_a_forked_child_and_a_thread_that_outlives_the_main_one_can_aggregate():
    code = """
import os, threading, numpy as np
from hedgerow import rules
rows = np.random.default_rng(0).random((30, 100_000), np.float32)
before = rules.Bulyan(pre=["nnm"])(rows).update
if not (child := os.fork()):
    os._exit(0 if np.array_equal(rules.Bulyan(pre=["nnm"])(rows).update, before) else 1)
print(os.waitpid(child, 0)[1])

def late():
    threading.main_thread().join()
    print(np.array_equal(rules.Bulyan(pre=["nnm"])(rows).update, before))

threading.Thread(target=late).start()
"""
    assert python(code).split() == ["0", "True"]


def test_cuda_kernels_agree_with_the_cpus_in_tritons_interpreter():
    # The interpreter of Triton 3.6 fails under numpy 2.5, though its compiled kernels work.
    pytest.importorskip("triton", "3.8", reason="needs Triton 3.8, which comes with torch's CUDA builds")
    code = """
import numpy as np, torch
from hedgerow.rules.kernels import cpu, gpu
random = np.random.default_rng(0)
for n, d in [(1, 5), (7, 140)]:
    rows = cpu.prepare(random.normal(size=(n, d)), True)
    weights, mix = random.random(n), random.random((n, n))
    for call in [
        lambda backend, x: backend.measure(x, x[0]),
        lambda backend, x: backend.gaps(x, x[0]),
        lambda backend, x: backend.gram(x, x[0]),
        lambda backend, x: backend.fold(x, np.cos(np.arange(d // 9 + 1)), 9),
        lambda backend, x: backend.combine(x, weights, x[0], 0.5)[0],
        lambda backend, x: backend.middle(x, None, n // 3, n - n // 3 * 2)[0],
        lambda backend, x: backend.middle(x, mix, 0, n - n // 3)[0],
    ]:
        print(np.abs(np.asarray(call(gpu, torch.tensor(rows))) - call(cpu, rows)).max() < 1e-4)
"""
    assert python(code, env=os.environ | {"TRITON_INTERPRET": "1"}).split() == ["True"] * 14


def test_kernels_are_cached_where_the_package_cannot_be_written(tmp_path):
    """They are built for a processor with no extensions here, as on other hardware."""
    package = tmp_path / "hedgerow"
    shutil.copytree(Path(hedgerow.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "rules" / "kernels" / "__pycache__").touch()  # A file in the way stops root as well.
    code = """
from hedgerow import rules
from hedgerow.rules.kernels import loops
print(rules.Median()([[1.0] * 70, [2.0] * 70, [9.0] * 70]).update.sum(), len(loops.middle.stats.cache_hits))
"""
    environment = {key: value for key, value in os.environ.items() if key != "NUMBA_CACHE_DIR"}
    environment |= {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path), "NUMBA_CPU_NAME": "generic"}
    assert [python(code, cwd=tmp_path, env=environment).strip() for _ in range(2)] == ["140.0 0", "140.0 1"]
