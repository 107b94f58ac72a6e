import pytest


def pytest_collection_modifyitems(items):
    for item in items:
        if item.name.startswith("test_a_loaded_model_is_whole"):  # its new rows have unseen groups
            item.add_marker(pytest.mark.filterwarnings("ignore:In the new data"))
