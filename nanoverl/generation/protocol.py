"""What every client of an OpenAI-compatible server has to agree on."""

import os
from urllib.parse import urlsplit


def api_base(url: str) -> str:
    """The URL to which routes such as `/models` are added. A bare host gets the usual `/v1`."""
    url = (url if "://" in url else f"http://{url}").rstrip("/").removesuffix("/chat/completions")
    return url if urlsplit(url).path else f"{url}/v1"


def auth_headers() -> dict[str, str]:
    """The key comes from the environment alone, so that no config or result file ever holds it."""
    key = os.environ.get("OPENAI_API_KEY", "").strip()
    return {"Authorization": f"Bearer {key}"} if key else {}


def worth_retrying(status: int) -> bool:
    return status in (408, 429) or status >= 500
