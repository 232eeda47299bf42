"""Real kernels on a real Ray actor."""

import os
import socket

import psutil
import pytest
from support import is_alive, need_landlock, wait_until

from dsray.agent.kernel import Kernel
from dsray.agent.outputs import observe, text_of


@pytest.fixture
def kernel(penguin_kernels, tmp_path):
    (tmp_path / "work").mkdir()
    yield (kernel := Kernel(penguin_kernels, tmp_path / "work", 60))
    kernel.close()


def printed(kernel, code):
    return "".join(map(text_of, kernel.execute(code).outputs)).strip()


def test_a_cell_that_hangs_is_interrupted_and_its_state_is_kept(kernel):
    kernel.execute("import time; x = 1")
    kernel._cell_time = 0.3
    for hang in ("time.sleep(99)", "while True: pass"):
        assert kernel.execute(f"x += 1\n{hang}").outcome == "interrupted"
    kernel._cell_time = 60
    assert printed(kernel, "x") == "3"


@pytest.mark.parametrize("death", ["os._exit(1)", "import ctypes; ctypes.string_at(0)", "the actor"])
def test_a_dead_kernel_comes_back_with_its_state_and_files(kernel, tmp_path, death):
    kernel.execute(
        "import os, random\nx = random.random(); os.mkdir('made'); print('one', file=open('made/log', 'a'), flush=True)"
    )
    kernel.execute("y = 2; 1 / 0")
    before = printed(kernel, "print(x, y, open('made/log').read())")
    if death == "the actor":
        psutil.Process(int(printed(kernel, "os.getpid()"))).parents()[3].kill()
    else:
        assert kernel.execute(death).outcome == "died"
    assert printed(kernel, "print(x, y, open('made/log').read())") == before
    assert (tmp_path / "work/made/log").read_text() == "one\n"


def test_files_are_mirrored_both_ways_but_links_are_not(kernel, tmp_path):
    work, secret = tmp_path / "work", tmp_path / "secret"
    secret.write_text("hidden")
    (work / "given.txt").write_text("given")
    kernel.execute(f"import os\nos.symlink('{secret}', 'link'); os.symlink('{tmp_path}', 'up')")
    kernel.execute("os.rename('given.txt', 'moved.txt')")
    kernel.execute("open('results/big', 'wb').write(bytes(range(256)) * 70_000); open('empty', 'w')")
    assert sorted(str(p.relative_to(work)) for p in work.rglob("*") if p.is_file()) == [
        "empty",
        "moved.txt",
        "results/big",
    ]
    assert (work / "results/big").read_bytes() == bytes(range(256)) * 70_000
    (work / "up").mkdir()
    for name in ("link", "up/secret"):
        (work / name).write_text("from a tool")
    assert printed(kernel, "print(open('link').read())") == "from a tool" and secret.read_text() == "hidden"


def test_a_kernel_is_confined_and_leaves_no_process(kernel, tmp_path):
    need_landlock()
    (tmp_path / "secret").write_text("hidden")
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"import socket; socket.create_connection({server.getsockname()})"
        for code in (
            f"open('{tmp_path}/secret')",
            "open('inputs/train.csv', 'a')",
            connect,
            f"open('/proc/{os.getpid()}/environ').read()",
        ):
            assert kernel.execute(code).outcome == "error", code
    assert printed(kernel, "!ls inputs/\nimport time; time.sleep(0.2)") == "train.csv"
    child = psutil.Process(
        int(printed(kernel, "import subprocess; subprocess.Popen(['sleep', '99'], start_new_session=True).pid"))
    )
    kernel.close()
    wait_until(lambda: not is_alive(child))


def test_figures_are_saved(kernel, tmp_path):
    drawn = kernel.execute("import matplotlib.pyplot as plt; plt.plot([1, 2])")
    assert observe(drawn, tmp_path, "a").images[0].content == (tmp_path / "results/figures/a-1.png").read_bytes()
    drawn = kernel.execute(
        "import plotly.graph_objects as go; go.Figure(go.Bar(y=[1]), {'title': '</script>x'}).show()"
    )
    assert "1 trace(s) of bar" in observe(drawn, tmp_path, "b").text
    assert "</script>x" not in (tmp_path / "results/figures/b-1.html").read_text()
