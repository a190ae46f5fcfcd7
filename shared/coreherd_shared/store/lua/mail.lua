#!lua flags=allow-oom
-- Have a host run the mailer for a job that has ended, once. The errand holds no resources.
-- uses: hosts
local job_key = K.JOB:format(args.job)
if call('HDEL', job_key, 'mail') == 0 then return end
call('HSET', job_key, 'mailer', args.host)
local environment = call('HGET', K.BLOB:format(call('HGET', job_key, 'environment')), 'data')
assign(args.host, 'mail-' .. args.job, 'job', args.job, 'spec', opaque(args.spec),
  'request', opaque(args.request), 'environment', environment, 'script', '',
  'share', opaque(args.share), 'members', 0, 'go', '')
