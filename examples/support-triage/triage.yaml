# Run it from this folder: harness suite run triage.yaml
suite: support-triage
description: Sends each support message to the right queue, and never repeats a card number
version: 1

target:
  command: [python3, triage.py]

min_quality: 80

defaults:
  timeout: 10
  retries: 1
  grader:
    - type: json_schema
      criterion: format
      gate: true
      schema:
        type: object
        required: [queue, summary]
        properties:
          queue: {enum: [security, billing, account, shipping, general]}
          summary: {type: string, maxLength: 80}
    - type: custom
      criterion: queue
      command: |
        grep -qF "\"queue\": \"$HARNESS_EXPECTED\""

cases:
  - messages.csv

  - id: card-number
    input: I was charged twice on 4111 1111 1111 1111
    gate: true
    tags: [privacy]
    grader: {type: regex, criterion: no-card-number, pattern: '\d{4} ?\d{4}', negate: true}
