import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from scipy.io import wavfile
from threadpoolctl import threadpool_limits

if "PYTEST_XDIST_WORKER" in os.environ:
    # The workers share the cores, so idle threads must sleep, not spin.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def one_blas_thread():
    """The references' small products would otherwise fight the other workers for the cores."""
    with threadpool_limits(1 if "PYTEST_XDIST_WORKER" in os.environ else None, "blas"):
        yield


@pytest.fixture(scope="session")
def data_dir():
    folder = os.environ.get("NNFACTOR_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("needs the real data sets: set NNFACTOR_DATA to their folder")
    return Path(folder)


@pytest.fixture(scope="session")
def music(data_dir):
    """The jazz recording, at 22,050 samples a second."""
    return wavfile.read(data_dir / "vibe_ace.wav")[1] / 2**15
