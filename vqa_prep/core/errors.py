"""Errors that a user can act on. The command line prints them without a traceback."""


class VqaPrepError(Exception):
    """The job cannot go on. The message says where, why and what to do."""


class UsageError(VqaPrepError):
    """An option or setting is wrong."""


class BadRecord(VqaPrepError):
    """One image or question is unusable; a pipeline sets it aside and goes on."""
