"""A stand-in for `Builder` in a real child process. It does what a point's param says."""

import os
import time
from pathlib import Path

import psutil

from runner.devices import builder_pool

BUILD_S = 7.0  # Every build claims to have taken this long.


class ScriptedBuilder:
    """It leaves the files K.begun and K.built in the folder that `SCRIPTED_BUILDS` names."""

    def __init__(self, watchdog):
        self._watchdog = watchdog
        self._folder = Path(os.environ["SCRIPTED_BUILDS"])

    def open(self, device, manifests, backends):
        if (self._folder / "refuse").exists():
            raise RuntimeError("The device is in exclusive mode.")
        return backends

    def build(self, point, timeout_s):
        self._watchdog.expect("build", timeout_s)
        if (self._folder / "refuse").exists():  # A builder that could not open builds nothing.
            return None
        name = dict(point.params)["K"]
        (self._folder / f"{name}.begun").write_text(str(os.getpid()))
        if name == "crash":
            os.abort()
        time.sleep({"hang": 60, "slow": 0.3}.get(name, 0))
        (self._folder / f"{name}.built").touch()
        return BUILD_S


def use_two_scripted_builders(monkeypatch, folder):
    monkeypatch.setattr(builder_pool, "Builder", ScriptedBuilder)
    monkeypatch.setattr(builder_pool, "affordable_builders", lambda *_: 2)
    monkeypatch.setenv("SCRIPTED_BUILDS", str(folder))


def builders():
    """Return the scripted builders that are running."""
    children = psutil.Process().children()
    return [one for one in children if "ScriptedBuilder" in " ".join(one.cmdline())]
