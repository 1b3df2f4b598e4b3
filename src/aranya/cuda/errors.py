class DeviceError(RuntimeError):
    """The GPU that a fit or a prediction asked for is missing, too small or not to be trusted."""


class DeviceMemoryError(DeviceError):
    """An allocation on the GPU failed. The core raises this."""
