#!lua flags=allow-oom
-- Run by agents: read an assignment. From the first reading on it may run, so it is never placed
-- elsewhere in silence. Returns its fields; nothing if it has gone.
local assignment = K.ASSIGNMENT:format(args.host, args.id)
local job, taken_as = unpack(call('HMGET', assignment, 'job', 'taken_as'))
if not job then return {} end
-- Always a write, so that waiting for a replica covers every order that is read here.
call('HSET', assignment, 'taken_as', taken_as or args.mark)
return call('HGETALL', assignment)
