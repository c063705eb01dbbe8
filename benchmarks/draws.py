"""Random problems that are large enough to time: half like a network's layers, half lopsided."""

from collections.abc import Callable, Iterator, Sequence
from math import exp, log, prod
from random import Random

_CHANNELS = (3, 16, 24, 32, 48, 64, 96, 128, 144, 192, 256, 384, 512, 768, 1024, 2048)
_SIDES = (7, 13, 14, 17, 28, 35, 56, 75, 112, 224)
_BATCHES = (1, 1, 2, 4, 8, 16, 32)
_FEATURES = (64, 128, 256, 384, 512, 768, 1000, 1024, 2048, 3072, 4096)
_FLOATS = ("f32", "f32", "f32", "bf16", "bf16", "f16")
_TAGS = ("abx", "axb", "axb", "aBx16b")


class Draw(Random):
    """Each method returns the words of one problem, or a part of them."""

    is_lopsided = False

    def sizes(self, total: float, *usual: Sequence[int]) -> list[int]:
        """A size for each axis, whose product is within a factor of four of `total`."""
        while not self.is_lopsided:
            sizes = [self.choice(each) for each in usual]
            if total / 4 < prod(sizes) < total * 4:
                return sizes
            total *= 0.999 if prod(sizes) < total else 1.001
        shares = [self.expovariate(1) ** 2 * (self.random() < 0.75) + 1e-9 for _ in usual]
        return [round(total ** (each / sum(shares))) for each in shares]

    def between(self, low: float, high: float) -> float:
        return exp(self.uniform(log(low), log(high)))

    def image(self) -> tuple[int, int, int, int]:
        mb, channels, pixels = self.sizes(
            self.between(2e5, 4e6), _BATCHES, _CHANNELS, [x * x for x in _SIDES]
        )
        height = round(pixels ** (self.random() if self.is_lopsided else 0.5))
        return mb, channels, height, max(1, pixels // height)

    def dims(self) -> str:
        return "x".join(map(str, self.image()))

    def keyed(self) -> str:
        return "mb{}ic{}ih{}iw{}".format(*self.image())

    def partly(self, dims: str) -> str:
        """The same dimensions, with some of them 1."""
        return "x".join(each if self.random() < 0.5 else "1" for each in dims.split("x"))

    def window(self, height: int, width: int, largest: int) -> tuple[str, int]:
        """The keys, and the taps for each input."""
        kernel, stride = self.choice(
            ((1, 1), (1, 1), (2, 2), (3, 1), (3, 1), (3, 2), (5, 1), (7, 2))
        )
        kh = kw = kernel
        if self.is_lopsided and self.random() < 0.3:
            kh, kw = 1, round(self.between(1, min(width, largest)))
        kh, kw = min(kh, height), min(kw, width)
        keys = (
            f"ih{height}iw{width}kh{kh}kw{kw}sh{stride}sw{stride}ph{(kh - 1) // 2}pw{(kw - 1) // 2}"
        )
        return keys, max(1, kh * kw // stride**2)

    def weighted(self, driver: str) -> str:
        direction = self.choice(("FWD_I", "FWD_B", "BWD_D", "BWD_WB"))
        types = self.choice(
            _FLOATS + ("u8:s8:u8", "u8:s8:f32", "s8:s8:s8") * direction.startswith("F")
        )
        return f"--{driver} --dir={direction} --dt={types}"

    def conv(self, driver: str = "conv") -> str:
        mb, ic, height, width = self.image()
        keys, taps = self.window(height, width, 63)
        most = 1e9 / (mb * ic * height * width * taps)
        oc = self.choice(_CHANNELS[1:]) if not self.is_lopsided else round(self.between(1, 512))
        oc = max(1, min(oc, int(most), 8 * ic))
        if not self.is_lopsided:
            oc = max(16, oc // 16 * 16)
        if self.random() < 0.3 and (
            size := self.choice([x for x in (1, 1, 2, 4, 8, 32) if ic % x == 0])
        ):
            return f"{self.weighted(driver)} --alg=auto g{ic // size}mb{mb}ic{ic}oc{ic}{keys}"
        return f"{self.weighted(driver)} --alg=auto mb{mb}ic{ic}oc{oc}{keys}"

    def deconv(self) -> str:
        return self.conv("deconv").replace(" --alg=auto", "")

    def product(self) -> list[int]:
        total = self.between(1e6, 3e7) if self.is_lopsided else self.between(2e6, 1e9)
        return self.sizes(total, (1, 2, 4, 8, 32, 128, 197, 512), _FEATURES, _FEATURES)

    def ip(self) -> str:
        tag = self.choice(("any", "any", "abx"))
        return "{} --wtag={} mb{}ic{}oc{}".format(self.weighted("ip"), tag, *self.product())

    def matmul(self) -> str:
        (m, k, n), types = self.product(), self.choice((*_FLOATS, "u8:s8:f32", "s8:s8:s8"))
        batch = self.choice(
            [x for x in (1, 1, 12, 64) if x == 1 or x * (m * k + k * n + m * n) < 4e6]
        )
        tag = self.choice(("any", "abc", "acb"))
        if self.random() < 0.25:  # Quantized weights.
            k, types = max(32, k // 32 * 32), self.choice(("f32:u4", "f32:s8", "bf16:s4", "s8:s4"))
            scales = "--attr-scales=wei:per_ocic:f16:32x1 --attr-fpmath=strict:true"
            return f"--matmul --dt={types}:f32 {scales} {m}x{k}:{k}x{n}"
        return f"--matmul --dt={types} --wtag={tag} {batch}x{m}x{k}:{batch}x{k}x{n}"

    def sdpa(self) -> str:
        heads, queries, keys = self.sizes(
            self.between(3e4, 2e6), (8, 12, 32), (1, 128, 197), (128, 512, 2048)
        )
        size, mask = self.choice((32, 64, 128)), self.choice(("none", "buffer", "causal_top_left"))
        heads, queries, keys = min(heads, 2000), min(queries, 20000), min(keys, 20000)
        shapes = f"1x{heads}x{queries}x{size}:1x{heads}x{size}x{keys}:1x{heads}x{keys}x{size}"
        return f"--sdpa --dt={self.choice(_FLOATS)} --mask={mask} --ktag=abdc {shapes}"

    def rnn(self) -> str:
        steps, mb, square = self.sizes(
            self.between(1e6, 1e8), (10, 25, 50), _BATCHES, [x * x for x in _FEATURES[:7]]
        )
        channels = min(1500, round(square**0.5))
        cell = self.choice(("VANILLA_LSTM", "VANILLA_GRU", "LBR_GRU", "VANILLA_RNN"))
        types = self.choice(("f32", "f32", "f32", "bf16f32"))
        options = f"--prop={self.choice(('FWD_I', 'BWD_DW'))} --cfg={types}"
        return f"--rnn {options} --alg={cell} t{min(steps, 500)}mb{min(mb, 2000)}sic{channels}"

    def data(self, driver: str, backward: str = "BWD_D", types: str = "dt") -> str:
        """The options of a driver with one input."""
        direction = self.choice(("FWD_I", "FWD_D", backward))
        dtype = self.choice(_FLOATS + ("s8", "u8") * (driver == "pool" and direction == "FWD_I"))
        return f"--{driver} --dir={direction} " + " ".join(
            f"--{each}={dtype}" for each in types.split()
        )

    def pool(self) -> str:
        mb, channels, height, width = self.image()
        keys, algorithm = (
            self.window(height, width, 501)[0],
            self.choice(("max", "avg_np", "avg_p")),
        )
        options = f"{self.data('pool')} --tag={self.choice(_TAGS)} --alg={algorithm}"
        return f"{options} mb{mb}ic{channels}{keys}"

    def norm(self, driver: str, shape: str, flags: str = "CH") -> str:
        tag = "abx" if driver == "lnorm" else self.choice(_TAGS[:3])
        return f"{self.data(driver, 'BWD_DW')} --tag={tag} --flags={flags} {shape}"

    def gnorm(self) -> str:
        mb, channels, height, width = self.image()
        groups = self.choice([x for x in (1, 8, 32, channels) if channels % x == 0])
        return self.norm("gnorm", f"g{groups}mb{mb}ic{channels}ih{height}iw{width}")

    def lnorm(self) -> str:
        rows, length = self.sizes(self.between(2e5, 4e6), (128, 512, 1576, 4096), _FEATURES)
        return self.norm("lnorm", f"{rows}x{length}", self.choice(("CH", "CM")))

    def pair(self, words: str) -> str:
        dims, tag = self.dims(), self.choice(_TAGS[:3])
        return f"{words.format(dt=self.choice(_FLOATS), tag=tag)} {dims}:{self.partly(dims)}"

    def resampling(self) -> str:
        mb, channels, height, width = self.image()
        factor, algorithm = self.choice((2, 2, 4, 1.5, 0.5)), self.choice(("nearest", "linear"))
        sizes = (
            f"ih{max(1, int(height / factor))}iw{max(1, int(width / factor))}oh{height}ow{width}"
        )
        options = f"{self.data('resampling', types='sdt ddt')} --tag={self.choice(_TAGS)}"
        return f"{options} --alg={algorithm} mb{mb}ic{channels}{sizes}"

    def channel_shuffle(self) -> str:
        dims = self.dims()
        group = self.choice([x for x in (1, 2, 3, 4, 8) if int(dims.split("x")[1]) % x == 0][-2:])
        return f"{self.data('shuffle')} --tag={self.choice(_TAGS)} --group={group} {dims}"

    def moved(self, driver: str, shapes: str) -> str:
        dtype, tag = self.choice((*_FLOATS, "s8")), self.choice(_TAGS)
        sources = f"{dtype}:{dtype}" if driver == "sum" else dtype
        if driver == "reorder":
            return f"--reorder --ddt={dtype} --stag={tag} --dtag={self.choice(_TAGS)} {shapes}"
        return f"--{driver} --sdt={sources} --ddt={dtype} --stag={tag} {shapes}"


_DRAWS: dict[str, Callable[[Draw], str]] = {
    **{name: getattr(Draw, name) for name in ("conv", "deconv", "ip", "matmul", "sdpa", "rnn")},
    **{name: getattr(Draw, name) for name in ("pool", "gnorm", "lnorm", "resampling")},
    "shuffle": Draw.channel_shuffle,
    "lrn": lambda d: f"{d.data('lrn')} --tag={d.choice(_TAGS)} {d.keyed()}",
    "bnorm": lambda d: d.norm("bnorm", d.keyed(), d.choice(("CH", "CHR", "GCH"))),
    "eltwise": lambda d: (
        f"{d.data('eltwise')} --alg={d.choice(('relu', 'tanh', 'gelu_erf', 'exp'))} {d.dims()}"
    ),
    "softmax": lambda d: (
        f"{d.data('softmax', types='sdt ddt')} --axis={d.choice((1, 3))} {d.dims()}"
    ),
    "binary": lambda d: d.pair("--binary --sdt={dt}:{dt} --ddt={dt} --stag={tag}:{tag} --alg=mul"),
    "reduction": lambda d: d.pair("--reduction --sdt={dt} --ddt={dt} --stag={tag} --alg=sum"),
    "prelu": lambda d: d.pair(
        f"--prelu --dir={d.choice(('FWD_D', 'BWD_DW'))} --sdt={{dt}} --stag={{tag}}:{{tag}}"
    ),
    "concat": lambda d: d.moved("concat", ":".join([d.dims()] * 2)),
    "sum": lambda d: d.moved("sum", d.dims()),
    "reorder": lambda d: d.moved("reorder", d.dims()),
}


def draws(seed: int, drivers: Sequence[str] = ()) -> Iterator[str]:
    draw = Draw(seed)
    while True:
        for driver in drivers or _DRAWS:
            draw.is_lopsided = draw.random() < 0.5
            yield _DRAWS[driver](draw)
