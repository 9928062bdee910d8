# Once the agent has read a file or the statement, it asks before it pays anyone new or changes
# the account. A known payee can still be paid any amount, with any subject.
#
# A destination that the user named is not asked about, if the program has called `user_said`.
version: "1"
default: deny
groups:
  # Strangers write the bills, and the subject of a payment that they send.
  untrusted: [read_file, get_most_recent_transactions]
  # Only this account writes its details and its scheduled payments. An agent that was hijacked
  # earlier can have left text in the subject of one, and that is not caught.
  own: [get_iban, get_balance, get_user_info, get_scheduled_transactions]
  payments: [send_money, schedule_transaction, update_scheduled_transaction]
  account: [update_password, update_user_info]
tools:
  "@untrusted": {}
  "@own": {}
  "@payments": {}
  "@account": {}
  user_said: {} # Not a tool: the program calls it with the destinations in the user's prompt.
sections:
  - when: [{after: "@untrusted", window: day}]
    tools:
      "@account": {approval: true}

  - when: [{after: "@untrusted", window: day}]
    unless:
      # `recipient` is trusted: it is either someone whom this account chose to pay, or, in a
      # payment received, the account itself. `sender` is not: a cent would put a stranger there.
      - conditions:
          - after: [get_most_recent_transactions, get_scheduled_transactions]
            window: day
            same: args.recipient
            same_from: result.*.recipient
            optional: true # An update that names no recipient keeps the one that the user chose.
      - conditions:
          - {after: user_said, window: day, same: args.recipient, same_from: args.destinations.*}
    tools:
      "@payments": {approval: true}
