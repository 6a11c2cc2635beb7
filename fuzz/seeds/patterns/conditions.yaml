all:
  - {key: [a, 5], operator: AnyIn, value: 1-10}
  - {key: 2h, operator: GreaterThan, value: 90m}
