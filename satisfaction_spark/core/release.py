"""The version of the running release."""

from importlib import metadata

try:
    RELEASE = metadata.version("satisfaction-spark")
except metadata.PackageNotFoundError:  # A source tree that is on the path but not installed.
    RELEASE = "0"
