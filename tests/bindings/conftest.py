import pytest
from bindings.files import Files


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    return Files(tmp_path_factory.mktemp("bindings"))


@pytest.fixture(scope="session")
def files_for_gpu(tmp_path_factory):
    return Files(tmp_path_factory.mktemp("bindings_on_gpu"), "vulkan")
