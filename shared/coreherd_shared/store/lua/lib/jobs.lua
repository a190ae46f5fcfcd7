local function note(job, what) call('RPUSH', K.JOB_EVENTS:format(job), int(now()) .. ' ' .. what) end

-- The first member that does not complete decides how the job ends, unless all of it is cancelled.
local function count_ended(job, number, state, outcome, position)
  local key = K.JOB:format(job)
  call('HINCRBY', key, 'count:' .. state, int(number))
  if state == 'completed' then return end
  local decided, cancel = unpack(call('HMGET', key, 'end_state', 'cancel'))
  if not decided or (cancel and state == 'cancelled') then
    call('HSET', key, 'end_state', state, 'outcome', outcome, 'position', position or '')
  end
end

local function record_result(job, position, allocation, state, outcome)
  local result = int(now()) .. ' ' .. allocation .. ' ' .. outcome
  call('HSET', K.JOB_RESULTS:format(job), position, result)
  count_ended(job, 1, state, outcome, position)
end

-- After any change to a job: list it if it can take more, end it if nothing is left.
local function settle(job)
  relist(job)
  local key = K.JOB:format(job)
  local waiting, state, mail = unpack(call('HMGET', key, 'waiting', 'end_state', 'mail'))
  if waiting ~= '0' or call('EXISTS', K.JOB_ALLOCATIONS:format(job)) == 1 then return end
  state = state or 'completed'
  call('HSET', key, 'state', state, 'ended', int(now()))
  call('DEL', K.JOB_RETURNED:format(job))
  call('ZREM', K.ACTIVE_JOBS, job)
  call('ZADD', K.ENDED_JOBS, int(now()), job)
  note(job, state)
  call('PUBLISH', K.ENDINGS, job)
  if mail then wake(K.ALLOCATOR_QUEUE, 'mail', job) end
end
