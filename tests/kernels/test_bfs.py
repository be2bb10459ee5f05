"""The breadth-first search, on a graph that a random one is unlike."""

from kit import accepted, built_in, point

from runner.manifest.manifest import parse_manifest


def test_the_search_counts_levels_on_a_path_and_leaves_the_rest_unreached(lab, tmp_path):
    """This graph's answer is known without the reference: 0 -> 1 -> ... -> 39 -> 39."""
    (tmp_path / "path.py").write_text(
        "import numpy as np\n"
        "def edges(n): return np.minimum(np.arange(n) + 1, 39)[:, None].repeat(8, axis=1)\n"
    )
    built = built_in("bfs")
    edges = built.data["args"]["neighbours"] | {"init": f"{tmp_path}/path.py:edges"}
    data = built.data | {"args": built.data["args"] | {"neighbours": edges}}
    known = {"depths": "np.where(np.arange(n) < 40, np.arange(n), -1)"}
    manifest = parse_manifest(data | {"reference": known}, built.path)
    accepted(lab.point_runner(manifest).measure(point(manifest, 50), 0).result)
