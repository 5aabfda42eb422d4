from tests.admin.client_setup.conftest import home

__all__ = ["home"]
