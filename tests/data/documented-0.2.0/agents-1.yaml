kind: super_agent
schedule: "@daily"
allowed_tools: [read_file, list_files, write_file, tracker__list_issues]
spec:
  prompt: Write today's summary to drafts/today.md.
  write_paths: [drafts]
  tools:
    - name: search
      description: Search the catalogue
      parameters: { type: object, properties: { query: { type: string } }, required: [query] }
      run: ./scripts/search.sh
      max_calls: 8
      writes: false
