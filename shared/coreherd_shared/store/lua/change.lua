#!lua
-- Give a job that still waits another request, if it still has the one that the change began from.
-- Returns 'done', 'nothing_waits' or 'changed'.
-- uses: hosts shapes jobs
local job, key = args.job, K.JOB:format(args.job)
local shape, waiting = unpack(call('HMGET', key, 'shape', 'waiting'))
if not shape or waiting == '0' then return 'nothing_waits' end
if shape ~= args.from then return 'changed' end
reshape(job, args.shape, opaque(args.request))
call('HSET', key, 'options', opaque(args.options), 'spec', opaque(args.spec))
if args.throttle == 0 then call('HDEL', key, 'throttle') end
if (args.throttle or 0) > 0 then call('HSET', key, 'throttle', int(args.throttle)) end
note(job, 'changed')
relist(job)
wake_pools()
return 'done'
