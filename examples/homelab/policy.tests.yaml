# mcpguard test policy.yaml policy.tests.yaml
version: "1"
tests:
  - name: VMs 100-109 can be read, and not changed
    steps:
      - {call: pve_get_vm_status, args: {node: pve1, vmid: 105}, expect: allowed}
      - {call: pve_start_vm, args: {node: pve1, vmid: 105}, expect: denied}
      - {call: pve_resume_vm, args: {node: pve1, vmid: 105}, expect: denied}
      - {call: pve_create_snapshot, args: {node: pve1, vmid: 105}, expect: denied}
      - {call: pve_stop_vm, args: {node: pve1, vmid: 105, confirm: true}, expect: denied}
      - {call: pve_clone_vm, args: {source_vmid: 200, newid: 105}, expect: denied}
      - {call: pve_api_request, args: {path: /nodes/pve1/qemu/105}, expect: denied}

  - name: no other spelling reaches them
    steps:
      - {call: pve_start_vm, args: {node: pve1, vmid: "0105"}, expect: invalid_arguments}
      - {call: pve_start_vm, args: {node: pve1/qemu/105#, vmid: 200}, expect: invalid_arguments}

  - name: an interruption needs the flag and a person
    steps:
      - {call: pve_stop_vm, args: {vmid: 200}, expect: confirmation_required}
      - {call: pve_stop_vm, args: &stop {vmid: 200, confirm: true}, expect: approval_required}
      - {call: pve_stop_vm, args: *stop, approve: false, expect: approval_denied}
      - {call: pve_stop_vm, args: *stop, approve: true, expect: allowed}

  - name: all agents share the day's RAM, however it is set
    steps:
      - {call: pve_create_lxc, caller: ann, args: {vmid: 300, memory: 65000}, expect: allowed}
      - {call: pve_create_qemu_vm, caller: bob, args: {vmid: 301, memory: 1024}, expect: rate_limited}
      - {call: pve_set_vm_config, args: {vmid: 300, config: {memory: 1024}}, expect: rate_limited}
      - {call: pve_set_vm_config, args: {vmid: 300, config: {args: -S}}, expect: invalid_arguments}
      - {call: pve_create_lxc, args: {vmid: 302}, expect: invalid_arguments}
