"""Hypothesis strategies for command lines, leaning to ragged and degenerate shapes."""

from hypothesis import given, seed, settings
from hypothesis import strategies as st

from benchpy.syntax.attributes import ELTWISE_ALGORITHMS

CELLS = (
    *(f"--activation={name}" for name in ("RELU", "TANH", "LOGISTIC")),
    *(f"--alg={kind}_{name}" for kind in ("VANILLA", "LBR") for name in ("GRU", "AUGRU")),
    "--alg=VANILLA_LSTM",
    "--alg=VANILLA_LSTM --with-peephole=true",
    "--alg=VANILLA_LSTM --with-peephole=true --with-projection=true",
)
TAGS = st.sampled_from(["abx", "axb", "xba", "aBx4b", "aBx8b", "aBx16b", "ABx2a3b"])
CHANNELS = st.sampled_from([1, 2, 3, 5, 7, 8, 9, 15, 16, 17, 24, 31, 33, 48, 64, 67])


def options(**choices):
    """One value for each option, from a strategy or from words separated by spaces."""
    return st.tuples(
        *(
            (st.sampled_from(values.split()) if isinstance(values, str) else values).map(
                f"--{name.replace('_', '-')}={{}}".format
            )
            for name, values in choices.items()
        )
    ).map(" ".join)


@st.composite
def window(draw):
    letters = draw(st.sampled_from(["w", "hw", "hw", "dhw"]))
    text = ""
    for x in letters:
        kernel, stride = draw(st.integers(1, 5)), draw(st.integers(1, 4))
        dilation, padding = draw(st.sampled_from([0, 0, 0, 1, 2])), draw(st.integers(0, 4))
        least = max(1, (kernel - 1) * (dilation + 1) + 1 - 2 * padding)
        size = least + draw(st.integers(0, {1: 70, 2: 20, 3: 5}[len(letters)]))
        text += f"i{x}{size}k{x}{kernel}s{x}{stride}p{x}{padding}d{x}{dilation}"
    return text


@st.composite
def square_window(draw):
    """The usual windows, which have kernels of their own."""
    kernel, stride = draw(st.sampled_from([(3, 1), (3, 2), (2, 2), (1, 1), (5, 1), (7, 2)]))
    return "".join(
        f"i{x}{draw(st.integers(kernel, 45))}k{x}{kernel}s{x}{stride}p{x}{draw(st.integers(0, 2))}"
        for x in "hw"
    )


@st.composite
def conv(draw):
    groups = draw(st.sampled_from([0, 0, 1, 3, 19]))
    small = st.integers(1, 2) if groups > 3 else CHANNELS
    ic, oc = (draw(small) * max(groups, 1) for _ in "io")
    if groups > 1 and draw(st.booleans()):
        ic = oc = groups * draw(st.sampled_from([1, 1, 2, 4, 8, 16]))
    tags = st.sampled_from(["any", "abx"]) | TAGS
    words = draw(options(dir="FWD_B FWD_I BWD_D BWD_W BWD_WB", stag=tags, wtag=tags, dtag=tags))
    windows = window() | square_window() | st.integers(1, 400).map("iw{}kw1".format)
    shape = f"mb{draw(st.integers(1, 3))}ic{ic}oc{oc}{draw(windows)}"
    return f"--conv {words} {f'g{groups}' if groups else ''}{shape}"


@st.composite
def pool(draw):
    words = draw(options(dir="FWD_D FWD_I BWD_D", alg="max avg_p avg_np", tag=TAGS))
    shape = f"mb{draw(st.integers(1, 3))}ic{draw(CHANNELS)}{draw(window() | square_window())}"
    return f"--pool {words} {shape}"


@st.composite
def image(draw):
    letters = draw(st.sampled_from(["", "w", "hw", "hw", "dhw"]))
    sizes = st.integers(1, {0: 1, 1: 300, 2: 40, 3: 9}[len(letters)])
    spatial = "".join(f"i{x}{draw(sizes)}" for x in letters)
    return f"mb{draw(st.integers(1, 5))}ic{draw(CHANNELS)}{spatial}"


@st.composite
def dimensions(draw):
    rank = draw(st.integers(1, 5))
    sizes = CHANNELS | st.integers(1, 300) if rank < 3 else st.integers(1, 70 // rank)
    return "x".join(str(draw(sizes)) for _ in range(rank))


@st.composite
def lrn(draw):
    words = draw(options(dir="FWD_D BWD_D", alg="ACROSS WITHIN", tag=TAGS))
    parameters = draw(st.sampled_from(["", "alpha1", "beta0.5k2", "alpha0.01beta1.3k0.2"]))
    return f"--lrn {words} {draw(image())}ls{draw(st.integers(1, 9))}{parameters}"


@st.composite
def bnorm(draw):
    flags = st.sets(st.sampled_from("GCHRA")).map(sorted).map("".join)
    words = draw(options(dir="FWD_D FWD_I BWD_D BWD_DW", tag=TAGS, flags=flags, inplace="0 1"))
    return f"--bnorm {words} {draw(image())}{draw(st.sampled_from(['', 'eps1e-5']))}"


@st.composite
def eltwise(draw):
    algorithms = st.sampled_from(ELTWISE_ALGORITHMS)
    choices = {"alpha": "0 1 0.3 -2", "beta": "0 0.5 1.7 3", "inplace": "0 0 1"}
    words = draw(options(dir="FWD_D BWD_D", alg=algorithms, tag=TAGS, **choices))
    return f"--eltwise {words} {draw(dimensions())}"


@st.composite
def rnn(draw):
    cell = draw(st.sampled_from(list(CELLS)))
    words = draw(
        options(
            prop="FWD_I FWD_D BWD_DW",
            direction="left2right" + " right2left concat sum" * ("AUGRU" not in cell),
            tag="any any tnc:ldigo:tnc ntc:ldgoi:ntc",
            flags=st.sampled_from(["", "O"]),
        )
    )
    layers = 1 if "AUGRU" in cell else draw(st.integers(1, 3))
    dic = draw(CHANNELS)
    slc = dic if layers > 1 else draw(CHANNELS)
    dhc = draw(CHANNELS) if "projection" in cell else dic
    steps, mb = draw(st.integers(1, 5)), draw(st.sampled_from([1, 2, 5, 7, 13, 60]))
    sic = draw(CHANNELS) if steps == 1 and "GRU" not in cell else dic
    return f"--rnn {cell} {words} l{layers}t{steps}mb{mb}sic{sic}slc{slc}dhc{dhc}dic{dic}"


@st.composite
def reorder(draw):
    types = "f32 f32 f32 bf16 f16 s32 s16 s8 u8"
    tags = TAGS | st.sampled_from(["ABx16a16b", "ABx4b16a4b", "aBx12b", "Abx8a", "bax"])
    words = draw(options(sdt=types, ddt=types, stag=tags, dtag=tags))
    attributes = options(
        attr_scales="src:common:0.3 src:per_dim_1 dst:per_dim_0 src:per_dim_01+dst:per_dim_2",
        attr_zero_points=st.sampled_from(["", "", "src:common:3", "src:per_dim_1+dst:per_dim_0"]),
        attr_post_ops=st.sampled_from(["", "sum", "sum:0.5:2"]),
    )
    return f"--reorder {words} {draw(st.just('') | attributes)} {draw(dimensions())}"


COMMANDS = {each.__name__: each() for each in (conv, pool, lrn, bnorm, eltwise, rnn, reorder)}


def batch_text(driver, count, number):
    """The `number`-th batch file of generated problems, to run where a crash costs one row."""
    lines = []

    @seed(number)
    @settings(max_examples=count)
    @given(COMMANDS[driver])
    def collect(command):
        lines.append(command)

    collect()
    return "\n".join(lines)
