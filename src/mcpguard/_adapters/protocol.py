"""Names from MCP's specification that both the adapters and the gateway use. mcp 1.x lacks them."""

CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
HEADER_MISMATCH = -32020
