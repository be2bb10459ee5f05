"""A manifest's `call` on OpenCL: what it gets and returns, and how it is timed and declared."""

import sys

import pytest
from kit import DOUBLING, accepted, load_manifest, refused, require, skipped
from opencl_calls import HONEST, measure, outcome, write_call

import runner
from runner.errors import UserError
from runner.results.point import Timing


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


def test_an_error_in_a_launch_is_no_mistake_in_the_manifest(lab):
    assert not outcome(lab, "1 / 0").manifest_at_fault
    assert outcome(lab, "pass", call="host.py:missing").manifest_at_fault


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
