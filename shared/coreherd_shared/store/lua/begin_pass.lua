#!lua flags=allow-oom
-- Take the pool's lease (unless args.holder is absent) and list what waits there.
-- Returns {shape, config, request, matches, head} for each shape; nothing if there is no shape
-- or another allocator holds the lease, who is then told to look again.
-- uses: shapes
local shapes = call('SMEMBERS', K.POOL_SHAPES:format(args.pool))
if args.holder and #shapes > 0 then
  local lease = K.POOL_LEASE:format(args.pool)
  local holder = call('HGET', lease, 'holder')
  if holder and holder ~= args.holder then
    call('HSET', lease, 'again', 1)
    return {}
  end
  call('HSET', lease, 'holder', args.holder)
  call('PEXPIRE', lease, int(args.lease_ms))
end

local waiting = {}
for i, shape in ipairs(shapes) do
  local found = call('HMGET', K.SHAPE:format(shape), 'config', 'request', 'matches')
  waiting[i] = {shape, found[1], found[2], found[3], head_of(shape)}
end
return waiting
