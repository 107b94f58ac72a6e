import pytest

# Their new rows have unseen groups or far places, on purpose.
UNPLACED = ("test_a_loaded_model_is_whole", "test_examples[docs/spatial.md]")


def pytest_collection_modifyitems(items):
    for item in items:
        if item.name.startswith(UNPLACED):
            item.add_marker(pytest.mark.filterwarnings("ignore:In the new data"))
