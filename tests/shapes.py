"""Hypothesis strategies for command lines, leaning to ragged and degenerate shapes."""

from hypothesis import strategies as st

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
    tags = st.just("any") | TAGS
    words = draw(options(dir="FWD_B FWD_I BWD_D BWD_W BWD_WB", stag=tags, wtag=tags, dtag=tags))
    shape = f"mb{draw(st.integers(1, 3))}ic{ic}oc{oc}{draw(window() | square_window())}"
    return f"--conv {words} {f'g{groups}' if groups else ''}{shape}"


@st.composite
def pool(draw):
    words = draw(options(dir="FWD_D FWD_I BWD_D", alg="max avg_p avg_np", tag=TAGS))
    shape = f"mb{draw(st.integers(1, 3))}ic{draw(CHANNELS)}{draw(window() | square_window())}"
    return f"--pool {words} {shape}"


COMMANDS = {"conv": conv(), "pool": pool()}
