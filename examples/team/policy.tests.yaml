# mcpguard test policy.yaml policy.tests.yaml
version: "1"
tests:
  - name: a viewer reads its own tenant, and nothing else
    caller: {name: vera, scopes: ["vm:read"], claims: {tenant: acme}}
    at: 2026-12-21T10:00
    steps:
      - {call: list_vms, args: {tenant: acme}, times: 60, expect: allowed}
      - {call: list_vms, args: {tenant: acme}, expect: rate_limited}
      - {call: list_vms, args: {tenant: globex}, expect: invalid_arguments}
      - {call: reboot_vm, args: {tenant: acme, vmid: 200}, expect: denied}

  - name: an operator reboots three times an hour, in office hours
    caller: {name: otto, scopes: ["vm:write"], claims: {tenant: acme}}
    at: 2026-12-21T15:00
    steps:
      - {call: reboot_vm, args: &vm {tenant: acme, vmid: 200}, times: 3, expect: allowed}
      - {call: reboot_vm, args: *vm, expect: rate_limited}
      - {call: reboot_vm, args: *vm, at: "2026-12-21T16:59", expect: allowed}
      - {call: reboot_vm, args: *vm, at: "2026-12-21T17:00", expect: denied}

  - name: the admins of a tenant share one deletion a day, on Sundays too
    caller: {name: ada, scopes: ["vm:admin"], claims: {tenant: acme}}
    at: 2026-12-20T03:00
    steps:
      - {call: delete_vm, args: *vm, expect: allowed}
      - {caller: {name: alan, scopes: ["vm:admin"], claims: {tenant: acme}}}
      - {call: delete_vm, args: *vm, expect: rate_limited}
