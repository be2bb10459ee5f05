"""A call that cheats gets its true time or no figure, and an honest one is not taken for it."""

import time

import numpy as np
import pytest
from kit import DOUBLING, Lab, accepted, refused
from opencl_calls import HONEST, LONG, ZEROS, measure, outcome

from runner.measure.calls.executable import BoundCall
from runner.measure.calls.sealed import SealedLaunches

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


def test_a_program_that_starts_after_the_samples_does_not_get_a_call_refused(lab, monkeypatch):
    """On a shared GPU, each wait for the device then takes one of that program's time slices."""
    start = SealedLaunches.__init__

    def start_beside_a_program(self, session, *rest):
        monkeypatch.setattr(session.host_code, "wait_for_other_work", lambda: time.sleep(0.005))
        start(self, session, *rest)

    monkeypatch.setattr(SealedLaunches, "__init__", start_beside_a_program)
    accepted(measure(lab, HONEST))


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
