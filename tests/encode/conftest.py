import pytest
from encoder_factory import fetch_or_skip


@pytest.fixture(scope="session")
def imagenet(tmp_path_factory):
    return fetch_or_skip(tmp_path_factory.mktemp("encoders") / "imagenet", kind="imagenet")
