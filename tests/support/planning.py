"""Plan a sweep from overrides without opening a device, for the tests of config/ and plan/."""

from runner.plan.request import Request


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
