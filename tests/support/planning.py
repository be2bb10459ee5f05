"""Plan a sweep from overrides without opening a device, for the tests of config/ and plan/."""

import json
import math
from dataclasses import replace

from kit import GPU

from runner.plan import stored
from runner.plan.request import Request
from runner.workload.resolved_point import resolve_point


def plan(*overrides, config_dir=None, find=None):
    """Return the plan for the overrides. Without `find`, looking for a device fails the test."""

    def no_device(selector):
        raise AssertionError("This plan needs no device.")

    return Request(map(str, overrides), config_dir).plan(find or no_device)


def points(*overrides, **options):
    """Return the planned points in order, and check that they are distinct and counted right."""
    planned = plan(*overrides, **options)
    found = [point for device in planned.devices for point in planned.points(device)]
    assert len({point.id for point in found}) == len(found) == planned.n_points
    return found


def sizes(*overrides):
    return sorted({point.shape[0] for point in points(*overrides)})


def restored(planned, folder):
    """Return the plan as `resume` or a cluster task gets it from sweep.json."""
    data = json.loads(json.dumps(stored.store(planned)))
    return stored.read_stored(data).restored(folder, print)


def results_of(planned, time_s=lambda point: 0.01):
    """Return a made-up `ok` result on `kit.GPU` for each point of a plan."""
    results = []
    for point in planned.points("auto"):
        resolved = resolve_point(point, planned.manifests[point.manifest_key], GPU)
        times = dict.fromkeys(("time_s", "time_min_s", "kernel_s"), time_s(point))
        blank = resolved.blank_result(0, planned.settings.seed)
        flops = 2.0 * math.prod(point.shape)
        results.append(replace(blank, **times, flops=flops, verified=True))
    return results
