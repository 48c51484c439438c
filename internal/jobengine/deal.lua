
-- Deals the jobs of a fair queue; see fair.go. This text follows keep.lua or move.lua.
-- A front that has grown past this is taken for part of the inbox.
local deepestFront = 5000

-- Reads the state of a queue, which has no mark unless it has been taken in.
local function open(key)
  local s = call('HMGET', P .. 'fair:' .. key, 'mark', 'count', 'clock', 'since')
  return {key = key, mark = s[1], count = tonumber(s[2]) or 0, clock = s[3] or 0, since = s[4] or 0}
end

local function own(q, what) return P .. what .. ':' .. q.key end

-- Returns the keys of a lane's jobs and of their times.
local function lane(q, name) return P .. 'lane:' .. q.key .. ' ' .. name, P .. 'times:' .. q.key .. ' ' .. name end

-- Leaves an ordinary list. The lanes must be gone.
local function close(q)
  call('UNLINK', own(q, 'fair'), own(q, 'turns'), own(q, 'ages'), own(q, 'spent'), own(q, 'starts'))
  call('HDEL', P .. 'shared', q.key)
end

local function save(q)
  call('HSET', P .. 'fair:' .. q.key, 'mark', q.mark, 'count', q.count, 'clock', q.clock, 'since', q.since)
end

-- Takes at most n jobs from the lane whose turn is the earliest, for as long as it stays so. Each puts
-- that lane's turn off by what its jobs cost. Returns them and the first one's time, or nil if no lane has jobs.
local function draw(q, n)
  local turns, ages = own(q, 'turns'), own(q, 'ages')
  local first = call('ZRANGE', turns, '0', n > 1 and '1' or '0', 'WITHSCORES')
  local name, turn = first[1], tonumber(first[2])
  if not name then return nil end
  local cost = call('HGET', own(q, 'costs'), name) or 1
  if first[3] then n = math.max(1, math.min(n, math.ceil((first[4] - turn) / cost))) end
  local jobsKey, timesKey = lane(q, name)
  local jobs, times = call('RPOP', jobsKey, n) or {}, call('RPOP', timesKey, n) or {}
  local following = call('LINDEX', timesKey, '-1')
  local last = turn + (#jobs - 1) * cost
  q.clock, q.count, turn = math.max(q.clock, last), q.count - #jobs, last + cost
  call('HINCRBY', own(q, 'starts'), name, #jobs)
  if following then
    call('ZADD', turns, turn, name)
    call('ZADD', ages, following, name)
  else
    call('ZREM', turns, name)
    call('ZREM', ages, name)
    call('ZADD', own(q, 'spent'), turn, name)
    -- New lanes begin at the clock. If it stood still, a stream of them would keep all others waiting.
    q.clock = math.min(q.clock + 1 / (call('ZCARD', turns) + 1), last + 1)
  end
  return jobs, times[1] or q.since
end

-- Moves the next n jobs to the front, which must be empty.
local function deal(q, n)
  local dealt = {}
  while #dealt < n do
    local jobs, since = draw(q, n - #dealt)
    if not jobs then break end
    if not dealt[1] or tonumber(since) < tonumber(q.since) then q.since = since end
    for _, job in ipairs(jobs) do table.insert(dealt, 1, job) end
  end
  if not dealt[1] then return close(q) end
  call('RPUSH', q.key, unpack(dealt))
  q.mark = dealt[1]
  save(q)
end

-- Returns how many jobs are in the front.
local function depth(q)
  local at = q.mark and call('LPOS', q.key, q.mark, 'RANK', -1, 'MAXLEN', deepestFront)
  return at and call('LLEN', q.key) - at or 0
end

-- Takes the front off a queue, so that the inbox ends it. Replace must follow.
local function lift(q)
  local n = depth(q)
  return n > 0 and call('RPOP', q.key, n) or {}
end

local function replace(q, front)
  if not front[1] then return deal(q, 1) end
  for i = #front, 1, -1 do call('RPUSH', q.key, front[i]) end
  q.mark = front[#front]
  save(q)
end

-- Brings the indexes up to date with a lane that has gained or lost jobs. A lane that was idle
-- has saved up no turns, but still pays for its last job.
local function relist(q, name, gained)
  local _, times = lane(q, name)
  local oldest = call('LINDEX', times, -1)
  q.count = q.count + gained
  if not oldest then
    call('ZREM', own(q, 'turns'), name)
    call('ZREM', own(q, 'ages'), name)
  elseif call('ZADD', own(q, 'ages'), oldest, name) == 1 then
    call('ZADD', own(q, 'turns'), math.max(q.clock, call('ZSCORE', own(q, 'spent'), name) or 0), name)
  end
end
