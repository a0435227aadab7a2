"""JSON over HTTP to an OpenAI-compatible server, with retries.

This uses aiohttp because httpx's pool takes time in proportion to its connections for every request.
"""

import asyncio
import contextlib
import json
import logging
import random
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import urlsplit

import aiohttp

from nanoverl.errors import InputError, RunError
from nanoverl.generation.endpoints import api_base, api_key, auth_headers, excerpt, server_url, worth_retrying
from nanoverl.generation.engine import PromptRefused, RequestFailed

log = logging.getLogger(__name__)
T = TypeVar("T")

FIRST_DELAY_SECONDS, LONGEST_DELAY_SECONDS = 0.25, 8.0
READY_SECONDS = 1800  # as long as sglang-router gives a worker to start
_CONNECT_ATTEMPTS = 4
_BUSY = (429, 503)


@dataclass(frozen=True)
class Patience:
    retries: int = 8
    timeout: float = 3600.0  # for one attempt


@dataclass(frozen=True)
class Connection:
    session: aiohttp.ClientSession
    url: str
    patience: Patience

    async def request(self, route: str, body: Any, read: Callable[[Any], T]) -> T:
        """GET, or POST a body. `read` takes the answer apart, and whatever trips it up counts as garbage to retry."""
        failures = 0.0
        while True:
            status, asked_delay = 0, ""
            try:
                async with self.session.request("POST" if body else "GET", self.url + route, json=body) as response:
                    status, asked_delay = response.status, response.headers.get("Retry-After", "")
                    text = (await response.read()).decode(errors="replace")
                if status == 200:
                    return read(json.loads(text))
                cause = f"HTTP {status}: {excerpt(text, api_key())}"
            except TimeoutError:
                cause = f"no answer in time (--timeout is {self.patience.timeout:g} s)"
            except aiohttp.ClientError as error:
                cause = f"{type(error).__name__}: {excerpt(str(error), api_key())}"
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                cause = f"an unusable answer ({excerpt(str(error), api_key())})"
            if status in (401, 403):
                raise InputError(f"{self.url} answers {cause}. Put its API key in OPENAI_API_KEY")
            if status in (404, 405) and body:
                raise InputError(f"{self.url}{route} answers {cause}. Check --url and --served-model")
            if status > 200 and not worth_retrying(status):
                raise PromptRefused(cause)
            if failures >= self.patience.retries:
                raise RequestFailed(cause)
            delay = min(FIRST_DELAY_SECONDS * 2 ** min(failures, 20), LONGEST_DELAY_SECONDS) * random.uniform(0.8, 1.2)
            await asyncio.sleep(max(delay, min(int(asked_delay), 60) if asked_delay.isdecimal() else 0))
            # A busy server gets three times the tries, which outlasts the minute for which the router's circuit opens.
            failures += 1 / 3 if status in _BUSY else 1

    async def wait_until_ready(self) -> None:
        """The router's /health is 200 with no worker, but its /readiness is 503. Other servers answer 404 to that."""
        address, deadline = self.url.removesuffix("/v1") + "/readiness", time.monotonic() + READY_SECONDS
        unreachable, announced = 0, False
        while time.monotonic() < deadline:
            try:
                async with self.session.get(address, timeout=aiohttp.ClientTimeout(total=30)) as response:
                    if response.status != 503:
                        return
                if not announced:
                    log.info(f"Waiting for {self.url}, which has no model ready.")
                announced = True
            except (aiohttp.ClientError, TimeoutError) as error:
                if (unreachable := unreachable + 1) == _CONNECT_ATTEMPTS:
                    cause = str(error) or "timed out"
                    raise InputError(f"nothing answers at {self.url} ({cause}). Is the server running?") from None
            await asyncio.sleep(2 * FIRST_DELAY_SECONDS)
        raise RunError(f"{self.url} had no model ready after {READY_SECONDS} s. See its log")


@contextlib.asynccontextmanager
async def connect(url: str, patience: Patience) -> AsyncIterator[Connection]:
    if not (address := server_url(url)):
        raise InputError("--url must look like http://host:port or https://host/v1")
    url = api_base(address)
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),  # the caller limits the requests
        timeout=aiohttp.ClientTimeout(total=patience.timeout, sock_connect=30),
        headers=auth_headers(api_key()),
        trust_env=urlsplit(url).hostname not in ("localhost", "127.0.0.1", "::1"),  # a proxy can't reach these
    ) as session:
        connection = Connection(session, url, patience)
        await connection.wait_until_ready()
        yield connection
