description: Turn each picture or PDF in receipts/ into JSON beside it
kind: exec_agent
schedule: manual
triggers:
  - file: { glob: "receipts/*.{jpg,jpeg,png,pdf,JPG,JPEG,PNG,PDF}", each: true, settle: 1s }
spec:
  prompt: Read this receipt. Give its date as 2027-01-31, and its currency as a code such as EUR.
  attachments: ["{{trigger.payload}}"]
  output_schema:
    type: object
    required: [shop, date, total, currency]
    properties: { shop: { type: string }, date: { type: string, pattern: '^\d{4}-\d\d-\d\d$' }, total: { type: number }, currency: { type: string } }
  attempts: 2
post_commands:
  - cat > "$APX_TRIGGER_PAYLOAD.json"
