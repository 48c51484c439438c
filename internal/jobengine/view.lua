
-- Stands in for a list command on a fair queue. This text follows deal.lua.
--
-- From the right, the queue is shown as its lanes and its front, by the age of their oldest jobs,
-- and then its inbox. So the last job is the one that has waited longest.
local command = ARGV[2]

-- Returns the jobs from one position to another, as LRANGE does.
local function range(q, first, last)
  local length, front = call('LLEN', q.key), depth(q)
  local total, ages = length + q.count, own(q, 'ages')
  if first < 0 then first = math.max(0, total + first) end
  if last < 0 then last = total + last end
  last = math.min(last, total - 1)
  local lanes, frontAt = call('ZCARD', ages), call('ZCOUNT', ages, '-inf', '(' .. q.since)

  -- Returns the list that has the nth part from the right, where it begins there, and its length.
  local function part(n)
    if n > lanes then return q.key, 0, length - front end
    if n == frontAt then return q.key, length - front, front end
    if n > frontAt then n = n - 1 end
    local jobs = lane(q, call('ZRANGE', ages, n, n)[1])
    return jobs, 0, call('LLEN', jobs)
  end

  local pages, passed, fromLeft = {}, 0, first < total - 1 - last
  for n = 0, lanes + 1 do
    if first > last or passed > (fromLeft and last or total - 1 - first) then break end
    local key, offset, size = part(fromLeft and lanes + 1 - n or n)
    local begins = fromLeft and passed or total - passed - size
    local from, to = math.max(first - begins, 0), math.min(last - begins, size - 1)
    if from <= to then pages[#pages + 1] = call('LRANGE', key, offset + from, offset + to) end
    passed = passed + size
  end
  local out = {}
  for n = 1, #pages do
    for _, job in ipairs(pages[fromLeft and n or #pages + 1 - n]) do out[#out + 1] = job end
  end
  return out
end

local function removeFromLane(q, name, count, job)
  local jobs, times = lane(q, name)
  local found = call('LPOS', jobs, job, 'RANK', count < 0 and -1 or 1, 'COUNT', math.abs(count))
  if not found[1] then return 0 end
  for _, at in ipairs(found) do call('LSET', times, at, '') end
  call('LREM', times, count, '')
  call('LREM', jobs, count, job)
  relist(q, name, -#found)
  return #found
end

local function remove(q, count, job)
  local most, sign = count == 0 and 2 ^ 32 or math.min(math.abs(count), 2 ^ 32), count < 0 and -1 or 1
  local refusal = redis.pcall('LREM', own(q, 'none'), 0, job) -- A refusal must come before the front is off.
  if type(refusal) == 'table' then return refusal end
  local front = lift(q)
  local removed = call('LREM', q.key, sign * most, job)
  for i = #front, 1, -1 do
    if removed < most and front[i] == job then
      table.remove(front, i)
      removed = removed + 1
    end
  end
  for _, name in ipairs(removed < most and call('ZRANGE', own(q, 'ages'), 0, -1) or {}) do
    if removed < most then removed = removed + removeFromLane(q, name, sign * (most - removed), job) end
  end
  replace(q, front)
  return removed
end

local function delete(q)
  local deleted = redis.pcall(command, q.key)
  if not q.mark or type(deleted) == 'table' then return deleted end
  for _, name in ipairs(call('ZRANGE', own(q, 'ages'), 0, -1)) do call('UNLINK', lane(q, name)) end
  close(q)
  return q.count > 0 and 1 or deleted
end

if command == 'del' or command == 'unlink' then
  local sum = 0
  for _, key in ipairs(KEYS) do
    local deleted = delete(open(key))
    if type(deleted) == 'table' then return deleted end
    sum = sum + deleted
  end
  return sum
end

local q = open(KEYS[1])
if not q.mark then return redis.pcall(command, q.key, unpack(ARGV, 3)) end
local length = redis.pcall('LLEN', q.key)
if type(length) == 'table' then return length end
local n = tonumber(ARGV[3])
if command == 'llen' then return length + q.count end
if command == 'lrem' then return remove(q, n, ARGV[4]) end
if command == 'lrange' then return range(q, n, tonumber(ARGV[4])) end
return -n <= length + q.count and range(q, n, n)[1] or false
