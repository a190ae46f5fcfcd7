#!lua flags=allow-oom
-- These jobs are in an accounting file now, so they may expire.
for _, job in ipairs(args.jobs) do
  if call('LINDEX', K.UNACCOUNTED, 0) ~= job then break end
  call('LPOP', K.UNACCOUNTED)
  call('HDEL', K.JOB:format(job), 'unaccounted')
end
if call('GET', K.ACCOUNTANT) == args.allocator then call('DEL', K.ACCOUNTANT) end
