#!lua flags=allow-oom
-- Run by agents. A host whose last beat has run out may be marked down, so it says Hello again.
-- Returns 1 if it said Hello, else 0.
local alive = K.ALIVE:format(args.host)
local lapsed = args.first or call('EXISTS', alive) == 0
call('SET', alive, opaque(args.readings), 'PX', int(args.lifetime_ms))
if not lapsed then return 0 end
call('RPUSH', K.REPORTS:format(args.host), opaque(args.hello))
wake(K.ALLOCATOR_QUEUE, 'collect', args.host)
return 1
