"""Descriptors, options and batch files."""

import pytest
from support import listed

from benchpy.syntax.job import Job

A, B = "ic1iw4ow3kw2pw0", "ic2iw4ow3kw2pw0"


@pytest.mark.parametrize(
    ("typed", "printed"),
    [
        ("--conv ic1oc1ih5oh5kh3", "conv ic1ih5oc1oh5kh3ph1"),
        ("--conv ic1oc1ih5oh5kh3ph0", "conv ic1ih5oc1oh5kh3ph0"),
        ("--conv ic1oc1ih2kh3sh2", "conv ic1ih2oc1oh1kh3sh2ph0"),
        ("--conv g1mb2_ic1oc1_iw5kw3_nx", "conv g1ic1iw5oc1ow3kw3pw0nx"),
        ("--conv MB8IC3IH9OC4KH3nName", "conv mb8ic3ih9oc4oh7kh3ph0nName"),
        ("--lrn ic3iw7ih7K2BETA.5alpha1E-4ls5", "lrn ic3ih7alpha0.0001beta0.5k2"),
        ("--bnorm --flags=rs ic3eps0.0625", "bnorm --flags=CHR ic3"),
        ("--eltwise --alg=srelu --mb=4 2X3nx", "eltwise --alg=soft_relu --alpha=0 --beta=0 4x3_nx"),
        ("--rnn --l=2 --t=3 sic4", "rnn --tag=any:any:any l2t3mb2sic4slc4dhc4dic4"),
        ("--reorder --odt=s8 --ifmt=ba 2x3", "reorder --sdt=f32 --ddt=s8 --stag=ba --dtag=abx 2x3"),
        ("--pool ic1ih5iw7kh3kw3sh2", "pool ic1ih5iw7oh2ow5kh3kw3sh2sw1ph0pw0"),
        (f"--pool --dir=bwd_w --alg=POOLING_MAX --dt=S8 {A}", f"pool --dir=BWD_D --dt=s8:s8 {A}"),
        (f"--pool --fmt=ncw --cfg=s8u8 {A}", f"pool --dt=s8:u8 --tag=ncw {A}"),
        (f"--pool --attr-post-ops=linear:1e+3 {A}", f"pool --attr-post-ops=linear:1000 {A}"),
    ],
)
def test_problems_print_in_deduced_form(typed, printed):
    assert listed(typed) == [printed]


def test_options_stick_multiply_and_reset():
    assert listed(f"--pool --alg=avg_p,max --dir=FWD_I,BWD_D {A} --dir= {B} --reset {A}") == [
        f"pool --dir=FWD_I --alg=avg_p {A}",
        f"pool --dir=FWD_I {A}",
        f"pool --dir=BWD_D --alg=avg_p {A}",
        f"pool --dir=BWD_D {A}",
        f"pool --alg=avg_p {B}",
        f"pool {B}",
        f"pool {A}",
    ]


def test_mb_replaces_the_batch_unless_zero():
    assert listed(f"--pool --mb=0,7 mb3{A}") == [f"pool mb3{A}", f"pool mb7{A}"]


def test_a_driver_word_resets_driver_options():
    assert listed(f"--pool --alg=avg_p {A} --pool {B}")[1] == f"pool {B}"


def test_match_searches_the_whole_repro_text():
    assert listed(f"--pool '--match=avg_(n|x)p ic2' --alg=max,avg_np {A} {B}") == [
        f"pool --alg=avg_np {B}"
    ]


def test_shards_are_disjoint_and_complete():
    parts = [listed(f"--shard={i}/3 --pool smoke") for i in (1, 2, 3)]
    assert sorted(key for part in parts for key in part) == sorted(listed("--pool smoke"))
    assert all(parts)


def test_state_flows_into_and_out_of_nested_files(tmp_path):
    (tmp_path / "outer").write_text(f"--batch=inner\n{B}")
    (tmp_path / "inner").write_text(f"{A} --alg=avg_p")
    assert listed(["--pool", "--dir=FWD_I", tmp_path / "outer", A]) == [
        f"pool --dir=FWD_I {A}",
        f"pool --dir=FWD_I --alg=avg_p {B}",
        f"pool --dir=FWD_I --alg=avg_p {A}",
    ]


@pytest.mark.parametrize(
    "text",
    [
        f"--pool --alg=max,avg_p {A}",
        f"\ufeff--pool\r\n\r\n--alg=max,avg_p\r\n{A}\r\n",
        f"--pool\r--alg=max,avg_p # {B}\r{A}",
        f"# {B}\n--pool\t--alg=max,\\\n     avg_p\u00a0{A.upper()}  \n\n",
        f"--pool --alg=max, \\\r\n avg_p {A}",
    ],
)
def test_files_read_the_same_however_they_were_saved(tmp_path, text):
    (tmp_path / "file").write_bytes(text.encode())
    assert listed([tmp_path / "file"]) == [f"pool {A}", f"pool --alg=avg_p {A}"]


def test_bundled_files_are_found_from_any_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert (
        listed("--pool inputs/pool/alexnet") == listed("--pool alexnet") != listed("--conv alexnet")
    )


def test_a_million_cases_stream():
    sizes = ",".join(map(str, range(1, 1001)))
    job = Job(["--pool", f"--mb={sizes}", *[A] * 1000])
    assert next(job.cases()).progress == 1e-6
