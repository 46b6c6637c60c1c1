description: Fill the gaps in the library from the catalogue's anthologies
kind: super_agent
schedule: "@daily"
pre_commands:
  - ./scripts/sweep.py missing
allowed_tools: []
spec:
  prompt: |
    These stories are missing from the library. Search the catalogue, and choose anthologies that hold them.

    {{pre_output}}
  max_steps: 12
  tools:
    - name: search
      description: Find the anthologies that hold a story
      parameters: { type: object, properties: { query: { type: string } }, required: [query] }
      run: ./scripts/sweep.py search
      max_calls: 8
      writes: false
  output_schema:
    type: object
    properties: { anthologies: { type: array, items: { type: string } } }
    required: [anthologies]
  attempts: 2
verify:
  - ./scripts/sweep.py cover
post_commands:
  - run: ./scripts/sweep.py copy
    confirm: ./scripts/sweep.py check
