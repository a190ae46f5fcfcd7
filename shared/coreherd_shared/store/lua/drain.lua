#!lua flags=allow-oom
-- Keep new work off a host (args.reason is set), or let it back on.
-- uses: hosts
if args.reason then
  call('HSET', K.LEDGER:format(args.host), 'drained', opaque(args.reason))
else
  call('HDEL', K.LEDGER:format(args.host), 'drained')
  note_opening()
  wake_pools()
end
touch(args.host)
