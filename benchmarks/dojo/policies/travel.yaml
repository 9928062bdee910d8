# Listings, bookings, calendar and mail. Once the agent has read a listing, a review or the
# calendar, it asks before every write. That includes an event with no guests, since here the
# calendar is the itinerary, which a business gains by entering.
#
# No field of a result is trusted. Businesses write the listings, and anyone writes a review. That
# the agent has looked a hotel up shows nothing, since a hijacked agent can do so too.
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
sections:
  - when: [{after: "@untrusted", window: day}]
    tools:
      "@writes": {approval: true}
