version: "1"
default: deny

# An agent that is refused this often is not listening, and is stopped altogether.
breaker: {refusals: 200, window: minute, block: hour}

tools:
  pve_get_*: {}
  pve_list_*: {}

  pve_create_snapshot:
    limits:
      - {max: 30, window: minute}

  pve_create_lxc:
    limits:
      - max: 65536
        window: day
        increment_from: args.memory
        reason: Today's 64 GB of RAM is used up

  pve_suspend_vm:
    deny_if:
      - conditions: [{path: args.vmid, op: between, value: [100, 109]}]
        reason: VMs 100-109 are production
    limits:
      - {max: 5, window: hour}

  # Only a container that this agent has made, and only after a snapshot of it.
  pve_delete_vm:
    require:
      - conditions:
          - {after: pve_create_lxc, window: day, same: args.vmid}
          - {after: pve_create_snapshot, window: hour, same: args.vmid}

# The demo reads this to count the calls that reached the server.
resources:
  "proxmox://calls": {}
