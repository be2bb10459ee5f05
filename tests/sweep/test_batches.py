"""A sweep on a GPU has its kernels built by other processes, one batch of points at a time."""

import pytest
from kit import GPU, result, write_kernel
from scripted_builder import BUILD_S, builders, use_two_scripted_builders

from runner.devices import builder_pool
from runner.plan.request import Request
from runner.sweep import batches
from runner.sweep.progress import NoticeCollector

SLOW_S, CACHED_S = 6.0, 0.01


class Sweep(NoticeCollector):
    """Goes through a sweep's batches as the scheduler does, with made-up build times."""

    def __init__(self, folder, names, sizes, cached, skipped, has_cache, suffix):
        super().__init__()
        self.folder, self.progress, self.results, self.built_before = folder, [], [], []
        manifest = write_kernel(folder, "y[i] = K;", suffix=suffix, params={"K": ["a"]})
        words = [f"kernel={manifest}", f"params.K={','.join(names)}", f"size={sizes}"]
        plan = Request([*words, "tracking=none"]).plan(lambda _: [GPU])
        self.points = list(plan.points(plan.devices[0]))
        builder, worker_s, self.shares_s = batches.BatchBuilder(plan, GPU, self), {}, []
        for batch in builder.batches(iter(self.points)):
            assert not builders()
            for point in batch.points:
                name, built = dict(point.params)["K"], self.built()
                # As with a real worker, no two builds take exactly the same time.
                fixed_s = CACHED_S if name in cached or (has_cache and name in built) else SLOW_S
                build_s = worker_s.setdefault(name, fixed_s + len(worker_s) * 1e-6)
                measured = result(point_id=point.id, build_s=None if name in skipped else build_s)
                self.results.append(builder.amend(point, measured))
                self.shares_s.append(batch.build_share_s)
                self.built_before.append("".join(sorted(built)))

    def built(self):
        return {path.stem for path in self.folder.glob("*.built")}

    def building(self, done, total):
        self.progress.append((done, total))

    @property
    def build_times_s(self):
        return [round(one.build_s, 3) for one in self.results]


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    use_two_scripted_builders(monkeypatch, tmp_path)

    def run(names, sizes="8", cached="", skipped="", has_cache=True, suffix=".cl"):
        done = Sweep(tmp_path, names, sizes, set(cached), set(skipped), has_cache, suffix)
        assert [one.point_id for one in done.results] == [point.id for point in done.points]
        return done

    return run


def test_the_builders_make_all_other_builds_after_the_workers_first(sweep):
    done = sweep("abcd")
    assert done.built_before == ["", "bcd", "bcd", "bcd"]
    assert done.progress == [(0, 3), (1, 3), (2, 3), (3, 3)]


def test_every_result_of_a_build_has_the_builders_time_even_after_the_last_batch(
    sweep, monkeypatch
):
    monkeypatch.setattr(batches, "MAX_WITHOUT_BUILD", 2)
    assert sweep("abc", sizes="8,16,32").build_times_s == [SLOW_S, BUILD_S, BUILD_S] * 3


def test_a_sweep_with_many_builds_has_several_batches(sweep, monkeypatch):
    monkeypatch.setattr(batches, "MAX_BUILDS", 2)
    done = sweep("abcdef")
    assert done.built_before == ["", "bc", "bc", "bcde", "bcde", "bcde"]
    assert done.build_times_s == [SLOW_S, *[BUILD_S] * 4, SLOW_S]  # One build needs no builder.
    # The estimate of the time left gets the builders' time only while more batches are to come.
    assert [share_s > 0 for share_s in done.shares_s] == [False, True, True, True, True, False]


@pytest.mark.parametrize("cause", ["cached", "skipped"])
def test_the_builders_start_after_the_first_slow_build_however_late_it_comes(sweep, cause):
    assert sweep("abcdefgh", **{cause: "abcde"}).built_before == [""] * 6 + ["gh"] * 2


def test_a_point_that_is_too_large_for_the_device_does_not_stop_the_builders(sweep, monkeypatch):
    monkeypatch.setattr(builder_pool, "affordable_builders", lambda _, held, __: 2 * (held < 2**30))
    assert sweep("abc", sizes="8,2000000000").built() == {"b", "c"}


def test_cuda_kernels_get_no_builders(sweep):
    assert sweep("abc", suffix=".cu").progress == []


def test_the_batches_stop_if_the_driver_has_no_cache(sweep, monkeypatch):
    monkeypatch.setattr(batches, "MAX_BUILDS", 3)
    done = sweep("abcdefgh", has_cache=False)
    (notice,) = done.notices
    assert ("does not seem to cache" in notice, done.built()) == (True, {"b", "c", "d"})


def test_no_builder_starts_if_the_driver_has_the_builds(sweep):
    done = sweep("abcdefg", cached="abcdefg")
    assert (done.built(), done.progress) == (set(), [])


def test_the_builders_can_be_turned_off(sweep, monkeypatch):
    monkeypatch.setenv(builder_pool.COUNT_VARIABLE, "0")
    done = sweep("abcd")
    assert (done.build_times_s, done.progress) == ([SLOW_S] * 4, [])


def test_a_build_that_kills_its_builder_is_left_to_the_worker(sweep):
    assert sweep(["a", "crash", "b", "c"]).build_times_s == [SLOW_S, SLOW_S, BUILD_S, BUILD_S]


def test_builders_that_cannot_start_are_reported_once(sweep, tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "MAX_BUILDS", 2)
    (tmp_path / "refuse").touch()
    done = sweep("abcdefg")
    (notice,) = done.notices
    assert "exclusive mode" in notice
    assert done.build_times_s == [SLOW_S] * 7
