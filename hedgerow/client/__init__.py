"""A federation's clients: the `ClientApp` around any `NumPyClient`, and a client's loop."""

from hedgerow.jobs.numpy_clients import client_app, private_errors

__all__ = ["client_app", "private_errors"]
