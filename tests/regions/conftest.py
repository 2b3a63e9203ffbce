import pytest

from tests.regions import oracle


@pytest.fixture(params=oracle.FREE_CASES + oracle.COCO_CASES)
def case(request):
    """An image, and what the original network made of it."""
    if request.param in oracle.COCO_CASES:
        request.getfixturevalue("beside_data")("oracle/cases")
    return oracle.load_case(request.param)
