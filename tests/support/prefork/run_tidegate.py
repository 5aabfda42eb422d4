"""`tidegate`, except that the gateway that a bridge starts is forked too."""

import sys

from tidegate.admin.client_setup import gateway_entry
from tidegate.cli import main

if sys.argv[1:2] == ["stdio"]:  # Any other command would write this into an app's entry.
    gateway_entry.TIDEGATE_COMMAND = (sys.orig_argv[0],)
main()
