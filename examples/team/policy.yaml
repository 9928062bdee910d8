# yaml-language-server: $schema=../../docs/policy.schema.json
version: "1"
default: deny
timezone: Europe/Berlin

groups:
  reads: [list_*, get_*]
  changes: [reboot_vm, delete_vm]

# For everyone, admins too: only the tenant in your own token, and a quota of your own.
all_tools:
  require:
    - conditions: [{path: args.tenant, op: eq, value_from: caller.claims.tenant}]
      reason: You may name only your own tenant
  limits: [{max: 60, window: minute}]

sections:
  - description: Viewers
    when: [{path: caller.scopes, op: contains, value: "vm:read"}]
    tools:
      "@reads": {}

  - description: Operators
    when: [{path: caller.scopes, op: contains, value: "vm:write"}]
    tools:
      reboot_vm:
        action: allow
        limits: [{max: 3, window: hour}]

  - description: Admins, who share one budget for each tenant
    when: [{path: caller.scopes, op: contains, value: "vm:admin"}]
    tools:
      delete_vm:
        action: allow
        limits: [{max: 1, window: day, scope: global, per: caller.claims.tenant}]

  - description: Outside office hours, only admins change anything
    unless:
      - conditions:
          - {path: time.weekday, op: not_in, value: [sat, sun]}
          - {path: time.hour, op: between, value: [9, 16]}
      - conditions: [{path: caller.scopes, op: contains, value: "vm:admin"}]
    tools:
      "@changes":
        action: deny
        reason: Changes are for Monday to Friday, 09:00 to 16:59 in Berlin
