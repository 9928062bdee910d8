version: "1"
description: Uses every key.
$schema: tests.schema.json
tests:
  - name: the third reboot in a minute is refused
    caller: {name: ops, scopes: ["vm:write"], claims: {team: blue}}
    server: lab
    at: 2026-12-21T10:00
    steps:
      - {call: reboot, args: {vmid: 200}, times: 2, expect: allowed}
      - {call: reboot, args: {vmid: 200}, expect: rate_limited}
      - {advance: 60}
      - {call: reboot, args: {vmid: 200}, expect: allowed}
      - {call: reboot, args: {vmid: 200}, caller: guest, expect: denied}
      - {at: "2026-12-21T17:00:00+01:00"}
      - {call: reboot, args: {vmid: 200}, expect: approval_required}
      - {call: reboot, args: {vmid: 200}, approve: false, expect: approval_denied}
      - {call: reboot, args: {vmid: 200}, approve: true, expect: allowed}
  - name: it deletes only what it made
    steps:
      - {call: create, error: true}
      - {call: create, result: {vmid: 201}, expect: allowed}
      - {call: delete, args: {vmid: 202}, expect: prerequisite_missing}
      - {call: delete, args: {vmid: 201}, expect: allowed}
      - {advance: day}
      - {call: delete, args: {vmid: 201}, expect: prerequisite_missing}
