import os

import pytest

pytest.register_assert_rewrite("adapters.frameworks.scenario", "adapters.frameworks.graphs")

# Set before any framework is imported, since some read these only then.
os.environ |= {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "LANGSMITH_TRACING_V2": "false",
    "OTEL_SDK_DISABLED": "true",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "GOOGLE_API_USE_CLIENT_CERTIFICATE": "false",
    "NO_GCE_CHECK": "true",
    "NO_PROXY": "127.0.0.1",
    "no_proxy": "127.0.0.1",
}


@pytest.fixture
async def lab():
    from adapters.frameworks.scenario import Lab

    async with Lab() as lab:
        yield lab
