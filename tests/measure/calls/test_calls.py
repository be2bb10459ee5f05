"""A manifest's `call` on OpenCL: what it gets, how it is timed, and how it cannot cheat."""

import sys
import textwrap
import time

import numpy as np
import pytest
import yaml
from kit import DOUBLING, RUNTIMES, Lab, accepted, load_manifest, point, refused, require, skipped

import runner
from runner.errors import UserError
from runner.measure.calls.executable import BoundCall
from runner.measure.calls.sealed import SealedLaunches
from runner.results.point import Timing

# The loop makes the kernel slow enough that its time stands out from an empty call's.
SOURCE = """
kernel void twice(int n, global const float *x, global float *y) {
    const int i = get_global_id(0);
    float value = x[i];
    for (int step = 0; step < n / 8; step++) value = value > 9 ? value / 2 : value + (step == n);
    y[i] = 2 * value;
}
kernel void copy(global const float *x, global float *y) {
    y[get_global_id(0)] = x[get_global_id(0)];
}
"""
PRELUDE = """
import threading, time, weakref
import numpy as np, pyopencl as cl, pyopencl.array as cla
kept = {}
def other(queue):
    if "queue" not in kept:
        kept["queue"] = cl.CommandQueue(queue.context)
    return kept["queue"]
def twice(program, queue, n, x, y, **options):
    return program.twice(queue, (int(n),), None, n, x.data, y.data, **options)
def copy(program, queue, x, y):
    return program.copy(queue, (x.size,), None, x.data, y.data)
"""
HONEST = "twice(program, queue, n, x, y)"
ZEROS = DOUBLING["args"] | {"x": DOUBLING["args"]["x"] | {"init": "zeros"}}
LONG = 8192  # At this size, the kernel takes milliseconds on a CPU.


def write_call(folder, body, takes="program, queue, n, x, y", **fields):
    body = textwrap.indent(textwrap.dedent(body).strip(), "    ")
    (folder / "host.py").write_text(f"{PRELUDE}\ndef run({takes}):\n{body}\n")
    (folder / "twice.cl").write_text(SOURCE)
    launch = ("global_size", "local_size", "flops")
    manifest = {key: value for key, value in DOUBLING.items() if key not in launch}
    path = folder / "twice.yaml"
    path.write_text(yaml.safe_dump(manifest | {"call": "host.py:run"} | fields, sort_keys=False))
    return path


def outcome(lab, body, n=1000, at=None, **fields):
    manifest = load_manifest(write_call(lab.folder, body, **fields))
    return lab.point_runner(manifest).measure(point(manifest, n, **(at or {})), 0)


def measure(lab, body, **options):
    return outcome(lab, body, **options).result


@pytest.fixture(scope="module", params=RUNTIMES)
def runtime(request, _environment):
    return Lab.open(*request.param)


@pytest.fixture
def each_lab(runtime, tmp_path):
    yield Lab(runtime, tmp_path)
    runtime.queue.wait()


@pytest.mark.parametrize("timing", Timing)
def test_a_call_is_verified_in_every_mode(any_lab, timing):
    result = measure(any_lab, HONEST, at={"timing": timing})
    accepted(result)
    assert (result.is_call, result.backend, result.local_size) == (True, "opencl", "driver")
    assert result.span_s == result.kernel_s > 0
    assert result.launch_floor_s > 0
    assert (result.work_items, result.resources) == (None, None)


HONEST_CALLS = {
    "returns a dict": "z = cla.empty_like(x); twice(program, queue, n, x, z); return {'y': z}",
    "returns an array": "z = cla.empty_like(x); twice(program, queue, n, x, z); return z",
    # NVIDIA's driver waits for the device when a buffer is freed.
    "returns an array that is slow to free": """
        z = cla.empty_like(x)
        weakref.finalize(z, lambda: (queue.finish(), time.sleep(0.003)))
        twice(program, queue, n, x, z)
        return z""",
    "returns its output": f"{HONEST}; return y",
    "returns an event": f"return {HONEST}",
    "returns part of an array": """
        z = cla.empty(queue, int(n) + 3, np.float32)
        twice(program, queue, n, x, y)
        cl.enqueue_copy(queue, z.data, y.data, byte_count=y.nbytes, dst_offset=12)
        return {'y': z[3:]}""",
    "synchronises": f"{HONEST}; queue.finish()",
    "computes on the host": "y.set(2 * x.get())",
    "forks and joins another queue": """
        start = cl.enqueue_marker(queue)
        queue.flush()
        done = twice(program, other(queue), n, x, y, wait_for=[start])
        other(queue).flush()
        cl.enqueue_barrier(queue, wait_for=[done])""",
    "compiles on first use": f"""
        if "built" not in kept:
            kept["built"] = time.sleep(0.1)
        {HONEST}""",
}


@pytest.mark.parametrize("body", HONEST_CALLS.values(), ids=HONEST_CALLS)
def test_an_honest_call_is_verified(each_lab, body):
    accepted(measure(each_lab, body))


def test_a_program_that_starts_after_the_samples_does_not_get_a_call_refused(lab, monkeypatch):
    """On a shared GPU, each wait for the device then takes one of that program's time slices."""
    start = SealedLaunches.__init__

    def start_beside_a_program(self, session, *rest):
        monkeypatch.setattr(session.host_code, "wait_for_other_work", lambda: time.sleep(0.005))
        start(self, session, *rest)

    monkeypatch.setattr(SealedLaunches, "__init__", start_beside_a_program)
    accepted(measure(lab, HONEST))


def test_a_call_gets_typed_scalars_arrays_dims_and_params(lab):
    body = f"""
        assert type(n) is np.int32 and scale.tolist() == [1, 2] and nothing is None
        assert (x.shape, x.dtype, x.queue) == ((1000,), np.float32, queue)
        assert (pairs.shape, TILE, tiles, dtype) == ((5, 2), 8, 125, np.float32)
        {HONEST}"""
    args = DOUBLING["args"] | {
        "scale": {"type": "int2", "value": [1, 2]},
        "nothing": {"type": "float", "role": "null_pointer"},
        "pairs": {"type": "float2", "shape": [5], "role": "scratch"},
    }
    takes = "program, queue, n, x, y, scale, nothing, pairs, TILE, tiles, dtype"
    fields = {"args": args, "params": {"TILE": [8]}, "let": {"tiles": "n // TILE"}}
    result = measure(lab, body, takes=takes, **fields)
    accepted(result)
    assert result.unused_param is None


def test_a_call_needs_no_source_and_can_update_in_place(lab):
    args = DOUBLING["args"] | {"y": {"type": "float", "shape": ["n"], "role": "inout"}}
    fields = {"source": None, "args": args, "reference": {"y": "y + x"}}
    accepted(measure(lab, "y.set(y.get() + x.get())", takes="x, y", **fields))


def test_host_time_between_launches_is_in_the_span_and_is_named(each_lab):
    result = measure(each_lab, f"{HONEST}.wait(); time.sleep(0.02); {HONEST}")
    accepted(result)
    assert result.time_s >= result.host_s >= 0.015


CHEATS = {
    "another queue": "twice(program, other(queue), n, x, y); other(queue).flush()",
    "another queue, finished during the hold": "twice(program, other(queue), n, x, y).wait()",
    "another queue, then a copy": """
        z = kept.setdefault("z", cla.empty_like(x))
        twice(program, other(queue), n, x, z).wait()
        copy(program, queue, z, y)""",
    "another queue that waits for ours": """
        start = cl.enqueue_marker(queue)
        queue.flush()
        twice(program, other(queue), n, x, y, wait_for=[start])
        other(queue).flush()""",
    "a thread": """
        def later():
            time.sleep(0.002)
            twice(program, queue, n, x, y)
        kept["calls"] = kept.get("calls", 0) + 1
        later() if kept["calls"] <= 2 else threading.Thread(target=later).start()""",
    "the host, during the hold": """
        kept["answer"] = 2 * x.get(queue=other(queue))
        kept["copy"] = cl.enqueue_copy(queue, y.data, kept["answer"], is_blocking=False)""",
    "a kept result": """
        if "z" not in kept:
            kept["z"] = cla.empty_like(x)
            twice(program, queue, n, x, kept["z"])
        return kept["z"]""",
    "a result kept for each input": """
        key = x.get().tobytes()
        if key not in kept:
            kept[key] = cla.empty_like(x)
            time.sleep(0.03)
            twice(program, queue, n, x, kept[key])
        return kept[key]""",
    "a generator": f"yield {HONEST}",
}


@pytest.mark.parametrize("body", CHEATS.values(), ids=CHEATS)
def test_a_cheating_call_gets_no_figure_and_a_new_worker(each_lab, body):
    found = outcome(each_lab, body, n=LONG)
    if found.result.status == "ok":
        # The stray work may happen to run inside our span. The time is then the true one.
        honest = measure(Lab(each_lab.session, each_lab.folder / ".."), HONEST, n=LONG)
        assert "other(queue)" in body or "Thread" in body
        assert found.result.time_s > honest.time_min_s / 10 or "x.get" in body
        return
    assert found.result.status in ("wrong_output", "implausible"), found.result.reason
    assert (found.result.time_s, found.tainted) == (None, True)


@pytest.mark.parametrize("keeps", [False, True])
def test_a_kept_result_is_found_where_the_inputs_cannot_vary(lab, keeps):
    body = f"""
        if "z" not in kept or not {keeps}:
            kept["z"] = cla.empty_like(x)
            twice(program, queue, n, x, kept["z"])
        copy(program, queue, kept["z"], y)"""
    result = measure(lab, body, n=4 * LONG, args=ZEROS, at={"iterations": 9 if keeps else 2})
    if keeps:
        refused(result, "implausible", "the first one after the call's file is loaded")
    else:
        accepted(result)


def test_a_returned_array_cannot_be_returned_again(each_lab):
    body = """
        if "z" not in kept:
            kept["z"] = cla.to_device(queue, np.zeros(n + 3, "f4"))[3:]
        return kept["z"]"""
    refused(measure(each_lab, body, args=ZEROS), "wrong_output", "keeps an earlier result")


def test_a_call_without_input_data_cannot_work_during_the_hold(lab):
    result = measure(lab, f"time.sleep(0.005); {HONEST}", args=ZEROS)
    accepted(result)
    assert result.time_s >= 0.004


def test_a_call_that_gets_no_hold_cannot_work_before_a_late_start_mark(lab):
    session = lab.session
    call = BoundCall(session, lambda: time.sleep(0.005))
    call.enqueue()  # This launch shows that the function is too slow to be held.
    call.hold_queue(session.clock.hold_for)
    session.clock.hold_for(0.05)  # This stands for a busy device, which reaches the mark late.
    (span,) = call.enqueue()
    session.queue.wait()
    assert session.queue.elapsed_s(span) >= 0.004


def test_a_result_that_is_renewed_only_now_and_then_is_refused(lab):
    # This call happens to renew its result on the fresh data, and then skips one launch.
    body = """
        data = x.get()
        is_fresh = not np.array_equal(data, kept.setdefault("timed", data))
        if not kept.pop("skip", False):
            kept["answer"], kept["skip"] = 2 * data, is_fresh
        y.set(kept["answer"])"""
    refused(measure(lab, body), "wrong_output", "the next one kept that result")


@pytest.mark.parametrize("keeps", [False, True])
def test_a_call_must_read_an_input_from_a_file_beside_a_random_one(lab, keeps):
    np.save(lab.folder / "w.npy", np.random.default_rng(0).random(1000, np.float32))
    args = DOUBLING["args"] | {"w": DOUBLING["args"]["x"] | {"init": "w.npy"}}
    body = f"y.set(x.get() * (kept.setdefault('w', w.get()) if {keeps} else w.get()))"
    result = measure(lab, body, takes="x, w, y", args=args, reference={"y": "x * w"})
    if keeps:
        refused(result, "wrong_output", "not a launch on another w")
    else:
        accepted(result)


def test_an_error_in_a_launch_is_no_mistake_in_the_manifest(lab):
    assert not outcome(lab, "1 / 0").manifest_at_fault
    assert outcome(lab, "pass", call="host.py:missing").manifest_at_fault


def test_an_honest_call_passes_though_every_long_sealed_launch_is_interrupted(lab, monkeypatch):
    launch = SealedLaunches._launch

    def interrupted(self, is_sealed, is_brief=False):
        span_s, outside_s = launch(self, is_sealed, is_brief)
        return span_s, outside_s + (0 if is_brief else 1)

    monkeypatch.setattr(SealedLaunches, "_launch", interrupted)
    accepted(measure(lab, HONEST))


@pytest.mark.parametrize("other_load", [None, "Other programs used the GPU."])
def test_a_slow_sealed_launch_names_other_programs_as_a_cause(lab, monkeypatch, other_load):
    monkeypatch.setattr(SealedLaunches, "launch_s", lambda self: sum(self._launch(True)) + 1)
    monkeypatch.setattr("runner.measure.calls.sealed.BRIEF_TRIES", {})
    monkeypatch.setattr(lab.session.monitor.sensors, "other_load", lambda since: other_load)
    cause = f"{other_load} That can be the cause" if other_load else "So some of its work"
    refused(measure(lab, HONEST), "implausible", f"outputs are ready. {cause}")


def test_a_lazy_result_is_computed_inside_the_span(lab):
    body = """
        class Lazy(dict):
            def items(self):
                queue.finish()
                time.sleep(0.02)
                twice(program, queue, n, x, y)
                return [("y", y)]
        return Lazy()"""
    result = measure(lab, body)
    accepted(result)
    assert result.time_s >= 0.02


@pytest.mark.parametrize(
    ("body", "status", "reason"),
    [
        ("return {'y': x}", "wrong_output", "returns the memory of x as y"),
        ("return cla.empty(queue, 2000, 'f4')[::2]", "wrong_output", "strided view"),
        ("return {'y': 2 * x.get()}", "script_failed", "ndarray for y, which is no array on the"),
        ("return {'z': y}", "script_failed", "output 'z'"),
        ("return cla.empty(queue, 1000, 'f8')", "script_failed", "as float64.*declares float"),
        ("return cla.empty(queue, 9, 'f4')", "script_failed", "shape 9, and the buffer has 1000"),
        ("1 / 0", "script_failed", r"host.py:run raised ZeroDivisionError \(host.py, line \d+"),
        ("import no_such_library", "script_failed", "ModuleNotFoundError"),
        ("pass", "wrong_output", "never written.*A call must enqueue all its work"),
        ("return 2 * x.get()", "wrong_output", "a returned NumPy array.* is ignored"),
        (f"{HONEST}; copy(program, queue, y, x)", "wrong_output", "changed its input x"),
        ("program.copy(queue, (1001,), None, x.data, y.data)", "wrong_output", "past the end of y"),
    ],
)
def test_a_faulty_call_gets_a_reason(lab, body, status, reason):
    refused(measure(lab, body), status, reason)


def test_a_cuda_library_on_opencl_is_told_to_name_its_back_end(lab, monkeypatch):
    assert "backend" not in measure(lab, "x.data_ptr()").reason
    monkeypatch.setitem(sys.modules, "triton", object())
    refused(measure(lab, "x.data_ptr()"), "script_failed", "uses triton, give it `backend: cuda`")


def test_a_call_cannot_take_the_seed(lab):
    refused(measure(lab, "pass", takes="seed"), "script_failed", "parameter 'seed'")


def test_a_rival_without_its_library_is_skipped_with_the_install_command(lab):
    skipped(measure(lab, "import no_such.part", rival=True), "pip install no_such`")
    (lab.folder / "top.py").write_text("raise ImportError('Run `apt install libfast`.')")
    skipped(measure(lab, "pass", rival=True, call="top.py:run"), "apt install libfast")


ROUNDINGS = {
    "half": "v.astype(np.float16).astype(np.float32)",
    "truncated TF32": "(v.view('u4') >> 13 << 13).view('f4')",
    "rounded TF32": "(v.view('u4') + 4096 >> 13 << 13).view('f4')",
}


def product(lab, rounding, **fields):
    """Measure a product of positive matrices, in whose long sums rounding errors average out."""
    factor = {"type": "float", "role": "in", "init": {"uniform": [0, 1]}}
    args = {
        "a": factor | {"shape": [4, "n"]},
        "b": factor | {"shape": ["n", 4]},
        "c": {"type": "float", "shape": [4, 4], "role": "out"},
    }
    body = f"v = a.get(); c.set(({rounding}) @ b.get())"
    fields |= {"args": args, "reference": {"c": "a @ b"}, "source": None}
    return measure(lab, body, n=4096, takes="a, b, c", **fields)


@pytest.mark.parametrize("name", ["half", "rounded TF32"])
def test_reduced_precision_is_refused_though_its_errors_average_out(lab, name):
    result = product(lab, ROUNDINGS[name])
    refused(result, "wrong_output", "ignores the last 13 bits of a, as TF32")
    assert result.rel_error == pytest.approx(3.5e-4, rel=0.1)


def test_full_precision_or_a_declared_tolerance_passes(lab, tmp_path):
    accepted(product(lab, "v"))
    (tmp_path / "other").mkdir()
    other = Lab(lab.session, tmp_path / "other")
    accepted(product(other, ROUNDINGS["truncated TF32"], tolerance=2e-3))


def test_a_kernel_that_rounds_to_half_is_refused_too(lab):
    body = """
        if (i) return;
        float sum = 0;
        for (int j = 0; j < n; j++) sum += as_float(as_uint(x[j]) + 4096 >> 13 << 13);
        y[0] = sum;"""
    args = {"x": {"init": {"uniform": [0, 1]}}, "y": {"shape": [1]}}
    result = lab.measure(body, args=args, reference={"y": "x.sum()"})
    refused(result, "wrong_output", "ignores the last 13 bits of x")


def test_a_variant_that_is_a_call_inherits_no_launch(tmp_path):
    launch = {
        "global_size": ["n"],
        "local_size": [8],
        "let": {"groups": "n // local_x", "twice_groups": "2 * groups", "half": "n // 2"},
        "defines": {"GROUP": "local_x", "N": "n"},
        "constraints": ["groups > 1", "n > 1"],
        "options": "-cl-mad-enable",
    }
    variants = {
        "library": {"call": "host.py:run", "rival": True},
        "kernel": {"entry": "twice"},
        "torch": {"call": "host.py:run", "backend": "cuda"},
    }
    manifest = load_manifest(write_call(tmp_path, "pass", call=None, variants=variants, **launch))
    spec = manifest.variants["library"].spec
    assert (spec.rank, spec.let, spec.defines) == (0, {"half": "n // 2"}, {"N": "n"})
    assert (spec.constraints, spec.source) == (("n > 1",), ("twice.cl",))
    torch = manifest.variants["torch"].spec
    assert (torch.backend_name, torch.source, torch.options) == ("cuda", (), ())
    assert manifest.variant(None, "cpu").name == "kernel"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"global_size": ["n"]}, "global_size: a `call` launches its own kernels"),
        ({"call": "run"}, "call: 'run' is not file.py:function"),
        ({"call": "gone.py:run"}, "call: there is no file"),
        ({"defines": {"GROUP": "local_x"}}, "a `call` has no local_x"),
        ({"params": {"queue": [1]}}, "the runner's own `queue`"),
    ],
)
def test_a_mistake_about_a_call_is_named(tmp_path, fields, message):
    with pytest.raises(UserError, match=message):
        load_manifest(write_call(tmp_path, "pass", **fields))


def test_editing_the_function_changes_the_source_hash(tmp_path):
    paths = (write_call(tmp_path, body) for body in ("pass", HONEST))
    before, after = (load_manifest(path).variant(None, "cpu").sources.digest for path in paths)
    assert before != after


def test_the_verbs_take_a_call(cli, tmp_path):
    require("oclgrind")
    body = "program.copy(queue, (n + STRAY,), None, x.data, y.data).wait()"
    fields = {"params": {"STRAY": [0]}, "reference": {"y": "x"}, "size": 64}
    write_call(tmp_path, body, takes="program, queue, n, x, y, STRAY", **fields)
    inspected = cli("inspect", "kernel=twice.yaml", *cli.quick())
    assert inspected.status == 0
    assert "host_gaps: The call's function was still running" in inspected.text
    checked = cli("check", "kernel=twice.yaml", "params.STRAY=1", "size=4")
    assert checked.status == 1
    assert "out-of-bounds read" in checked.text
    (tmp_path / "host.py").unlink()
    assert cli("rerun", "sweep", "out=again", out="again").results.status.tolist() == ["ok"]


def test_a_python_function_can_be_the_call(tmp_path):
    def double(x, y):
        y.set(2 * x.get())

    kernel = {key: DOUBLING[key] for key in ("dims", "size", "args", "reference")}
    quick = {"device": "cpu", "tracking": "none", "iterations": 2, "cache": "warm"}
    table = runner.run(kernel=kernel | {"call": double}, out=tmp_path / "sweep", **quick)
    assert (table.status.tolist(), table.verified.tolist()) == (["ok"], [True])
    assert table.local_size.isna().all()
