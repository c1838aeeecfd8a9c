"""The exceptions; the extension raises these same classes."""


class Error(Exception):
    """The base of every exception that seqweave raises."""


class ArgumentError(Error, ValueError):
    """A bad argument. The message names it, its value and what was expected."""


class DeviceError(Error):
    """The device, its driver or the operating system refused an operation."""


class GroupError(Error):
    """Another rank failed, left or did not answer in time, or the group can no longer be used."""
