#!lua flags=allow-oom
-- Give up the pool's lease, and ask for another pass if one is owed.
local lease = K.POOL_LEASE:format(args.pool)
local holder, again = unpack(call('HMGET', lease, 'holder', 'again'))
if holder == args.holder then call('DEL', lease) end
if args.again or again then wake(K.ALLOCATOR_QUEUE, 'schedule', args.pool) end
