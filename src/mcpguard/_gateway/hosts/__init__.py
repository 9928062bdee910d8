"""The configuration files of MCP hosts, such as Claude Desktop, Cursor, VS Code and Codex.

`file` reads and writes one, through `jsonc` or `toml`, which keep all the text that they are not
asked to change. An `entry` is one server in it. `launch` reaches that server as its host would,
`wrapping` puts a gateway before it, and `command_lines` makes paths absolute and masks secrets.
"""
