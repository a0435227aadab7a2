import functools
import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings
from quiz import taught_model
from tiny_model import build_tiny_model
from tool_quiz import taught_tool_model

pytest_plugins = ["check_fixtures", "installing"]

# A shell's background job ignores Ctrl-C, and so would the programs that tests send it to.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


def missing(reason):
    """Skip for want of something outside the project; in CI, which provides it all, fail."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def pytest_addoption(parser):
    parser.addoption("--without-outside-data", action="store_true", help="skip what needs it, also under CI=true")


@pytest.hookimpl(tryfirst=True)  # xdist reads the groups in this hook too
def pytest_collection_modifyitems(items):
    """One worker takes all training runs, as each needs gigabytes. Other files stay whole, for their fixtures' sake."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group("trains" if item.get_closest_marker("trains") else item.path.stem))


@pytest.fixture(scope="session")
def outside_data(request):
    if request.config.getoption("--without-outside-data"):
        pytest.skip("--without-outside-data")
    folder = os.environ.get("NANOVERL_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        missing("NANOVERL_TEST_DATA does not name the folder of public problems and labelled cases")
    return Path(folder)


@pytest.fixture(scope="session")
def tiny_models(tmp_path_factory):
    """The folder of a tiny model of the given family, built on first use."""
    return functools.cache(lambda family="r1_distill": build_tiny_model(tmp_path_factory.mktemp(family), family))


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return taught_model(tmp_path_factory.mktemp("taught"))


@pytest.fixture(scope="session")
def tool_model(tmp_path_factory):
    return taught_tool_model(tmp_path_factory.mktemp("calls_tools"))
