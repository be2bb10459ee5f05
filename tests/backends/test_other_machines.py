"""Simulate the devices, control groups and clusters that a test machine does not have."""

import hashlib
import json
import os
import shutil
import struct
import sys
from dataclasses import replace
from types import SimpleNamespace

import pyopencl as cl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kit import GPU, ROOT, built_in, load_manifest, point, result, write_kernel

from runner.backends import probing
from runner.backends.opencl import devices as discovery
from runner.backends.opencl import limits
from runner.backends.opencl.instruments import Instruments
from runner.backends.opencl.probes import Probes
from runner.backends.opencl.program import Kernel
from runner.cli.verbs.devices import _ceilings
from runner.cluster import slurm
from runner.cluster.job_folder import launches
from runner.measure.ceilings import CeilingCache
from runner.plan.request import Request
from runner.results.device import Ceilings
from runner.results.folder import SweepFolder
from runner.results.rates import rates
from runner.sweep.estimate import weigh
from runner.sweep.resume import same_devices
from runner.workload import memory
from runner.workload.outcome import PointAborted
from runner.workload.resolved_point import resolve_point
from runner.workload.workload import build_workload

MIB = 2**20
KHRONOS, NVIDIA, AMD = (
    "cl_khr_pci_bus_info",
    "cl_nv_device_attribute_query",
    "cl_amd_device_attribute_query",
)
# A cl_device_topology_amd holds a type, 17 unused bytes, and the bus, device and function.
AMD_AT_C1 = {0x4037: (1).to_bytes(4, sys.byteorder) + bytes(17) + b"\xc1\x02\x01"}
ROCM = replace(GPU, max_work_group=256, max_work_items=(1024,) * 3, max_required_work_group=1024)


def words(*numbers):
    return struct.pack(f"{len(numbers)}I", *numbers)


@pytest.fixture
def describe(monkeypatch, tmp_path):
    """A function that returns the `Device` of a made-up GPU.

    It takes the driver's extensions, and the raw bytes with which the driver answers each query.
    """

    def query(handle, number, layout):
        return struct.unpack(layout, handle.answers[number]) if number in handle.answers else None

    def described(extensions="", answers=None, name="Card", unified=False):
        handle = SimpleNamespace(
            answers=answers or {},
            extensions=extensions,
            name=name,
            host_unified_memory=unified,
            type=cl.device_type.GPU,
            platform=SimpleNamespace(name="Platform"),
            driver_version="1.0",
            version="OpenCL 2.0",
            compute_capability_major_nv=9,
            compute_capability_minor_nv=0,
            max_compute_units=304,
            max_clock_frequency=2100,
            native_vector_width_float=1,
            max_work_group_size=256,
            max_work_item_sizes=[1024] * 3,
            local_mem_size=2**16,
            max_constant_buffer_size=2**16,
            max_mem_alloc_size=2**34,
            global_mem_size=2**36,
            global_mem_cache_size=2**15,
            image_support=False,
        )
        return discovery._describe(handle, 0, 3)

    monkeypatch.setattr(discovery, "query", query)
    monkeypatch.setattr(discovery, "PCI_DEVICES", tmp_path)
    return described


def test_a_raw_query_agrees_with_pyopencl_and_an_unknown_one_has_no_answer(any_lab):
    handle = any_lab.session.queue.handle
    asked = discovery.query(handle, cl.device_info.MAX_WORK_GROUP_SIZE, "N")
    assert asked == (handle.max_work_group_size,)
    assert discovery.query(handle, 0x7FFF, "I") is None


@pytest.mark.parametrize(
    ("extensions", "answers", "hardware"),
    [
        (KHRONOS, {0x410F: words(0x10, 0x3B, 0, 1)}, "pci 0010:3b:00.1"),
        (NVIDIA, {0x4008: words(0x3B), 0x4009: words(17), 0x400A: words(2)}, "pci 0002:3b:02.1"),
        (f"{KHRONOS} {NVIDIA}", {0x4008: words(0x3B), 0x4009: words(0)}, "pci 0000:3b:00.0"),
        (AMD, AMD_AT_C1, "pci 0000:c1:02.1"),
        (AMD, AMD_AT_C1 | {0x106A: words(3, 0xC1, 2, 1)}, "pci 0003:c1:02.1"),
        (AMD, AMD_AT_C1 | {0x106A: b"GPU-0123456789ab"}, "pci 0000:c1:02.1"),
        ("", {}, "Card 3"),
    ],
)
def test_a_card_is_locked_by_its_full_pci_address(describe, extensions, answers, hardware):
    assert describe(extensions, answers).hardware == hardware


def test_linux_gives_the_domain_that_an_amd_driver_leaves_out(describe, tmp_path):
    for address, vendor in (("0000:c1:02.1", "0x8086"), ("000a:c1:02.1", "0x1002")):
        (tmp_path / address).mkdir()
        (tmp_path / address / "vendor").write_text(f"{vendor}\n")
    assert describe(AMD, AMD_AT_C1).hardware == "pci 000a:c1:02.1"


def test_an_instinct_is_flushed_past_its_l3_and_keeps_its_model(describe):
    name = "gfx942:sramecc+:xnack-"
    device = describe(AMD, {0x4031: struct.pack("N", 1024)}, name)
    assert (device.cache_bytes, device.max_required_work_group) == (288 * MIB, 1024)
    released = [name, "gpu", "Platform", "1.0", "OpenCL 2.0", 304, 4, 128 * MIB]
    assert device.model == hashlib.sha256(json.dumps(released).encode()).hexdigest()[:8]
    assert describe(AMD, name="gfx1100").cache_bytes == 128 * MIB


def test_a_released_folder_resumes_on_a_device_whose_lock_has_a_new_name():
    description = SweepFolder(ROOT / "tests/fixtures/format-1").describe()
    ((selector, old),) = description.devices.items()
    new = replace(old, hardware="pci 0000:3b:00.0", integrated=True)
    assert same_devices(description, SimpleNamespace(find=lambda _: [new])) == {selector: new}
    assert new.model == old.model


def workload_on(device, manifest, size=1000, **changes):
    return build_workload(resolve_point(point(manifest, size, **changes), manifest, device))


def test_an_integrated_gpu_takes_host_memory_and_only_a_cold_point_is_flushed(describe, tmp_path):
    manifest = load_manifest(write_kernel(tmp_path))
    discrete, integrated = describe(), describe(unified=True)
    assert memory.device_bytes(workload_on(discrete, manifest, cache="warm")) == 8000
    assert memory.device_bytes(workload_on(discrete, manifest, cache="cold")) == 8000 + 256 * MIB
    on_host = [
        memory.host_bytes(workload_on(device, manifest)) for device in (discrete, integrated)
    ]
    assert on_host[1] - on_host[0] == 8000


def test_a_full_device_frees_the_flush_buffer_of_an_earlier_point(lab, monkeypatch):
    instruments, allocate = Instruments(lab.session.queue), lab.session.queue.allocate
    instruments.flush()

    def allocate_if_room(nbytes):
        if instruments._flush_data is not None:
            raise out_of_memory()
        return allocate(nbytes)

    monkeypatch.setattr(lab.session.queue, "allocate", allocate_if_room)
    assert instruments.allocate_block(64).data.size >= 64
    instruments.flush()  # A later cold point gets a new one.
    lab.session.queue.wait()


def out_of_memory():
    code = cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE
    return cl.MemoryError(cl._cl._ErrorRecord(routine="clCreateBuffer", code=code, msg=""))


@pytest.mark.parametrize("name", [path.stem for path in (ROOT / "conf/kernel").glob("*.yaml")])
def test_every_built_in_default_fits_rocms_256_work_items(name):
    manifest = built_in(name)
    for variant in manifest.variants:
        size = point(manifest, 1024, variant)
        local_size = resolve_point(size, manifest, ROCM).local_size or (1,)
        assert limits.fitting_work_group(local_size, 256, ROCM) == local_size, variant


def test_rocm_runs_a_larger_work_group_only_if_the_kernel_requires_it(tmp_path):
    workload = workload_on(ROCM, load_manifest(write_kernel(tmp_path)), local_size="512")
    limits.require_device(workload, 0)
    parameters = [SimpleNamespace(space=space) for space in ("private", "global", "global")]

    def require(device, most, required):
        kernel = SimpleNamespace(
            name="k", local_bytes=0, stated_max_work_group=most, required_local_size=required
        )
        limits.require_kernel(workload.launches[0], kernel, parameters, device)

    require(ROCM, 512, (512, 1, 1))
    require(replace(GPU, compute_capability=90), 256, None)  # NVIDIA understates the limit.
    with pytest.raises(PointAborted) as aborted:
        require(ROCM, 256, None)
    assert aborted.value.status == "skipped"
    assert "Try 256, or give the kernel reqd_work_group_size(512, 1, 1)" in aborted.value.reason


def test_the_probes_keep_to_each_kernels_own_work_group_limit(lab, monkeypatch):
    create, launch, used = Kernel.__init__, Kernel.launch, set()

    def create_limited(kernel, *arguments):
        create(kernel, *arguments)
        kernel.stated_max_work_group = 48

    def note_launch(kernel, global_size, local_size, *rest):
        used.add(tuple(local_size))
        return launch(kernel, global_size, local_size, *rest)

    monkeypatch.setattr(Kernel, "__init__", create_limited)
    monkeypatch.setattr(Kernel, "launch", note_launch)
    assert Probes(lab.session.queue).gflops("float") > 0
    assert used == {(32,)}


def test_a_failed_probe_leaves_its_ceiling_unknown_and_is_tried_again(lab, tmp_path, monkeypatch):
    def refuse(*_):
        raise out_of_memory()

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(Probes, "gflops", refuse)
    monkeypatch.setattr(Probes, "memory_gbps", lambda _: 20.0)
    measured = lab.measure()
    assert (measured.status, measured.verified, measured.peak_gbps) == ("ok", True, 20)
    assert not measured.peak_gflops
    assert rates(measured).gflops > 0
    assert rates(measured).pct_roofline is None
    shown = _ceilings(lab.session.device, CeilingCache(lab.session).ceilings)
    assert "probe failed: clCreateBuffer failed: MEM_OBJECT_ALLOCATION_FAILURE" in shown["float"]

    monkeypatch.setattr(Probes, "gflops", lambda *_: 100.0)
    cache = CeilingCache(lab.session)
    assert (cache.value("float"), cache.ceilings.failures) == (100, {})


def test_a_probe_takes_no_more_host_memory_than_is_free(lab, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(Probes, "gflops", lambda *_: 100.0)
    monkeypatch.setattr(probing, "free_host_bytes", lambda: 32 * MIB)
    cache = CeilingCache(lab.session)
    assert (cache.value("memory"), set(cache.ceilings.failures)) == (0, {"memory", "transfer"})
    assert "32.0 MiB is free" in cache.ceilings.failures["memory"]


@pytest.mark.parametrize("unknown", ["peak_gflops", "peak_gbps"])
def test_one_unknown_ceiling_leaves_pct_roofline_and_bound_empty(unknown):
    found = rates(result(**{unknown: 0.0}))
    assert (found.pct_roofline, found.bound) == (None, None)
    assert found.gflops == rates(result()).gflops


def test_a_sweep_is_estimated_without_any_ceiling():
    plan = Request(["kernel=saxpy"]).plan(lambda _: [GPU])
    assert weigh(next(iter(plan.points("auto"))), plan, GPU, Ceilings(0, None, 0, 0, 0, None)) > 0


@pytest.fixture
def free_in(tmp_path, monkeypatch):
    """A function that runs `free_in_cgroups` on made-up groups, mounts and files."""

    def free(membership, mounts, files):
        (tmp_path / "cgroup").write_text(membership)
        top = str(tmp_path / "c groups").replace(" ", r"\040")
        (tmp_path / "mountinfo").write_text(
            "".join(
                f"36 25 0:31 {root} {top}{point} rw shared:9 - {kind} none {options}\n"
                for root, point, kind, options in mounts
            )
        )
        for name, text in files.items():
            path = tmp_path / "c groups" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{text}\n")
        return memory.free_in_cgroups(process_bytes=7)

    monkeypatch.setattr(memory, "PROCESS", tmp_path)
    return free


VERSION_2 = [("/", "", "cgroup2", "rw")]
HYBRID = [("/", "/unified", "cgroup2", "rw"), ("/", "/memory", "cgroup", "rw,cpu,memory")]


@pytest.mark.parametrize(
    ("membership", "mounts", "files", "free"),
    [
        (
            "0::/slurm/job/step",
            VERSION_2,
            {
                "slurm/job/step/memory.max": "max",
                "slurm/job/memory.max": 1000,
                "slurm/job/memory.current": 700,
                "slurm/job/memory.stat": "anon 400\ninactive_file 200\nactive_file 100",
                "slurm/other/memory.max": 1,
            },
            600,
        ),
        (
            "0::/user/app",
            VERSION_2,
            {"user/app/memory.max": 900, "user/memory.high": 1000, "user/memory.current": 950},
            50,
        ),
        (
            "4:cpu,memory:/slurm/job\n3:pids:/other\n0::/",
            HYBRID,
            {
                "memory/slurm/job/memory.limit_in_bytes": 2**63 - 4096,
                "memory/slurm/memory.limit_in_bytes": 1000,
                "memory/slurm/memory.usage_in_bytes": 500,
                "memory/slurm/memory.stat": "inactive_file 1\ntotal_inactive_file 100",
                "memory/other/memory.limit_in_bytes": 1,
            },
            600,
        ),
        (
            "4:memory:/docker/abc",
            [("/docker/abc", "/memory", "cgroup", "rw,memory")],
            {"memory/memory.stat": "hierarchical_memory_limit 1000"},
            993,
        ),
        ("0::/", VERSION_2, {"memory.max": 100, "memory.current": 120}, 0),
        ("0::/../outside", VERSION_2, {"memory.max": 100}, None),
        ("0::/app", VERSION_2, {"app/memory.max": "max"}, None),
    ],
    ids=["Slurm", "systemd", "version 1", "container", "over", "outside the mount", "no limit"],
)
def test_the_tightest_control_group_counts(free_in, membership, mounts, files, free):
    assert free_in(membership, mounts, files) == free
    assert free is None or memory.free_host_bytes() <= 1000


def test_any_text_in_the_control_groups_files_is_read_without_an_error(free_in):
    texts = st.text("0123456789:/. \n\\maxeory_,-", max_size=30)

    @given(texts, texts, texts)
    def read(name, limit, stat):
        free = free_in(f"0::/{name}", VERSION_2, {"memory.max": limit, "memory.stat": stat})
        assert free is None or free >= 0

    read()


# These scripts imitate Slurm on a login node. The job goes to the cluster `far` and never starts.
SLURM_COMMANDS = {
    "sbatch": 'echo "Submitted batch job 41 on cluster far"',
    "srun": "exit 1",
    "scancel": '[ "$*" = "--clusters=far 41" ] && touch cancelled',
    "squeue": """
        [ "$1" = --clusters=far ] || { echo "Invalid job id specified" >&2; exit 1; }
        echo "CLUSTER: far"
        [ -e cancelled ] || echo "PENDING|Resources"
    """,
}


def test_a_job_on_another_cluster_is_followed_and_cancelled_there(cli, tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    for name, script in SLURM_COMMANDS.items():
        (tmp_path / "bin" / name).write_text(f"#!{shutil.which('sh')}\n{script}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)
    process = cli.start(
        *cli.quick(),
        "kernel=saxpy",
        "hydra/launcher=submitit_slurm",
        "hydra.launcher.additional_parameters.clusters=near,far",
    )
    assert "job 41 --clusters=far" in next(line for line in process.stdout if "Slurm job" in line)
    (launch,) = launches(SweepFolder(tmp_path / "sweep"))
    array = slurm.array_id(launch.jobs())
    assert slurm.queued(array) == "1 pending (Resources)"
    process.terminate()
    text, _ = process.communicate(timeout=60)
    assert "Slurm job 41 --clusters=far is cancelled" in text
    assert slurm.queued(array) == ""
