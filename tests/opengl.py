"""Video tests skip themselves where MuJoCo cannot draw, unless METARL_REQUIRE_OPENGL is set."""

import os

import pytest

from metarl.core.errors import UsageError
from metarl.sampling.frames import require_opengl


def need_opengl():
    try:
        require_opengl()
    except (ImportError, UsageError) as error:
        if os.environ.get("METARL_REQUIRE_OPENGL"):
            raise
        pytest.skip(str(error))
