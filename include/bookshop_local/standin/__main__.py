"""Runs the stand-ins for `astro dev start`. The one argument is the address to listen on."""

import signal
import sys

from bookshop_local.ports import Ports
from bookshop_local.project import Project
from bookshop_local.standin.services import running

signal.signal(signal.SIGTERM, lambda *_: sys.exit())
with running(Project.find().examples, sys.argv[1], Ports()):
    print("The stand-ins are listening", flush=True)
    signal.pause()
