"""The name under which the pickles of ortkit 0.1 look for `SessionState`."""

from ortkit.runtime.pickling import SessionState

Parcel = SessionState
