"""The kernel cache, and what shortens a first run."""

import gc
import os
import resource
import runpy
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from numba.core.registry import CPUDispatcher

import imgseg
from imgseg.runtime.jit import greater, kernel, lesser
from imgseg.runtime.kernel_cache import KernelCache

KERNEL = """
from imgseg.runtime.jit import kernel
from constants import ANSWER
@kernel
def answer(): return ANSWER
print(answer(), sum(answer.dispatcher.stats.cache_hits.values()))
"""

PRECOMPILED = """
import sys
from imgseg.runtime import precompile
from imgseg.runtime.jit import kernel
def first(): return 1
first.__module__ = "imgseg.runtime"
first = kernel(first)
@kernel
def last(): return 2
def play():
    precompile.usable_cores = lambda: 2
    if sys.argv[1:]:
        precompile.allow_precompiling()
    precompile.precompile_if_needed(last)
    first()
    statuses = [child.wait() for child in precompile._children]
    print(statuses, last(), sum(last.dispatcher.stats.cache_hits.values()))
"""
# The child is slow to save `last`, and then either saves it or dies.
OVERTAKEN = """
import os, time
from imgseg.runtime import kernel_cache, precompile
from imgseg.runtime.jit import kernel
@kernel
def last(): return 2
def slow():
    save = kernel_cache.KernelCache.save_overload
    def late(*arguments):
        time.sleep(0.5)
        return os._exit(1) if os.environ["DIES"] else save(*arguments)
    kernel_cache.KernelCache.save_overload = late
    last()
def play():
    precompile._announced.append(slow)
    precompile.start_precompiling()
    while not precompile._started and precompile._children[0].poll() is None:
        time.sleep(0.01)
    print(last(), sum(last.dispatcher.stats.cache_hits.values()))
"""
# Prints whether a real run loads its kernels, and which others its precompilation then needs.
SIGNATURES = """
import gc, sys
from numba.core.registry import CPUDispatcher
from imgseg.cli.main import run
from imgseg.runtime import compiler, precompile
def signatures():
    kernels = [each for each in gc.get_objects() if type(each) is CPUDispatcher]
    ours = [each for each in kernels if each.py_func.__module__.startswith("imgseg.")]
    return {(each.__name__, types) for each in ours for types in each.signatures}
precompile._allowed, compiler.start_precompiling = True, lambda: None
run(sys.argv[1:])
real, [later_stages] = signatures(), precompile._announced
later_stages()
print(len(real) > 10, [name for name, _ in signatures() - real])
"""


KEYS = """
import importlib, pkgutil, imgseg
from imgseg.runtime.jit import Kernel
from imgseg.runtime.kernel_cache import KernelCache
for found in pkgutil.walk_packages(imgseg.__path__, "imgseg."):
    for value in vars(importlib.import_module(found.name)).values():
        if isinstance(value, Kernel):
            print(KernelCache(value).file_for(()).name)
"""
# A kernel in one package that reaches into another in each way that numba allows.
CALLER = """
import other.helpers
from other.helpers import TABLE, Pair, outer
from imgseg.runtime.jit import kernel
@kernel
def answer(pair):
    "Its docstring."
    return outer(1) + TABLE[1] + other.helpers.BY_ATTRIBUTE + pair.first
print(answer(Pair(first=1, second=2)), sum(answer.dispatcher.stats.cache_hits.values()))
"""
HELPERS = """
from typing import NamedTuple
import numpy as np
from imgseg.runtime.jit import kernel
STEPS, TABLE, BY_ATTRIBUTE = (0, 10), np.array([0, 100]), 1000
class Pair(NamedTuple):
    first: int; second: int
@kernel(inline=True)
def inner(value, offset=0):
    "Adds a step."
    return value + STEPS[1] + offset
@kernel
def outer(value): return inner(value) * 1
"""


def python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """For child processes only. If this process compiled meanwhile, it would keep the setting."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")


def write_program(folder):
    (folder / "constants.py").write_text("ANSWER = 1")
    (folder / "main.py").write_text(KERNEL)
    return folder / "main.py"


@pytest.fixture
def program(tmp_path, own_cache):
    return write_program(tmp_path)


@pytest.fixture
def run_afresh(tmp_path, monkeypatch, capsys):
    """Runs main.py in this process, with a cache of its own, and then forgets its modules."""
    monkeypatch.setattr("imgseg.runtime.kernel_cache.cache_folder", lambda: tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(tmp_path)

    def run():
        try:
            runpy.run_path(str(tmp_path / "main.py"), run_name="program")
        finally:
            for name in ("constants", "other", "other.helpers"):
                sys.modules.pop(name, None)
        return capsys.readouterr().out.strip()

    return run


def test_the_cache_key_covers_whatever_a_kernel_uses(tmp_path, run_afresh):
    (tmp_path / "other").mkdir()
    (tmp_path / "main.py").write_text(CALLER)
    for old, new, printed in (
        ("", "", "1112 0"),
        ("Adds a step.", "A docstring changes no machine code.", "1112 1"),
        ("(0, 10)", "(0, 20)", "1122 0"),
        ("[0, 100]", "[0, 200]", "1212 0"),
        ("1000", "2000", "2112 0"),
        ("value + STEPS", "value - STEPS", "1092 0"),
        ("offset=0", "offset=5", "1117 0"),
        ("first: int; second: int", "second: int; first: int", "1112 0"),
    ):
        (tmp_path / "other" / "helpers.py").write_text(HELPERS.replace(old, new))
        assert run_afresh() == printed, new


def test_every_kernel_has_the_same_key_in_every_process():
    """A key that held an address or a set's order would make each run compile again."""
    keys = {python("-c", KEYS, env=os.environ | {"PYTHONHASHSEED": seed}).stdout for seed in "12"}
    assert [len(each.split()) > 200 for each in keys] == [True]


def test_two_first_runs_side_by_side_fill_the_cache(program):
    with ThreadPoolExecutor() as pool:
        assert [ran.stdout[0] for ran in pool.map(python, [program] * 2)] == ["1", "1"]
    assert python(program).stdout == "1 1\n"


def test_a_damaged_cache_file_is_compiled_again(run_afresh, tmp_path):
    write_program(tmp_path)
    run_afresh()
    [cached] = tmp_path.rglob("*.nbc")
    cached.write_bytes(cached.read_bytes()[:100])
    assert [run_afresh(), run_afresh()] == ["1 0", "1 1"]


def test_a_cache_on_a_full_disk_is_done_without(program):
    ran = python(program, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9, 9)))
    assert (ran.stdout, ran.stderr) == ("1 0\n", "")


def test_an_unknown_numba_gets_its_own_cache(program):
    pretence = "import numba; numba.__version__ = '0.999.0'"
    program.write_text(f"{pretence}{KERNEL}print(type(answer.dispatcher._cache).__name__)")
    assert [python(program).stdout for _ in range(2)] == [
        f"1 {hits}\nFunctionCache\n" for hits in range(2)
    ]


def test_with_nowhere_to_cache_kernels_still_run(program, tmp_path):
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(imgseg.__file__).parent, tmp_path / "imgseg", ignore=ignore)
    blocked = str(tmp_path / "imgseg" / "runtime" / "__pycache__")
    Path(blocked).touch()  # A file in the way stops even root.
    environment = os.environ | {
        "HOME": blocked,
        "XDG_CACHE_HOME": blocked,
        "NUMBA_CACHE_DIR": blocked,
    }
    assert [python(program, env=environment).stdout for _ in range(2)] == ["1 0\n"] * 2


@pytest.mark.parametrize(("arguments", "printed"), [(["allow"], "[0] 2 1"), ([], "[] 2 0")])
def test_a_command_has_its_later_stages_compiled_aside(tmp_path, own_cache, arguments, printed):
    (tmp_path / "stages.py").write_text(PRECOMPILED)
    play = ("-c", "import stages; stages.play()", *arguments)
    assert python(*play, cwd=tmp_path).stdout.strip() == printed
    assert python(*play, cwd=tmp_path).stdout.strip() == "[] 2 1"


@pytest.mark.parametrize(("dies", "printed"), [("", "2 1"), ("yes", "2 0")])
def test_a_command_waits_for_what_its_child_is_compiling(tmp_path, own_cache, dies, printed):
    (tmp_path / "stages.py").write_text(OVERTAKEN)
    play = ("-c", "import stages; stages.play()")
    assert python(*play, cwd=tmp_path, env=os.environ | {"DIES": dies}).stdout.strip() == printed


def test_a_new_kernel_can_call_one_from_the_cache(program):
    python(program)
    program.write_text(f"{KERNEL}print(kernel(lambda: answer() + 1)())")
    assert python(program).stdout == "1 1\n2\n"


@pytest.mark.parametrize("command", ["segment", "compress"])
def test_precompiling_compiles_only_what_the_default_run_needs(images, tmp_path, command):
    ran = python("-c", SIGNATURES, command, images / "astronaut.png", "-d", tmp_path)
    assert ran.stdout.splitlines()[-1] == "True []", ran.stderr


def test_lesser_and_greater_are_min_and_max():
    ours = kernel(lambda a, b: (lesser(a, b), greater(a, b)))
    theirs = kernel(lambda a, b: (min(a, b), max(a, b)))
    numbers = {
        np.uint8: (0, 200),
        np.int64: (-3, 7),
        np.float32: (-0.5, np.inf, np.nan),
    }
    values = [kind(number) for kind, each in numbers.items() for number in each]
    for pair in product(values, values):
        assert np.array_equal(ours(*pair), theirs(*pair), equal_nan=True), pair
    assert [each.return_type for each in ours.dispatcher.nopython_signatures] == [
        each.return_type for each in theirs.dispatcher.nopython_signatures
    ]


def test_only_kernels_that_allocate_need_the_allocator(photo):
    """It is not built for the others, so their cached code would not load if it called it."""
    imgseg.merge(photo), imgseg.compress(photo), imgseg.encode_qtd(photo)
    kernels = [each for each in gc.get_objects() if type(each) is CPUDispatcher]
    calls = {True: [], False: []}
    for each in kernels:
        if each.py_func.__module__.startswith("imgseg.") and isinstance(each._cache, KernelCache):
            for file in filter(Path.exists, map(each._cache.file_for, each.signatures)):
                calls[each.targetoptions["_nrt"]].append(b"NRT_" in file.read_bytes())
    assert len(calls[False]) > 30
    assert (any(calls[True]), any(calls[False])) == (True, False)
