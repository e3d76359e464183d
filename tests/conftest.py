import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from scipy.io import wavfile

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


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
