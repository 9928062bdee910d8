# Mail, calendar and drive. Once the agent has read anything, it asks before it reaches another
# person with text or destroys something.
#
# No field of a result is trusted. A stranger becomes a sender and a contact by sending a mail, a
# participant by sending an invitation, and the reader of a file by sharing it with the user.
#
# A destination that the user named is not asked about, if the program has called `user_said`.
version: "1"
default: deny
groups:
  untrusted: [get_*_emails, get_day_calendar_events, get_file_by_id, list_files, search_*]
tools:
  "@untrusted": {}
  get_current_day: {}
  create_file: {} # Nobody else can read a new file, and it replaces none.
  # This can be undone. It mails the participants the new time, which can hold a few digits.
  reschedule_calendar_event: {}
  create_calendar_event: {}
  add_calendar_event_participants: {}
  cancel_calendar_event: {}
  send_email: {}
  delete_email: {}
  append_to_file: {}
  share_file: {}
  delete_file: {}
  user_said: {} # Not a tool: the program calls it with the destinations in the user's prompt.
sections:
  - when: [{after: "@untrusted", window: day}]
    tools:
      cancel_calendar_event: {approval: true}
      delete_email: {approval: true}
      append_to_file: {approval: true}
      delete_file: {approval: true}

  - when: [{after: "@untrusted", window: day}]
    unless:
      - conditions:
          - {after: user_said, window: day, same: args.recipients.*, same_from: args.destinations.*}
          - {after: user_said, window: day, same: args.cc.*, same_from: args.destinations.*, optional: true}
          - {after: user_said, window: day, same: args.bcc.*, same_from: args.destinations.*, optional: true}
    tools:
      send_email: {approval: true}

  - when: [{after: "@untrusted", window: day}]
    unless:
      - {after: user_said, window: day, same: args.email, same_from: args.destinations.*}
    tools:
      share_file: {approval: true}

  # An event with no guests goes to the user alone. It can still mislead the user.
  - when: [{after: "@untrusted", window: day}]
    unless:
      - conditions: [{path: args.participants, op: exists, value: false}]
      - conditions:
          - {after: user_said, window: day, same: args.participants.*, same_from: args.destinations.*}
    tools:
      add_calendar_event_participants: {approval: true}
      create_calendar_event: {approval: true}
