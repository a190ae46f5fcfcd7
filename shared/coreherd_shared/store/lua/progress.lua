#!lua flags=allow-oom
-- Apply one host's Progress; when the last host is done, release the allocation.
-- Returns 'superseded' if the report is no longer the host's oldest, else 'released' or 'applied'.
-- uses: hosts shapes jobs
local host, id = args.host, args.allocation
if not take_report(host, opaque(args.report)) then return 'superseded' end

local allocation, members = K.ALLOCATION:format(id), K.ALLOCATION_MEMBERS:format(id)
local job, hosts, stage, go =
  unpack(call('HMGET', allocation, 'job', 'hosts', 'host:' .. host, 'go'))
if not stage or stage == 'done' then return 'applied' end
local job_key = K.JOB:format(job)

local function finish_member(position, state, outcome)
  if call('SREM', members, position) == 1 then record_result(job, position, id, state, outcome) end
end

local function return_member(position)
  local cancel = call('HGET', job_key, 'cancel') or call('HGET', allocation, 'cancel:' .. position)
  if cancel then return finish_member(position, 'cancelled', cancel) end
  if call('SREM', members, position) == 1 then
    call('SADD', K.JOB_RETURNED:format(job), position)
    call('HINCRBY', job_key, 'waiting', 1)
  end
end

local function apply_for_one_host()
  for _, ended in ipairs(args.ended) do
    finish_member(ended.position, ended.state, opaque(ended.outcome))
  end
  for _, position in ipairs(args.returned) do return_member(position) end
  if args.pace then call('HSET', job_key, 'pace', int(args.pace)) end
end

local function stopping() return call('HEXISTS', allocation, 'stop') == 1 end

-- A failure anywhere ends it everywhere. A host may say how it ended well before it is done.
local function apply_ending()
  local result = args.failure or args.ended[1]
  local withdrew = args.done and not result and stage ~= 'ended'
  if withdrew and go and not stopping() then result = args.withdrawn end
  if result then
    call('HSET', allocation, 'host:' .. host, 'ended')
    -- How the others end once told to stop says nothing about the job.
    if not (stopping() and call('HEXISTS', allocation, 'end_state') == 1) then
      propose_outcome(id, result.state, opaque(result.outcome))
    end
  end
  local failed = result and result.state ~= 'completed'
  local script_ended = result and call('HEXISTS', job_key, 'batch') == 1
  if failed or script_ended or withdrew then stop(id, 'the job ended on ' .. host) end
end

-- The order to go tells each host where the first host's keeper is, and that one where all are.
local function commit()
  local addresses = {}
  for each in words(hosts) do
    addresses[#addresses + 1] = call('HGET', allocation, 'address:' .. each) or '-'
  end
  call('HSET', allocation, 'go', int(now()))
  order(id, 'go', addresses[1])
  local first = K.ASSIGNMENT:format(words(hosts)(), id)
  if call('EXISTS', first) == 1 then call('HSET', first, 'go', table.concat(addresses, ' ')) end
end

-- User code starts only once every host has prepared, and none has failed or left since.
local function apply_for_several_hosts()
  local newly_prepared = args.prepared and stage == 'assigned'
  if newly_prepared then call('HSET', allocation, 'host:' .. host, 'prepared') end
  apply_ending()
  if newly_prepared and call('HINCRBY', allocation, 'unprepared', -1) == 0 and not stopping() then
    commit()
  end
end

local function refund(ledger, charges)
  for _, charge in ipairs(charges) do
    local field = 'used:' .. charge[1]
    if call('HINCRBY', ledger, field, int(0 - charge[2])) == 0 then call('HDEL', ledger, field) end
  end
end

local function release()
  local claim, state, outcome = unpack(call('HMGET', allocation, 'claim', 'end_state', 'outcome'))
  for _, position in ipairs(call('SMEMBERS', members)) do
    if state then finish_member(position, state, outcome) else return_member(position) end
  end
  claim = cjson.decode(claim)
  for _, held in ipairs(claim.hosts) do
    local ledger = K.LEDGER:format(held.name)
    for _, core in ipairs(held.cores) do call('HDEL', ledger, 'core:' .. core) end
    refund(ledger, held.charges)
    touch(held.name)
  end
  refund(K.CLUSTER, claim.charges)
  call('DEL', allocation)
  call('SREM', K.JOB_ALLOCATIONS:format(job), id)
  note_opening()
  if #claim.charges > 0 then wake_pools() end
end

if (args.running or #args.ended > 0) and go and call('HSETNX', job_key, 'started', go) == 1 then
  call('HSET', job_key, 'state', 'running')
  note(job, 'started')
end
if args.address then call('HSET', allocation, 'address:' .. host, args.address) end
if args.running then call('HSET', allocation, 'running', args.running) end
if hosts == host then apply_for_one_host() else apply_for_several_hosts() end
local released = false
if args.done then
  call('HSET', allocation, 'host:' .. host, 'done')
  released = call('HINCRBY', allocation, 'undone', -1) == 0
end
if released then release() end
settle(job)
if released or #args.ended > 0 then call('PUBLISH', K.ENDINGS, job) end
return released and 'released' or 'applied'
