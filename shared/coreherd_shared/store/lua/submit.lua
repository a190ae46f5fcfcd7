#!lua
-- Store a job, unless its key has been seen.
-- Returns {'new' | 'repeated' | 'conflict', job id}.
-- uses: shapes jobs
local submission = K.SUBMISSION:format(args.key)
local earlier = call('GET', submission)
if earlier then
  local same = call('HGET', K.JOB:format(earlier), 'fingerprint') == args.fingerprint
  return {same and 'repeated' or 'conflict', earlier}
end

local job = int(call('HINCRBY', K.CLUSTER, 'last_job', 1))
local key = K.JOB:format(job)
call('SET', submission, job)
if args.key_seconds then call('EXPIRE', submission, int(args.key_seconds)) end
call('HSET', key, 'spec', opaque(args.spec), 'request', opaque(args.request), 'shape', args.shape,
  'fingerprint', args.fingerprint, 'key', args.key, 'state', 'pending', 'submitted', int(now()),
  'size', int(args.size), 'waiting', int(args.size), 'next', 0)
for name, value in pairs(args.marks) do call('HSET', key, name, int(value)) end
for name, blob in pairs(args.blobs) do
  call('HSET', key, name, blob.digest)
  call('HSETNX', K.BLOB:format(blob.digest), 'data', opaque(blob.data))
  call('HINCRBY', K.BLOB:format(blob.digest), 'jobs', 1)
end
call('ZADD', K.ACTIVE_JOBS, job, job)
note(job, 'submitted')
relist(job)
return {'new', job}
