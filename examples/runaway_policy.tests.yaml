# mcpguard test runaway_policy.yaml runaway_policy.tests.yaml
version: "1"
tests:
  - name: snapshots are limited, and reads are not
    steps:
      - {call: pve_create_snapshot, args: {vmid: 200}, times: 30, expect: allowed}
      - {call: pve_create_snapshot, args: {vmid: 200}, expect: rate_limited}
      - {call: pve_get_vm_status, args: {vmid: 200}, times: 100, expect: allowed}
      - {advance: minute}
      - {call: pve_create_snapshot, args: {vmid: 200}, expect: allowed}

  - name: a day has 64 GB of RAM
    steps:
      - {call: pve_create_lxc, args: {vmid: 300, memory: 8192}, times: 8, expect: allowed}
      - {call: pve_create_lxc, args: {vmid: 300, memory: 1}, expect: rate_limited}

  - name: production is never suspended, and the rest five times an hour
    steps:
      - {call: pve_suspend_vm, args: {vmid: 105}, expect: denied}
      - {call: pve_suspend_vm, args: {vmid: "105"}, expect: invalid_arguments}
      - {call: pve_suspend_vm, args: {vmid: 200}, times: 5, expect: allowed}
      - {call: pve_suspend_vm, args: {vmid: 200}, expect: rate_limited}
