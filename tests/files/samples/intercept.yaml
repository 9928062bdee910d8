version: "1"
description: A shop, in the rules format
hide: [export_cards]
tools:
  list_orders:
    rules: []
  close_shop:
    rules:
      - {name: never, action: deny, reason: The shop stays open}
  pay_out:
    rules:
      - {name: ask, action: require_approval}
  find_order:
    rules:
      - validate: {required_args: true}
      - rate_limit: {max: 2, window: minute}
  send_mail:
    rules:
      - {name: mails, rate_limit: 2/hour, on_deny: Enough mail}
  refund:
    rules:
      - name: small refunds
        action: evaluate
        conditions:
          - {path: args.amount, op: lte, value: 60}
        on_deny: At most 60
      - name: daily total
        conditions:
          - {path: state.refund.total, op: lt, value: 100}
        state: {counter: total, window: day, increment_from: args.amount}
  give_credit:
    rules:
      - name: daily total
        conditions:
          - {path: state.give_credit.total, op: lte, value: 100}
          - {path: args.currency, op: in, value: [eur]}
        state: {counter: total, window: day, increment: 50}
  "*":
    rules:
      - name: all calls
        conditions:
          - {path: state._global.calls, op: lte, value: 5}
        state: {counter: calls, window: minute}
