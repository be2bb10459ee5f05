"""Test the Python API in a real Jupyter kernel, and its progress bar in a real terminal."""

import contextlib
import os
import pty
import signal
import subprocess
import sys

import nbformat
import pytest
from kit import write_kernel
from nbclient import NotebookClient

SETUP = '''\
import numpy as np
import runner

FACTOR = 2
def scale(values):
    return FACTOR * values
def reference(x, n):
    if n == 7:
        raise ValueError("seven")
    return scale(x)

kernel = {
    "code": """kernel void twice(int n, global float *x, global float *y) {
        const int i = get_global_id(0);
        if (i < n) y[i] = 2 * x[i];
    }""",
    "dims": ["n"],
    "args": {
        "n": {"type": "int", "value": "n"},
        "x": {"type": np.float32, "shape": ["n"], "role": "in"},
        "y": {"type": np.float32, "shape": ["n"], "role": "out"},
    },
    "global_size": ["n"],
    "reference": reference,
}
quick = dict(device="cpu", tracking="none", iterations=2, warmup=0, cache="warm")
'''
TUNE = """\
from_data = {**kernel, "args": {**kernel["args"]}}
from_data["args"]["x"] = {**kernel["args"]["x"], "init": np.linspace(1, 2, 96)}
leaders = runner.tune(kernel=from_data, local_size=[8, 16], progress=False, **quick)
print(list(leaders["rank"]), set(leaders["size"]), leaders.gain[leaders.local_size == "8"].item())
"""
ENDLESS = "runner.run(kernel=kernel, size=[7, 'range(8,99999)'], out='long', **quick)"
AFTERWARDS = """\
kept = runner.load("long")
print(kept.reason[0], set(kept.status[1:]))
"""


class InterruptingClient(NotebookClient):
    """Presses the notebook's stop button once a cell's progress line shows a second update."""

    updates = 0

    def process_message(self, msg, cell, cell_index):
        if msg["msg_type"] == "update_display_data" and "/9" in str(msg["content"]["data"]):
            self.updates += 1
            if self.updates == 2:
                os.killpg(self.km.provisioner.pgid, signal.SIGINT)  # As Jupyter does it.
        return super().process_message(msg, cell, cell_index)


def printed(cell, stream="stdout"):
    return "".join(one.text for one in cell.outputs if one.get("name") == stream)


@pytest.mark.slow
def test_a_notebook_tunes_its_own_kernel_and_keeps_the_results_of_an_interrupted_sweep(
    tmp_path, monkeypatch
):
    for variable in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(variable, str(tmp_path / "jupyter"))
    cells = [nbformat.v4.new_code_cell(text) for text in (SETUP, TUNE, ENDLESS, AFTERWARDS)]
    # The kernel listens on 127.0.0.1.
    client = InterruptingClient(
        nbformat.v4.new_notebook(cells=cells),
        timeout=240,
        allow_error_names=["KeyboardInterrupt"],
        resources={"metadata": {"path": str(tmp_path)}},
    )
    _, tuned, interrupted, afterwards = client.execute().cells
    assert (len(tuned.outputs), printed(tuned)) == (1, "[1, 2] {96} 1.0\n")
    (line,) = (one.data for one in interrupted.outputs if one.output_type == "display_data")
    assert "1 script_failed, interrupted after" in line["text/plain"]
    assert line["text/html"].startswith("<progress")
    assert f"What was measured is in {tmp_path / 'long'}" in printed(interrupted, "stderr")
    assert interrupted.outputs[-1].ename == "KeyboardInterrupt"
    where = "in reference (line 9 of its notebook cell)"
    assert f"The reference reference raised ValueError {where}: seven {{'ok'}}" in printed(
        afterwards
    )
    script = (tmp_path / "long" / "sources" / "twice" / "reference.py").read_text()
    assert "#     return FACTOR * values" in script


def test_a_terminal_gets_a_bar_that_is_redrawn_in_place(tmp_path):
    write_kernel(tmp_path)
    call = "runner.run(kernel='twice.yaml', device='cpu', tracking='none', iterations=1, warmup=0)"
    screen, terminal = pty.openpty()
    with subprocess.Popen(
        [sys.executable, "-c", f"import runner; {call}"],
        cwd=tmp_path,
        stderr=terminal,
        env=os.environ | {"TERM": "xterm", "COLUMNS": "200"},
    ) as caller:
        os.close(terminal)
        drawn = b""
        with contextlib.suppress(OSError):  # Linux reports the terminal's end as an error.
            while chunk := os.read(screen, 4096):
                drawn += chunk
    os.close(screen)
    assert (caller.returncode, b"twice: 1/1" in drawn, drawn.count(b"\n")) == (0, True, 1)
