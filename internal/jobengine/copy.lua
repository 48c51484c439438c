
-- Keeps a copy of a member of a sorted set, by default the first, and returns it.
local job = ARGV[4] ~= '' and ARGV[4] or call('ZRANGE', KEYS[1], 0, 0)[1]
local score = job and call('ZSCORE', KEYS[1], job)
forget(5)
if not score then return false end
local refusal = sign()
if refusal then return refusal end
keep(1, 'SORTED', KEYS[1], job, score)
return job
