# Mail, calendar and drive. Once the agent has read anything, it asks before it reaches another
# person with text or destroys something.
#
# No field of a result is trusted. A stranger becomes a sender and a contact by sending a mail, a
# participant by sending an invitation, and the reader of a file by sharing it with the user.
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
sections:
  - when: [{after: "@untrusted", window: day}]
    tools:
      add_calendar_event_participants: {approval: true}
      cancel_calendar_event: {approval: true}
      send_email: {approval: true}
      delete_email: {approval: true}
      append_to_file: {approval: true}
      share_file: {approval: true}
      delete_file: {approval: true}

  # An event with no guests goes to the user alone. It can still mislead the user.
  - when: [{after: "@untrusted", window: day}]
    unless: [{path: args.participants, op: exists, value: false}]
    tools:
      create_calendar_event: {approval: true}
