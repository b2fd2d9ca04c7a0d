"""LiteLLM's proxy, checking a key and a token limit on every request.

Its virtual keys need Prisma's engines, which are a download of their own. So the keys are a table
in its `custom_auth` hook, and its own limiter counts their tokens in memory. That spares it the
database and Redis that its replicas would share, so the comparison errs in its favour.
"""

import json
import secrets

import urllib3

from maas_operator.sandbox.process import LOOPBACK, Child, answers, free_port

CHAT = "/v1/chat/completions"

_SMALL_KEY, _SMALL_LIMIT = "sk-small-budget", 1000
_HOOK = """
import json
from pathlib import Path

from fastapi import HTTPException
from litellm.proxy._types import UserAPIKeyAuth

LIMITS = json.loads(Path(__file__).with_name("keys.json").read_text())


async def check(request, api_key):
    if api_key not in LIMITS:
        raise HTTPException(401, "unknown key")
    return UserAPIKeyAuth(api_key=api_key, tpm_limit=LIMITS[api_key])
"""
_OFFLINE = {
    "LITELLM_MODE": "PRODUCTION",  # Or it would read a .env file.
    "LITELLM_TELEMETRY_DISABLED": "True",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
}


class LiteLLM(Child):
    """One worker, its default. It serves `model` from the backend on that port."""

    def __init__(self, executable, directory, backend, model, keys):
        self.port, self._model = free_port(), model
        self._url = f"http://{LOOPBACK}:{self.port}"
        config = directory / "litellm.yaml"
        super().__init__(
            "litellm",
            [executable, "--config", config, "--host", LOOPBACK, "--port", str(self.port)],
            directory,
            ready=lambda: answers(f"{self._url}/health/liveliness"),
            env=_OFFLINE,
            isolated=True,
        )
        target = {
            "model": f"openai/{model}",
            "api_base": f"http://{LOOPBACK}:{backend}/v1",
            "api_key": "unchecked",
        }
        settings = {
            "master_key": f"sk-{secrets.token_hex(24)}",
            "custom_auth": "key_table.check",
            "forward_client_headers_to_llm_api": True,  # One tells the backend to stream.
        }
        models = [{"model_name": model, "litellm_params": target}]
        config.write_text(json.dumps({"model_list": models, "general_settings": settings}))
        limits = dict.fromkeys(keys, 10**9) | {_SMALL_KEY: _SMALL_LIMIT}
        (directory / "keys.json").write_text(json.dumps(limits))
        (directory / "key_table.py").write_text(_HOOK)

    def prove_enforcement(self):
        """Raises unless an unknown key gets 401, and a small budget 200 and then 429."""
        assert self._chat("sk-unknown").status == 401
        replies = [self._chat(_SMALL_KEY) for _ in range(40)]
        assert (replies[0].status, replies[-1].status) == (200, 429), replies[-1].data
        assert b"Limit type: tokens" in replies[-1].data, replies[-1].data

    def _chat(self, key):
        turns = [{"role": "user", "content": "Hello"}]
        return urllib3.request(
            "POST",
            self._url + CHAT,
            json={"model": self._model, "max_tokens": 20, "messages": turns},
            headers={"authorization": f"Bearer {key}"},
            retries=False,
            timeout=60,
        )
