"""The field `code`, which has a kernel's source as text."""

import pytest
from kit import accepted, load_manifest, point, refused

from runner.errors import UserError
from runner.manifest.manifest import parse_manifest
from runner.manifest.yaml_file import read_mapping

MANIFEST = """\
dims: [n]
args:
  x: {type: float, shape: [n], role: in}
  y: {type: float, shape: [n], role: out}
code: |
  #include "factor.h"
  kernel void twice(global float *x, global float *y) {  // ${not: interpolated}
      y[get_global_id(0)] = FACTOR * x[get_global_id(0)];
  }
global_size: [n]
reference: {y: 2 * x}
"""


@pytest.fixture
def read(tmp_path):
    (tmp_path / "factor.h").write_text("#define FACTOR 2\n")

    def reader(text=MANIFEST):
        (tmp_path / "inline.yaml").write_bytes(text.encode())
        return load_manifest(tmp_path / "inline.yaml")

    return reader


def measure(lab, manifest):
    return lab.point_runner(manifest).measure(point(manifest, 64), 0).result


def sources(manifest, variant=None):
    return manifest.variant(variant, "cpu").sources


def test_code_runs_with_a_header_from_the_manifests_folder(lab, read):
    manifest = read()
    accepted(measure(lab, manifest))
    assert list(sources(manifest).fingerprints) == ["factor.h"]


def test_the_compiler_names_the_line_in_the_manifest(lab, read):
    manifest = read(MANIFEST.replace("FACTOR *", "FACTRO *").replace("\n", "\r\n"))
    refused(measure(lab, manifest), "build_failed", r"inline\.yaml:8:\d+.*FACTRO")
    assert sources(manifest).line("/any/inline.yaml", 8).startswith("y[get_global_id(0)] = FACTRO")


def test_code_that_is_not_in_the_file_counts_its_own_lines(lab, read):
    path = read().path
    manifest = parse_manifest(read_mapping(path) | {"code": "\nkernel void f() { oops; }"}, path)
    refused(measure(lab, manifest), "build_failed", r"<code>:2:\d+.*oops")


def test_the_hash_follows_the_code_and_not_its_place(read, tmp_path):
    first = read()
    (tmp_path / "twice.cl").write_text(first.data["code"])
    moved = read(f"# A comment.\n{MANIFEST}variants:\n  own:\n  file: {{source: twice.cl}}\n")
    edited = read(MANIFEST.replace("FACTOR *", "2 *"))
    assert sources(first).digest == sources(moved, "own").digest == sources(moved, "file").digest
    assert sources(first).digest != sources(edited).digest


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MANIFEST + "source: twice.cl", "give only one of the two"),
        (MANIFEST.replace("code: |", "code: >"), r"joined its lines.*`code: \|`"),
        (MANIFEST.replace("code: |", "code:"), r"`code: \|`"),
        (MANIFEST.replace("\n  }", "\n}"), "line 9.*indent every line"),
        (MANIFEST + "variants: {a: {code: twice.cl}}", "write `source: twice.cl`"),
        (MANIFEST + "variants: {a: {code: ''}}", "code: it is empty"),
        (MANIFEST + "variants: {a: {code: null}}", "source: this field is required, unless"),
    ],
    ids=["both", "folded", "plain", "unindented", "file name", "empty", "neither"],
)
def test_mistakes_are_explained(read, text, message):
    with pytest.raises(UserError, match=message):
        read(text)
