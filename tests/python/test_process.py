"""Living in a Python process: threads, signals and forks."""

import multiprocessing
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import irc_compiler as irc
import numpy as np
import pytest

PRODUCT = "def @main(%a: Tensor[(256, 256), float32]) { nn.dense(%a, %a) }"
ONES = np.ones((256, 256), np.float32)


def convolutions(count):
    layers = [f"%{i + 1} = nn.conv2d(%{i}, ones(shape=[{i + 9}, {i + 8}, 3, 3]), padding=[1]);" for i in range(count)]
    return irc.parse(f"def @main(%x: Tensor[(1, 8, 9, 9), float32]) {{ %0 = copy(%x); {' '.join(layers)} %{count} }}")


def test_threads_share_a_model():
    model = irc.compile(irc.parse(PRODUCT), threads=2)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: model(n * ONES)[7, 9], range(40))) == [256 * n * n for n in range(40)]


def test_a_call_releases_the_gil():
    """With no switch between threads but at a release, the other thread could not otherwise start."""
    model = irc.compile(irc.parse(PRODUCT), threads=1)
    go, seen = threading.Event(), []
    thread = threading.Thread(target=lambda: go.wait() and seen.append(True))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        thread.start()
        go.set()
        assert any(model(ONES) is not None and seen for _ in range(10_000))
    finally:
        sys.setswitchinterval(interval)
        thread.join()


def test_a_signal_stops_a_compile_before_it_ends(tmp_path):
    module = convolutions(120)
    earlier = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            irc.compile(module, cache_dir=tmp_path)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)
    assert not any(tmp_path.iterdir())
    assert irc.compile(irc.parse(PRODUCT))(ONES)[0, 0] == 256


inherited = []


def in_child(factor):
    return inherited[0](factor * ONES)[0, 0], irc.compile(irc.parse(PRODUCT), threads=2)(ONES)[0, 0]


def test_forked_children_call_and_compile_while_the_parent_compiles():
    inherited[:] = [irc.compile(irc.parse(PRODUCT), threads=2)]
    inherited[0](ONES)
    with ThreadPoolExecutor(1) as background:
        compiling = background.submit(irc.compile, convolutions(10))
        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert pool.map_async(in_child, [1, 2]).get(120) == [(256, 256), (1024, 256)]
        compiling.result()


def test_importing_needs_neither_torch_nor_onnx():
    script = "import irc_compiler, sys; irc_compiler.ops['exp'](1.0); assert not {'torch', 'onnx'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
