"""The name under which the pickles of ortkit 0.1 look for `SavedOptions`."""

from ortkit.runtime.pickling import SavedOptions

Settings = SavedOptions
