"""Whatever a reader is given, it answers with a result or with one clear line."""

from contextlib import contextmanager
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT, generated

from benchpy.drivers import DRIVERS
from benchpy.errors import InputError
from benchpy.net.reading import read_net
from benchpy.replay.sources import read_workload
from benchpy.reports import stored
from benchpy.syntax.job import Job, read_problem

pytestmark = pytest.mark.timeout(120)

DATA = ROOT / "tests" / "data"
LOGS = [DATA / "torch-cnn.log", *sorted((DATA / "older_logs").iterdir())]
SPLINTERS = [
    *(bytes([each]) for each in b"019-=:,;x.+_ nhe\\#'\"*\n\r\t\0\xff"),
    *(
        each.encode()
        for each in ("é", "²", "٣", "\ufeff", "1e999", "nan", "9" * 30, "9" * 5000, "--")
    ),
]


@st.composite
def damaged(draw, texts):
    """With a few stretches cut out, doubled, or replaced by splinters; perhaps cut short."""
    text = draw(texts)
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.sampled_from(range(len(text) + 1)))
        stop = start + draw(st.sampled_from([0, 1, 1, 2, 7, 40, len(text)]))
        splinters = st.lists(st.sampled_from(SPLINTERS), max_size=2).map(b"".join)
        text = text[:start] + draw(splinters | st.just(2 * text[start:stop])) + text[stop:]
    return text


@contextmanager
def result_or_clear_error():
    try:
        yield
    except InputError as error:
        assert str(error).isprintable()
        assert 10 < len(str(error)) < 1000


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("damaged") / "file"

    def save(content):
        path.write_bytes(content)
        return str(path)

    return save


@cache
def printed(driver):
    return [str(each).encode() for each in generated(f"--{driver}", 100, 0)]


def assert_reads_back(problem):
    assert problem.ops() >= 0
    assert read_problem(problem.words()) == problem


@pytest.mark.parametrize("driver", DRIVERS)
def test_a_printed_problem_reads_back(driver):
    for problem in generated(f"--{driver}", 100, 1):
        assert_reads_back(problem)


@pytest.mark.parametrize("driver", DRIVERS)
@given(data=st.data())
def test_descriptors_and_options(driver, data):
    text = data.draw(damaged(st.sampled_from(printed(driver))))
    with result_or_clear_error():
        for case in Job(text.decode(errors="surrogateescape").split()).cases():
            assert_reads_back(case.problem)


@pytest.mark.parametrize("driver", DRIVERS)
@settings(max_examples=30)
@given(data=st.data())
def test_batch_files(saved, driver, data):
    text = data.draw(damaged(st.just((ROOT / "inputs" / driver / "smoke").read_bytes())))
    with result_or_clear_error():
        assert_reads_back(next(Job([f"--{driver}", saved(text)]).cases()).problem)


@given(damaged(st.just((ROOT / "inputs" / "net" / "vgg16").read_bytes())))
def test_nets(saved, text):
    with result_or_clear_error():
        assert read_net([saved(text)]).passes


@settings(max_examples=500)
@given(damaged(st.sampled_from([x for path in LOGS for x in path.read_bytes().splitlines()])))
def test_logs(saved, line):
    with result_or_clear_error():
        for entry in read_workload(saved(line)).entries.values():
            assert_reads_back(entry.problem)
            assert entry.calls > 0 <= entry.logged_ms


@pytest.mark.parametrize("name", ["format_1.csv", "format_1.jsonl"])
@settings(max_examples=200)
@given(data=st.data())
def test_reports(saved, name, data):
    lines = (DATA / name).read_bytes().splitlines(keepends=True)
    text = data.draw(damaged(st.just(b"".join(lines[:3]))))
    with result_or_clear_error():
        assert stored.read(saved(text))["problem"].all()
