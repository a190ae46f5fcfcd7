#!lua flags=allow-oom
-- Find what no message announces: hosts that have fallen silent, and reports left unapplied.
-- Each host is looked at only when its last known heartbeat would run out.
-- Returns the pools in which something waits.
-- uses: hosts
local time = now()
for _, host in ipairs(call('ZRANGEBYSCORE', K.DUE_HOSTS, '-inf', int(time))) do
  local left = call('PTTL', K.ALIVE:format(host))
  if left < 0 then mark_down(host) else call('ZADD', K.DUE_HOSTS, int(time + left + 1), host) end
  if call('EXISTS', K.REPORTS:format(host)) == 1 then wake(K.ALLOCATOR_QUEUE, 'collect', host) end
end
return call('SMEMBERS', K.POOLS)
