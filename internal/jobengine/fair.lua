
-- The operations on fair queues. This text follows move.lua and deal.lua.
local ops = {}
-- A queue is given back once no node has wanted it fair for this long.
local grace = 500

-- Is move for a queue whose front is off, which must go back even if the move fails.
local failure
local function tryMove()
  local done, moved = pcall(move, math.huge)
  if done then return moved end
  failure = redis.error_reply(type(moved) == 'table' and moved.err or moved)
  return {}
end

-- Deals for workers that pop the list itself, so that it lasts them some tens of milliseconds.
local function feed(q)
  local last = call('HMGET', own(q, 'fair'), 'fed', 'portion')
  local portion = tonumber(last[2]) or 1
  portion = now - (last[1] or 0) < 50 and math.min(2 * portion, 256) or math.ceil(portion / 4)
  call('HSET', own(q, 'fair'), 'fed', now, 'portion', portion)
  deal(q, portion)
end

-- Returns what a queue needs: see the constants in fair.go.
local function tend(q, wanted)
  local length = redis.pcall('LLEN', q.key)
  if type(length) == 'table' then return 0 end
  if not q.mark then return wanted and length > 0 and 1 or 0 end
  local stale = now - (call('HGET', own(q, 'fair'), 'wanted') or 0)
  if not wanted and stale > grace then return 2 end
  if wanted and stale > grace / 5 then
    call('HSET', own(q, 'fair'), 'wanted', now)
    call('ZREMRANGEBYSCORE', own(q, 'spent'), '-inf', q.clock)
  end
  local front = depth(q)
  if front == 0 then feed(q) end
  if wanted and length > front then return 1 end
  return front == 0 and 3 or 0
end

function ops.tend()
  local out = {}
  while at < #ARGV do
    local q = open(arg())
    out[#out + 1] = tend(q, arg() == 'true')
  end
  return out
end

-- Returns the length of the inbox and then its oldest jobs, the oldest last. It shows none while
-- older ones are still to come back, from a lane or from a sweep.
function ops.inbox()
  local q, aside, n = open(arg()), arg(), num()
  if call('EXISTS', aside) == 1 or now < tonumber(call('HGET', own(q, 'fair'), 'paused') or 0) then return {} end
  local front = depth(q)
  local out = call('LRANGE', q.key, -front - n, -front - 1)
  table.insert(out, 1, tostring(call('LLEN', q.key) - front))
  return out
end

-- Carries out a plan for the inbox. After the plan come the lane, if any, and the time of each job.
function ops.intake()
  local q, list = open(arg()), arg()
  local front = lift(q)
  local moved, gains = tryMove(), {}
  for _, i in ipairs(moved) do
    local name = ARGV[at + 2 * i - 1]
    if name ~= '' then
      gains[name] = gains[name] or {}
      table.insert(gains[name], ARGV[at + 2 * i])
    end
  end
  for name, since in pairs(gains) do
    local _, times = lane(q, name)
    call('LPUSH', times, unpack(since))
    relist(q, name, #since)
  end
  call('HSET', P .. 'shared', q.key, list)
  call('HSET', own(q, 'fair'), 'wanted', now)
  replace(q, front)
  return failure or #moved
end

-- Returns some jobs to the inbox, newest first, so that they end up in their order. They are those of
-- one lane, or with no name of any. It returns how many.
function ops.giveBack()
  local q, only, most = open(arg()), arg(), 500
  if not q.mark then return 0 end
  call('LLEN', q.key) -- It fails on a key of the wrong type.
  local front, given = lift(q), 0
  repeat
    local name = only ~= '' and only or call('ZRANGE', own(q, 'ages'), -1, -1)[1]
    if not name then break end
    local jobs, times = lane(q, name)
    local n = 0
    while given + n < most and call('LMOVE', jobs, q.key, 'LEFT', 'RIGHT') do n = n + 1 end
    if given + n < most then call('DEL', times) else call('LTRIM', times, n, -1) end
    relist(q, name, -n)
    given = given + n
  until only ~= '' or given == most
  call('HSET', own(q, 'fair'), 'paused', given == most and now + grace or 0)
  replace(q, front)
  if only == '' and call('EXISTS', own(q, 'ages')) == 0 then close(q) end
  return given
end

-- Returns the front, the oldest job last.
function ops.front()
  local q = open(arg())
  local n = depth(q)
  return n > 0 and call('LRANGE', q.key, -n, -1) or {}
end

-- Carries out a plan for a lane. Those of its jobs that are in the front first go back to the lane.
function ops.sift()
  local q, name, planned = open(arg()), arg(), {}
  if not q.mark then return 0 end
  for i = at + 1, #ARGV do planned[ARGV[i]] = true end
  local jobs, times = lane(q, name)
  local front, stay, back = lift(q), {}, 0
  for i = #front, 1, -1 do
    if planned[front[i]] then
      call('RPUSH', jobs, front[i])
      call('RPUSH', times, q.since)
      back = back + 1
    else
      table.insert(stay, 1, front[i])
    end
  end
  local n = #tryMove()
  call('LTRIM', times, 0, -n - 1)
  relist(q, name, back - n)
  replace(q, stay)
  return failure or n
end

-- Returns the next cursor, and then the name, oldest time and length of some lanes.
function ops.lanes()
  local q = open(arg())
  local page = call('ZSCAN', own(q, 'ages'), arg(), 'COUNT', 500)
  local out = {}
  for i = 1, #page[2], 2 do
    local name = page[2][i]
    table.insert(out, name)
    table.insert(out, page[2][i + 1])
    table.insert(out, tostring(call('LLEN', (lane(q, name)))))
  end
  return {page[1], out}
end

-- Returns so many of the oldest jobs of each lane whose key is given.
function ops.oldest()
  local _, n, out = arg(), num(), {}
  while at < #ARGV do table.insert(out, call('LRANGE', arg(), -n, -1)) end
  return out
end

-- Returns how many jobs each lane has been dealt since the last call. The empty name is among them
-- if the queue has had lanes for all that time.
function ops.starts()
  local q = open(arg())
  local starts = call('HGETALL', own(q, 'starts'))
  call('UNLINK', own(q, 'starts'))
  if q.mark then call('HSET', own(q, 'starts'), '', 0) end
  return starts
end

function ops.price()
  local costs = P .. 'costs:' .. arg()
  call('UNLINK', costs)
  while at < #ARGV do call('HSET', costs, arg(), arg()) end
  call('EXPIRE', costs, 60)
end

local op = arg()
call('DEL', P .. 'none') -- as in ops.lua
return ops[op]() or 0
