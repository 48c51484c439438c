
-- The engine's operations. This text follows move.lua.
local ops = {}
local slack, passLife, hour, fairPasses = 100, 60000, 3600000, 64

-- A token makes a move safe to repeat when its outcome is unknown.
function ops.move()
  local token = arg()
  if token ~= '' and call('EXISTS', P .. 'once:' .. token) == 1 then return 0 end
  local moved = move(math.huge)
  if token ~= '' then call('SET', P .. 'once:' .. token, 1, 'EX', 120) end
  return #moved
end

ops.add = ops.move

-- Holds a job that a worker has popped, in place of its copy. It is safe to repeat.
function ops.withhold()
  local taken, field, workersList = P .. 'taken:' .. arg(), arg(), arg()
  if call('HEXISTS', taken, field) == 0 then return 0 end
  move(math.huge)
  if workersList ~= '' then redis.pcall('LREM', workersList, 1, ARGV[at - 2]) end
  return call('HDEL', taken, field)
end

-- Puts a whole bin ahead of the jobs of another, unless that has many.
function ops.merge()
  local from, to = place(), place()
  local n = call('LLEN', from.key)
  if n == 0 or call('LLEN', to.key) > 1000 then return 0 end
  while call('RPOPLPUSH', to.key, from.key) do end
  call('RENAME', from.key, to.key)
  enter(to, n)
  tidy(from)
  return n
end

function ops.mark() call('SET', arg(), 1, 'PX', arg()) end

function ops.pace() call('HSET', P .. 'paces', arg(), arg()) end

function ops.purge()
  local bin = place()
  local n = call('LLEN', bin.key)
  call('UNLINK', bin.key)
  tidy(bin)
  return n
end

-- Returns the size and the oldest header of each bin.
function ops.measure()
  local out = {}
  while at < #ARGV do
    local key = arg()
    out[#out + 1] = {call('LLEN', key), (call('LINDEX', key, -1) or ''):sub(1, 32)}
  end
  return out
end

-- Returns a list's length, and a digest of the entry at each end.
function ops.ends()
  local key = arg()
  local function digest(i) return redis.sha1hex(call('LINDEX', key, i) or '') end
  return {call('LLEN', key), digest(0) .. digest(-1)}
end

-- Renews a replay's record, or with no life removes it. Returns who has asked it to stop.
function ops.replay()
  local id, life, record = arg(), num(), arg()
  if life == 0 then return call('HDEL', P .. 'replays', id) end
  call('HSET', P .. 'replays', id, string.format('%.0f %s', now + life, record))
  call('PEXPIRE', P .. 'replays', life)
  return call('GET', P .. 'stop:' .. id) or ''
end

function ops.replays()
  local out = {}
  for _, value in ipairs(call('HVALS', P .. 'replays')) do
    local ends, record = value:match('^(%d+) (.*)$')
    if tonumber(ends) > now then out[#out + 1] = record end
  end
  return out
end

function ops.stop()
  local id = arg()
  if call('HEXISTS', P .. 'replays', id) == 0 then return 0 end
  call('SET', P .. 'stop:' .. id, arg(), 'EX', 60)
  return 1
end

function ops.lock()
  local key, owner, life = P .. 'lock:' .. arg(), arg(), num()
  if (call('GET', key) or owner) ~= owner then return 0 end
  if life == 0 then call('DEL', key) else call('SET', key, owner, 'PX', life) end
  return 1
end

-- Returns a sweep's survivors to the front of their queue, and how many remain.
function ops.restore()
  local aside, queue = place(), arg()
  if call('EXISTS', queue) == 0 and call('EXISTS', aside.key) == 1 then call('RENAME', aside.key, queue) end
  for _ = 1, 200 do
    if not call('LMOVE', aside.key, queue, 'LEFT', 'RIGHT') then break end
  end
  tidy(aside)
  return call('LLEN', aside.key)
end

-- Claims gates that are due. Returns the wait for the next, then a bin of each.
function ops.due()
  local out = {hour}
  for _, gate in ipairs(call('ZRANGEBYSCORE', P .. 'due', '-inf', now, 'LIMIT', 0, 32)) do
    local bin = call('ZRANGE', P .. 'gate:' .. gate, 0, 0)[1]
    if bin then call('ZADD', P .. 'due', now + 2000, gate) else call('ZREM', P .. 'due', gate) end
    out[#out + 1] = bin
  end
  local soonest = call('ZRANGE', P .. 'due', 0, 0, 'WITHSCORES')[2]
  if soonest then out[1] = soonest - now end
  return out
end

local function schedule(gate, time) call('ZADD', P .. 'due', 'XX', time, gate) end

function ops.schedule()
  local gate = arg()
  call('ZADD', P .. 'gate:' .. gate, 'XX', now, arg())
  schedule(gate, now + num())
end

function ops.wake()
  while at < #ARGV do
    local gate, bin, stays = arg(), arg(), arg()
    if stays == 'false' then call('ZADD', P .. 'gate:' .. gate, 'XX', 0, bin) end
    schedule(gate, now)
  end
end

local function limit()
  local l = {}
  l.gate, l.rule, l.interval, l.concurrency, l.ahead = arg(), arg(), num(), num(), num()
  l.passes, l.slots, l.last = P .. 'passes:' .. l.gate, P .. 'slots:' .. l.gate, P .. 'rate:' .. l.gate
  return l
end

local function live(key)
  call('ZREMRANGEBYSCORE', key, '-inf', now)
  return call('ZCARD', key)
end

-- Returns how many turns a rate has to give, and the time of the first.
local function turns(l)
  if l.interval == 0 then return math.huge, now end
  local first = math.max((call('GET', l.last) or 0) + l.interval, now - slack)
  return math.max(0, math.floor((now - first) / l.interval) + 1), first
end

local function spend(l, first, n)
  if l.interval == 0 or n == 0 then return end
  call('SET', l.last, first + (n - 1) * l.interval, 'PX', math.ceil(l.interval) + 1000)
end

-- Released jobs enter a queue at the front, or a long one would keep them below
-- their rate. But a limit above what the workers can do would then starve all the
-- others. So once a limit's worth have overtaken one job, as many go to the back.
-- This returns the end to use, and what records how many used it.
local function entrance(l, queue, passes)
  local waiting = queue ~= '' and call('LINDEX', queue, -passes - 1)
  if not waiting then return 'LPUSH' end
  local key, job = P .. 'overtaken:' .. l.gate .. ' ' .. queue, redis.sha1hex(waiting)
  local last = call('HMGET', key, 'job', 'by')
  local by, worth = tonumber(last[2]) or 0, math.max(l.ahead, l.concurrency)
  if by >= 2 * worth or by < worth and last[1] ~= job then by = 0 end
  return by < worth and 'RPUSH' or 'LPUSH', function(n)
    call('HSET', key, 'job', job, 'by', by + n)
    call('PEXPIRE', key, 10 * passLife)
  end
end

-- Lets out the parked jobs whose turn it is, each with a pass to start. Few passes
-- are out at a time, or turns would pile up while the workers are busy.
function ops.release()
  local l, queue, aside = limit(), arg(), arg()
  local passes, room = live(l.passes), math.huge
  local n, first = turns(l)
  local emptied = queue ~= '' and call('EXISTS', queue, aside) == 0
  if l.interval > 0 then room = l.ahead - (emptied and 0 or passes) end
  if l.concurrency > 0 then room = math.min(room, l.concurrency - live(l.slots) - passes) end
  local push, overtook = 'LPUSH', nil
  if call('EXISTS', P .. 'fair:' .. queue) == 1 then
    room = math.min(room, fairPasses - passes) -- They wait for their tenant's turn, and must not outlast their passes.
  else
    push, overtook = entrance(l, queue, passes)
  end
  local moved, bin = move(math.min(n, room), push)
  for _, i in ipairs(moved) do
    if ARGV[at + i] then call('ZADD', l.passes, now + passLife, ARGV[at + i]) end
  end
  if #moved > 0 then
    if overtook then overtook(#moved) end
    call('PEXPIRE', l.passes, passLife)
    call('ZADD', P .. 'gate:' .. l.gate, 'XX', now, bin.name) -- Bins take turns.
  end
  spend(l, first, #moved)
  if #moved >= n then
    schedule(l.gate, math.max(math.ceil(first + #moved * l.interval), now + 10))
  else
    schedule(l.gate, #moved >= room and now + 1000 or now)
  end
  return #moved
end

function ops.passed()
  local out = {}
  while at < #ARGV do
    local key, id = P .. 'passes:' .. arg(), arg()
    out[#out + 1] = tonumber(call('ZSCORE', key, id) or 0) > now and 1 or 0
  end
  return out
end

-- Decides whether a job may start. Middleware names a lease and the wire does not.
function ops.start()
  local l, id, lease, life = limit(), arg(), arg(), num()
  local fetched = P .. 'fetched:' .. l.gate .. ' ' .. id
  local paid = call('ZREM', l.passes, id) == 1
  if paid then schedule(l.gate, now) end
  if lease ~= '' and call('DEL', fetched) == 1 then -- The wire has charged for it.
    paid = true
    call('ZREM', l.slots, id)
  end
  if l.concurrency > 0 and live(l.slots) + (paid and 0 or live(l.passes)) >= l.concurrency then return 0 end
  if not paid then
    local n, first = turns(l)
    if n == 0 or call('EXISTS', P .. 'gate:' .. l.gate) == 1 then return 0 end
    spend(l, first, 1)
    call('HINCRBY', P .. 'matched', l.rule, 1)
  end
  if lease == '' then call('SET', fetched, 1, 'EX', 10) end
  if l.concurrency > 0 then
    call('ZADD', l.slots, now + life, lease ~= '' and lease or id)
    call('PEXPIRE', l.slots, hour)
    if lease == '' then call('ZADD', P .. 'running', now, l.gate .. ' ' .. id) end
  end
  return 1
end

-- Renews a slot, or with no life frees it. Returns whether it was still held.
function ops.lease()
  local gate, holder, life = arg(), arg(), num()
  local slots = P .. 'slots:' .. gate
  local held = tonumber(call('ZSCORE', slots, holder) or 0) > now
  if life == 0 then
    call('ZREM', slots, holder)
    call('ZREM', P .. 'running', gate .. ' ' .. holder)
    schedule(gate, now)
  elseif held then
    call('ZADD', slots, now + life, holder)
    call('PEXPIRE', slots, hour)
  end
  return held and 1 or 0
end

function ops.ledger()
  call('SET', P .. 'edition', arg())
  for _ = 1, num() do
    local id = arg()
    call('HDEL', P .. 'rules', id)
    call('ZADD', P .. 'ended', now, id)
  end
  call('ZREMRANGEBYRANK', P .. 'ended', 0, -10001)
  while at < #ARGV do
    local id, record = arg(), arg()
    if not call('ZSCORE', P .. 'ended', id) then call('HSET', P .. 'rules', id, record) end
  end
end

function ops.count()
  local key, life = arg(), arg()
  while at < #ARGV do call('HINCRBY', key, arg(), arg()) end
  call('EXPIRE', key, life)
end

function ops.saw()
  local most, life = num(), arg()
  while at < #ARGV do call('ZADD', P .. 'seen', now, arg()) end
  call('ZREMRANGEBYRANK', P .. 'seen', 0, -most - 1)
  call('PEXPIRE', P .. 'seen', life)
end

-- Returns each fact and its age.
function ops.sightings()
  local out = call('ZRANGE', P .. 'seen', 0, -1, 'WITHSCORES')
  for i = 2, #out, 2 do out[i] = string.format('%d', now - out[i]) end
  return out
end

-- A full Redis refuses a script only until its first write. Moving jobs is how it
-- recovers, so only what brings in new ones waits for room.
local op = arg()
if op ~= 'add' then call('DEL', P .. 'none') end
return ops[op]() or 0
