"""All the stand-ins, on threads of one process."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import datetime

from aiosmtpd.controller import Controller

from bookshop_local.ports import Ports, free_port
from bookshop_local.standin.api import ShopApi
from bookshop_local.standin.catchers import Catchers
from bookshop_local.standin.console import respond_as_console
from bookshop_local.standin.examples import Examples
from bookshop_local.standin.storage import Storage
from bookshop_local.standin.web import Request, Response, Server, serving


@dataclass(frozen=True)
class StandIns:
    api: ShopApi
    storage: Storage
    catchers: Catchers
    ports: Ports


@contextmanager
def running(
    examples: Examples, host: str = "127.0.0.1", ports: Ports | None = None, now: datetime | None = None
) -> Iterator[StandIns]:
    logging.getLogger("mail.log").setLevel(logging.WARNING)
    ports = ports or Ports(0, 0, 0)
    api, catchers, storage = ShopApi(now, examples), Catchers(), Storage(host, ports.s3, examples)

    def respond(request: Request) -> Response:
        match request.path.split("/")[1]:
            case "api":
                return api.respond(request)
            case "slack":
                return catchers.respond_as_slack(request)
            case "lineage":
                return catchers.respond_as_lineage(request)
            case _:
                return respond_as_console(request, api, catchers)

    with ExitStack() as stack:
        web = Server(host, ports.web, respond)
        stack.enter_context(serving(web))
        stack.enter_context(serving(storage.server))
        mail = Controller(
            catchers, hostname=host, port=ports.smtp or free_port(), server_hostname="standin", ready_timeout=30
        )
        mail.start()
        stack.callback(mail.stop)
        yield StandIns(api, storage, catchers, Ports(web.server_port, storage.server.server_port, mail.port))
