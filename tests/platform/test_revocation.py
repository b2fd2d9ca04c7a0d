"""The operator's call that revokes a deleted tenant's keys."""

import asyncio
import gc
import ssl
import warnings

from aiohttp import web
from aiohttp.test_utils import TestServer

from maas_operator.controller.revocation import revoke_keys
from maas_operator.kube import certificates
from maas_operator.sandbox.process import LOOPBACK


async def test_revocation_releases_its_connection(tmp_path):
    authority = certificates.make_authority("test")
    certificates.issue(authority, [LOOPBACK]).write(tmp_path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(
        tmp_path / certificates.CERTIFICATE_FILE, tmp_path / certificates.KEY_FILE
    )
    revoked_tenants, returned = [], asyncio.Event()

    async def on_delete(request):
        revoked_tenants.append(request.match_info["tenant"])
        # aiohttp releases a connection by itself if the body arrives with the headers.
        response = web.StreamResponse()
        await response.prepare(request)
        await returned.wait()
        return response

    app = web.Application()
    app.router.add_delete("/internal/v1/tenants/{tenant}/api-keys", on_delete)
    server = TestServer(app, host=LOOPBACK)
    await server.start_server(ssl=context)
    with warnings.catch_warnings(record=True, action="always") as recorded:
        url = f"https://{LOOPBACK}:{server.port}"
        await revoke_keys(url, "red", authority.certificate.decode(), None)
        returned.set()
        await server.close()
        gc.collect()

    assert revoked_tenants == ["red"]
    assert not any("Unclosed" in str(warning.message) for warning in recorded)
