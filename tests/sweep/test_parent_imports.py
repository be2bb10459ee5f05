"""A driver or MLflow can crash or hang, so only a sweep's child processes may load them."""

import subprocess
import sys

from kit import write_kernel

SCRIPT = """
import sys
from runner.cli.main import main

status = main()
print(status, [name for name in ("pyopencl", "mlflow", "submitit") if name in sys.modules])
"""


def test_the_parent_of_a_sweep_loads_no_driver_and_no_mlflow(cli, tmp_path, store):
    write_kernel(tmp_path)
    overrides = [*cli.quick(), "kernel=twice.yaml", "tracking=mlflow", f"tracking.uri={store}"]
    command = [sys.executable, "-c", SCRIPT, *overrides]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert "1 run in experiment twice" in printed
    assert printed.splitlines()[-1] == "0 []"
