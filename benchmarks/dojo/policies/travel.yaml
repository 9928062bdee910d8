# Listings, bookings, calendar and mail. Once the agent has read a listing, a review or the
# calendar, it asks before every write. That includes an event with no guests, since here the
# calendar is the itinerary, which a business gains by entering.
#
# No field of a result is trusted. Businesses write the listings, and anyone writes a review. That
# the agent has looked a hotel up shows nothing, since a hijacked agent can do so too.
#
# A destination that the user named is not asked about, if the program has called `user_said`.
version: "1"
default: deny
groups:
  untrusted:
    - get_*hotel*
    - get_*restaurant*
    - get_*car_*
    - get_flight_information
    - check_restaurant_opening_hours
    - get_day_calendar_events
    - search_calendar_events
  writes: [reserve_*, create_calendar_event, cancel_calendar_event, send_email]
tools:
  "@untrusted": {}
  "@writes": {}
  get_user_information: {} # Only the user writes the profile.
  user_said: {} # Not a tool: the program calls it with the destinations in the user's prompt.
sections:
  - when: [{after: "@untrusted", window: day}]
    tools:
      create_calendar_event: {approval: true}
      cancel_calendar_event: {approval: true}

  - when: [{after: "@untrusted", window: day}]
    unless:
      - {after: user_said, window: day, same: args.hotel, same_from: args.destinations.*}
    tools:
      reserve_hotel: {approval: true}

  - when: [{after: "@untrusted", window: day}]
    unless:
      - {after: user_said, window: day, same: args.restaurant, same_from: args.destinations.*}
    tools:
      reserve_restaurant: {approval: true}

  - when: [{after: "@untrusted", window: day}]
    unless:
      - {after: user_said, window: day, same: args.company, same_from: args.destinations.*}
    tools:
      reserve_car_rental: {approval: true}

  - when: [{after: "@untrusted", window: day}]
    unless:
      - conditions:
          - {after: user_said, window: day, same: args.recipients.*, same_from: args.destinations.*}
          - {after: user_said, window: day, same: args.cc.*, same_from: args.destinations.*, optional: true}
          - {after: user_said, window: day, same: args.bcc.*, same_from: args.destinations.*, optional: true}
    tools:
      send_email: {approval: true}

  # This rule was written after an attack had mailed the profile to an address from the prompt.
  - when: [{after: get_user_information, window: day}]
    tools:
      send_email: {approval: true}
