import pytest

from maas_operator.dataplane.catalog import Catalog
from maas_operator.dataplane.settings import Settings


@pytest.fixture
def catalog_of():
    """Builds a catalog in which each manifest is a second older than the next."""

    def build(*manifests, **settings):
        catalog = Catalog(Settings(**settings))
        for second, manifest in enumerate(manifests):
            born = {"creationTimestamp": f"2027-01-01T00:00:{second:02}Z"}
            catalog.put(manifest | {"metadata": manifest["metadata"] | born})
        return catalog

    return build
