import pytest

import oxicuda_py as ox


@pytest.fixture
def read(tmp_path):
    """Saves text or bytes under a name, and reads that file."""

    def save_and_read(content, name="ratings.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return ox.read_interactions(path, **options)

    return save_and_read
