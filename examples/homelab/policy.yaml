version: "1"
description: What an agent may do in a homelab, through plgonzalezrx8/proxmox-mcp.

# Left out on purpose: deleting snapshots, rolling back, migrating, resizing, and pve_api_request,
# whose path and params can do anything that the rules below forbid.
default: deny

all_tools:
  # The server reads "0105" as 105, and JSON text as an object. Accept the declared types only.
  validate: true
  require:
    # Some of these become part of a URL, where a slash could lead to another VM.
    - conditions:
        - path: [args.node, args.target, args.storage, args.snapname, args.name]
          op: regex
          value: ^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$
          optional: true
        - {path: args.vm_type, op: in, value: [qemu, lxc], optional: true}

tools:
  # Reading changes nothing, so it is allowed for VMs 100-109 too.
  pve_get_*: {}
  pve_list_*: {}

  pve_start_vm: &change
    deny_if:
      - conditions: [{path: args.vmid, op: between, value: [100, 109]}]
        reason: &protected VMs 100-109 are protected
  pve_resume_vm: *change

  pve_create_snapshot:
    <<: *change
    limits:
      - {max: 30, window: minute, scope: caller}

  # Stopping a VM interrupts it as suspending does, so it must not be the easier way.
  pve_suspend_vm: &interrupt
    <<: *change
    confirm: true
    approval: {timeout: 120}
  pve_shutdown_vm: *interrupt
  pve_stop_vm: *interrupt
  pve_reboot_vm: *interrupt

  # A clone gets its source's RAM, which no argument shows and so no limit can count.
  pve_clone_vm:
    deny_if:
      - conditions: [{path: [args.source_vmid, args.newid], op: between, value: [100, 109]}]
        reason: *protected
    approval: {timeout: 120}

  pve_create_lxc:
    <<: *change
    require:
      - conditions:
          # Left out or zero, memory would cost nothing here and still get a default there.
          - &memory {path: args.memory, op: gte, value: 16}
          # New disks only, as in local-lvm:8. local-lvm:vm-105-disk-0 would take over VM 105's.
          - &new_disk
            path: args.rootfs
            op: regex
            value: ^[A-Za-z][A-Za-z0-9_.-]*:[0-9]{1,3}$
            optional: true
    limits:
      - &ram
        counter: ram
        max: 65536
        window: day
        scope: global
        increment_from: args.memory
        reason: All agents together may hand out 65536 MB of RAM a day

  pve_create_qemu_vm:
    <<: *change
    require:
      - conditions:
          - *memory
          - {<<: *new_disk, path: args.scsi0}
          - path: args.ide2
            op: regex
            value: ^[A-Za-z][A-Za-z0-9_.-]*:iso/[A-Za-z0-9_.-]+\.iso,media=cdrom$
            optional: true
    limits: [*ram]

  pve_delete_vm:
    <<: *change
    require:
      - conditions: [{after: [pve_create_lxc, pve_create_qemu_vm], window: day, same: args.vmid}]
        reason: An agent may delete only a guest that it has made today
      - conditions: [{after: pve_create_snapshot, window: hour, same: args.vmid}]

  pve_set_vm_config:
    <<: *change
    # Named keys only: others attach disks (scsi1), reset memory (delete) or pass QEMU flags (args).
    validate:
      schema:
        properties:
          config:
            type: object
            additionalProperties: false
            properties:
              memory: {type: integer, minimum: 16}
              cores: {type: integer}
              description: {type: string}
              tags: {type: string}
    limits:
      - {<<: *ram, increment_from: args.config.memory, increment_default: 0}
