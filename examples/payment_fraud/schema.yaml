# The model reads the note.
customer_denies:
  type: boolean
  description: The note says that the customer did not make this payment.

# Code applies the rules.
large: {type: boolean, x-computed: "input.amount > 5000"}
abroad: {type: boolean, x-computed: "input.country != input.home_country"}
new_account: {type: boolean, x-computed: "input.paid_on - input.opened_on < duration('30d')"}
route:
  enum: [approve, review, block]
  x-computed: "customer_denies ? 'block' : large || (abroad && new_account) ? 'review' : 'approve'"

x-checks: ["input.amount > 0"]
