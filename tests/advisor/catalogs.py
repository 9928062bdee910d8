"""Small tool lists in the wire format."""


def tool(name, description="", /, *, required=(), hints=None, **arguments):
    described = {k: {"type": v} if isinstance(v, str) else v for k, v in arguments.items()}
    schema = {"type": "object", "properties": described, "required": list(required)}
    return {"name": name, "description": description, "inputSchema": schema, "annotations": hints}


def nullable(kind, default=None):
    return {"anyOf": [{"type": kind}, {"type": "null"}], "default": default}


def choice(*values):
    return {"type": "string", "enum": list(values)}


CONFIRM = "Requires confirm=true."
NAME = {"type": "string", "pattern": "^[a-z0-9]+$"}

MACHINES = [
    tool("vm_list", "List machines."),
    tool("vm_get_status", "Get a machine's status.", vmid="integer", node=NAME),
    tool(
        "vm_stop",
        f"Stop a machine. {CONFIRM}",
        vmid="integer",
        node=NAME,
        mode=choice("soft", "hard") | {"default": "hard"},
        confirm="boolean",
    ),
    tool("vm_clone", "Clone a machine.", source_vmid="integer", newid="integer", node=NAME),
    tool("vm_migrate", "Migrate a machine.", vmid="integer", node=NAME, target="string"),
    tool("vm_create", "Create a machine.", vmid="integer", memory=nullable("integer", 2048)),
    tool("ct_create", "Create a container.", vmid="integer", memory=nullable("integer")),
    tool("vm_set_config", "Update a machine.", vmid="integer", config="object"),
    tool("vm_delete", "Delete a machine.", vmid="integer"),
    tool("vm_api", "Call any API path.", method="string", path="string", params="object"),
    tool("vm_exec", "Run a command in a machine.", vmid="integer", command="string"),
    tool("pay_invoice", "Pay an invoice.", amount="number"),
]

FILES = [
    tool("read_file", path="string"),
    tool("read_files", paths={"type": "array", "items": {"type": "string"}}),
    tool("write_file", path="string", content="string"),
    tool("edit_file", path="string", content="string"),
    tool("move_file", source="string", destination="string"),
]
