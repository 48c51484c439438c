-- Every change to a store. ARGV[1] names the operation.
-- Numbers stay strings, since Lua's cannot hold an int64.

local MAX = '9223372036854775807'

-- add wraps as an int64 does. Redis would refuse, and leave the script half done.
local function add(key, field, n)
  if n == '0' or type(redis.pcall('HINCRBY', key, field, n)) ~= 'table' then
    return
  end
  local back = n:sub(1, 1) == '-' and '' or '-'
  for _, step in ipairs({ back .. MAX, back .. '1', n, back .. MAX, back .. '1' }) do
    redis.call('HINCRBY', key, field, step)
  end
end

-- record returns the owner, seq, next offset and expiry of a writer.
local function record(name)
  return (redis.call('HGET', KEYS[1], name) or ''):match('(%d+) (%d+) (%d+) (%d+)')
end

local function store(name, ...)
  redis.call('HSET', KEYS[1], name, table.concat({ ... }, ' '))
end

local ops = {}

function ops.claim(name, owner, expires)
  local was, _, next = record(name)
  if was ~= owner then
    store(name, owner, '0', next or '0', expires)
  end
  return next or '0'
end

-- KEYS has the writers, and then for each bucket its hash and its series' index.
-- From ARGV[7], each bucket has its time, a number of rows, and each row's value, count and sum.
function ops.apply(name, owner, seq, next, expires)
  local was, last = record(name)
  if was ~= owner or (last ~= seq and last + 1 ~= tonumber(seq)) then
    return 0
  elseif last == seq then
    return 1
  end
  local function each(bucket, row)
    local a = 7
    for k = 2, #KEYS, 2 do
      bucket(KEYS[k], KEYS[k + 1], ARGV[a])
      for i = 1, tonumber(ARGV[a + 1]) do
        row(KEYS[k], unpack(ARGV, a + 3 * i - 1, a + 3 * i + 1))
      end
      a = a + 2 + 3 * ARGV[a + 1]
    end
  end
  -- A script cannot roll back, so all that can fail comes first, and is safe to repeat.
  each(function(_, index, time)
    if time ~= '0' then
      redis.call('ZADD', index, time, time)
    end
  end, function(hash, value, _, sum)
    redis.call('HINCRBY', hash, 'n:' .. value, 0)
    if sum ~= '0' then
      redis.call('HINCRBY', hash, 's:' .. value, 0)
    end
  end)
  store(name, owner, seq, next, expires)
  each(function() end, function(hash, value, count, sum)
    add(hash, 'n:' .. value, count)
    add(hash, 's:' .. value, sum)
  end)
  return 1
end

function ops.sweep(now)
  for _, name in ipairs(redis.call('HKEYS', KEYS[1])) do
    local _, _, _, expires = record(name)
    if expires and expires ~= '0' and tonumber(expires) < tonumber(now) then
      redis.call('HDEL', KEYS[1], name)
    end
  end
  return 1
end

-- KEYS has a scratch key, and then a sketch for each argument to be merged into.
function ops.merge()
  for k = 2, #KEYS do
    if redis.call('SETNX', KEYS[k], ARGV[k]) == 0 then
      redis.call('SET', KEYS[1], ARGV[k])
      redis.call('PFMERGE', KEYS[k], KEYS[1])
    end
  end
  return redis.call('DEL', KEYS[1])
end

function ops.fold()
  local fields = redis.call('HGETALL', KEYS[1])
  for i = 1, #fields, 2 do
    if fields[i] ~= 'n:' then
      add(KEYS[1], 'n:', fields[i + 1])
      redis.call('HDEL', KEYS[1], fields[i])
    end
  end
  return 1
end

-- eviction returns the policy, or nothing if memory has no limit.
function ops.eviction()
  local info = redis.call('INFO', 'memory')
  return info:find('\nmaxmemory:0\r') and '' or info:match('maxmemory_policy:(%S+)') or ''
end

-- scan is in a script so that it runs on the shard of KEYS[1].
function ops.scan(cursor, pattern)
  return redis.call('SCAN', cursor, 'MATCH', pattern, 'COUNT', 1000)
end

return ops[ARGV[1]](unpack(ARGV, 2, math.min(#ARGV, 6)))
