"""python -m benchmarks [WORD...] prints the tables whose titles start with one of the words."""

import sys

from benchmarks import kernels, verdicts


def main(words: list[str]) -> None:
    def is_wanted(title: str) -> bool:
        return not words or title.startswith(tuple(words))

    kernels.report([title for title in kernels.SETS if is_wanted(title)])
    if is_wanted("verdicts"):
        verdicts.report()


main(sys.argv[1:])
