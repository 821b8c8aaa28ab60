"""The Jupyter kernel that papermill runs the workbook in."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from jupyter_client.asynchronous.client import AsyncKernelClient
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager


class _Manager(KernelManager):
    """Remembers its clients, since papermill closes none of a kernel that it did not start."""

    def __init__(self) -> None:
        # With no folders to look in, "python3" is this very Python, whatever kernels the user has installed.
        super().__init__(kernel_name="python3", kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
        self.client_factory = AsyncKernelClient
        self.clients: list[Any] = []

    def client(self, **settings: Any) -> Any:
        self.clients.append(super().client(**settings))
        return self.clients[-1]


@contextmanager
def own_kernel(environment: Mapping[str, str]) -> Iterator[KernelManager]:
    """Starts a kernel with `environment` added to this process's, and yields its manager without waiting for it."""
    manager = _Manager()
    try:
        arguments = ["--HistoryManager.enabled=False", "--IPKernelApp.log_level=ERROR"]
        arguments += ["--IPKernelApp.exec_lines=import trtlab.base.startup; trtlab.base.startup.speed_up()"]
        manager.start_kernel(extra_arguments=arguments, env={**os.environ, **environment})
        yield manager
    except KeyboardInterrupt:
        # The cell's task stays on the event loop, which would later print its failure as a traceback.
        logging.getLogger("asyncio").setLevel(logging.CRITICAL)
        raise
    finally:
        for client in manager.clients:
            client.stop_channels()
        if manager.has_kernel:
            manager.shutdown_kernel(now=True)
