"""Serves one OpenStack API on loopback: python -m serve MODULE PORT [its own arguments]."""

import importlib
import sys

from werkzeug.serving import run_simple

# The API parses the command line as it is imported.
module, port = sys.argv.pop(1), int(sys.argv.pop(1))
run_simple("127.0.0.1", port, importlib.import_module(module).application, threaded=True)
