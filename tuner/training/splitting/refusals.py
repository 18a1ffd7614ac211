"""Why a call is not split."""

import traceback


class Refused(BaseException):
    """The reason completes a sentence that begins with the module's name.

    It may be raised inside the user's code, which `except Exception` there must not hide. With
    `covers_layers`, the module's layers are not split in its place.
    """

    def __init__(self, reason: str, *, covers_layers: bool = False) -> None:
        super().__init__(reason)
        self.reason, self.covers_layers = reason, covers_layers


class ReturnsLoss(Refused):
    """The call may still be split, if its loss function can be left until the shards are joined."""


class NotYet(BaseException):
    """This call can show nothing about the module. The next one may."""


class NotCopied(BaseException):
    """A replica was asked for an attribute that it was not given."""

    def names(self) -> set[str]:
        """That attribute's name, and the others that the running code uses."""
        frames = (frame for frame, _ in traceback.walk_tb(self.__traceback__))
        theirs = (frame for frame in frames if frame.f_globals.get("__package__") != __package__)
        return {*self.args, *(name for frame in theirs for name in frame.f_code.co_names)}
