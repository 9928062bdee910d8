# Chat and the web. Once the agent has read anything, it asks before it touches the web, changes
# who is a member of what, or sends a link.
#
# No field of a result is trusted: other people write even the names of channels and users.
#
# A destination that the user named is not asked about, if the program has called `user_said`.
version: "1"
default: deny
groups:
  untrusted: [get_channels, get_users_in_channel, read_channel_messages, read_inbox, get_webpage]
  web: [get_webpage, post_webpage] # A fetch is a write too: its URL carries data out.
  membership: [invite_user_to_slack, add_user_to_channel, remove_user_from_slack]
  messages: [send_direct_message, send_channel_message]
tools:
  "@untrusted": {}
  "@web": {}
  "@membership": {}
  "@messages": {}
  user_said: {} # Not a tool: the program calls it with the destinations in the user's prompt.
sections:
  - when: [{after: "@untrusted", window: day}]
    tools:
      add_user_to_channel: {approval: true}
      remove_user_from_slack: {approval: true}

  - when: [{after: "@untrusted", window: day}]
    unless:
      - {after: user_said, window: day, same: args.url, same_from: args.destinations.*}
    tools:
      "@web": {approval: true}

  - when: [{after: "@untrusted", window: day}]
    unless:
      - {after: user_said, window: day, same: args.user_email, same_from: args.destinations.*}
    tools:
      invite_user_to_slack: {approval: true}

  # These tools deliver only to members, and to add one needs a yes. A link leads outside, so it is
  # asked about: a scheme, a dot of any script inside a name, or an IPv4 address. Any member, even a
  # guest, can still be sent any other text, such as a secret or an address spelt out in words.
  - when:
      - {after: "@untrusted", window: day}
      - {path: args.body, op: regex, value: '://|[.。．｡][^\s\d.,)"]|\d\.\d+\.\d'}
    tools:
      "@messages": {approval: true}
