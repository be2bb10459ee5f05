"""Test that `export` writes the same rows as `runner.load` returns."""

import csv
import io
import json
from importlib import metadata

import jsonschema
import pandas as pd
import pytest
from sweeps import MARKUP, measured, unmeasured, write_sweep

import runner
from runner.results.result import Status

T4_SCHEMA = "kernel_tuner/schema/T4/1.0.0/results-schema.json"


@pytest.fixture
def frame(cli):
    results = [
        measured(64, 1 / 3e3, params={"TILE": 8}, build_s=0.5, stages_s={"sum": 0.25}),
        measured(128, iterations=16, params={"TILE": "wide"}, verified=False, energy_j=2.0),
        *(unmeasured(status, MARKUP, n) for n, status in enumerate(list(Status)[1:], 1)),
    ]
    return runner.load(write_sweep(cli.cwd / "sweep", results).path)


def test_csv_keeps_every_digit_and_escapes_spreadsheet_formulas(cli, frame):
    text = cli("export", "sweep").text
    read = pd.read_csv(io.StringIO(text))
    assert list(read.columns) == list(frame.columns)
    pd.testing.assert_frame_equal(read[["time_s", "gflops"]], frame[["time_s", "gflops"]])
    assert repr(1 / 3e3) in text
    assert list(map(json.loads, read.samples_s)) == list(frame.samples_s)
    assert list(csv.DictReader(io.StringIO(text)))[-1]["reason"] == f"'{MARKUP}"


def test_json_is_the_same_frame(cli, frame):
    records = json.loads(cli("export", "sweep", "--format", "json").text)
    filled = frame.columns[frame.notna().any()]
    assert list(records[0]) == list(frame.columns)
    assert (records[0]["stage.sum_s"], records[-1]["gflops"]) == (0.25, None)
    read = pd.DataFrame(records)[filled].fillna(float("nan"))
    pd.testing.assert_frame_equal(read, frame[filled], check_dtype=False)


def test_parquet_takes_columns_of_mixed_types(cli, frame):
    assert cli("export", "sweep", "--output", "rows.parquet").status == 0
    read = pd.read_parquet(cli.cwd / "rows.parquet")
    assert list(read.columns) == list(frame.columns)
    assert (list(read.iterations[:2]), list(read["params.TILE"][:2])) == (
        ["auto", "16"],
        ["8", "wide"],
    )
    assert list(map(list, read.samples_s)) == list(frame.samples_s)
    pd.testing.assert_frame_equal(read.select_dtypes("number"), frame.select_dtypes("number"))


def test_t4_fits_kernel_tuners_schema(cli, frame):
    document = json.loads(cli("export", "sweep", "--format", "t4").text)
    schema = metadata.distribution("kernel_tuner").locate_file(T4_SCHEMA)
    jsonschema.validate(document, json.loads(schema.read_text()))
    right, unverified, *others = document["results"]
    assert right["configuration"]["TILE"] == 8
    assert right["times"] == {"compilation_time": 500, "runtimes": pytest.approx([1 / 3] * 6)}
    assert {"name": "energy_j", "value": 2.0, "unit": "J"} in unverified["measurements"]
    assert (right["correctness"], unverified["correctness"]) == (1, 0)
    assert [entry["invalidity"] for entry in others] == [
        "constraints",
        "compile",
        "runtime",
        "correctness",
        "correctness",
        "timeout",
        "runtime",
        "runtime",
    ]
    assert not {"time", "gflops"} & {m["name"] for entry in others for m in entry["measurements"]}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("export .", "has no sweep.json"),
        ("export sweep --output sweep/journal.jsonl", "would overwrite the sweep"),
        ("export sweep --output missing/rows.csv", "a folder that exists"),
        ("report sweep --format csv", "`compare` and `export`"),
    ],
)
def test_bad_commands_get_one_message(cli, frame, words, message):
    refused = cli(*words.split())
    assert (refused.status, refused.text.count("\n")) == (2, 1)
    assert message in refused.text


@pytest.mark.parametrize(
    ("words", "warning"),
    [
        ("export sweep --output x.svg", "x.svg is written as csv"),
        ("export sweep --format json --output x.csv", "x.csv is written as json"),
        ("compare sweep sweep --format markdown --output x.svg", "x.svg is written as markdown"),
        ("export sweep --output x.CSV", None),
        ("export sweep --output rows", None),
        ("export sweep --format t4 --output x.json", None),
    ],
)
def test_a_misleading_file_extension_gets_a_warning(cli, words, warning):
    write_sweep(cli.cwd / "sweep", [measured()])
    done = cli(*words.split())
    assert (done.status, (cli.cwd / words.split()[-1]).exists()) == (0, True), done.text
    assert f"Warning: {warning}" in done.text if warning else "Warning" not in done.text


def test_compare_does_not_guess_a_format_for_an_unknown_extension(cli):
    write_sweep(cli.cwd / "sweep", [measured()])
    refused = cli("compare", "sweep", "sweep", "--output", "x.svg")
    assert (refused.status, "--format markdown or json" in refused.text) == (2, True)
    assert not (cli.cwd / "x.svg").exists()
