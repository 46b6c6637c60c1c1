kind: heartbeat
schedule: manual
items: { from: cat list }
post_commands: echo $APX_ITEMS >> listed.log
