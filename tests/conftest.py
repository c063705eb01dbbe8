import os

import outcomes
from hypothesis import HealthCheck, settings

# Tests run side by side, so idle threads must not spin.
os.environ |= {"OMP_WAIT_POLICY": "passive", "OPENBLAS_NUM_THREADS": "1"}

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the tests marked `full`")
    parser.addoption("--gpu", action="store_true", help="also run the tests marked `gpu`")
    parser.addoption(
        "--rewrite-outcomes",
        action="store_true",
        help="write which cases do not pass into tests/data/outcomes/",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "full: runs only with --full, as in `make test-all`")
    config.addinivalue_line("markers", "gpu: runs only with --gpu, as in `make gpu-check`")
    outcomes.rewriting = config.getoption("rewrite_outcomes")


def pytest_collection_modifyitems(config, items):
    for name in ("full", "gpu"):
        if not config.getoption(name):
            config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker(name)])
            items[:] = [item for item in items if not item.get_closest_marker(name)]
