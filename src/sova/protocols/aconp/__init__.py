"""AConP, AGNTCY's Agent Connect Protocol."""

NAME, VERSION = "aconp", "0.2.3"
CANCELED = 499
"""The `errcode` of a run that was canceled, for which AConP has no status. The others are HTTP's too."""
