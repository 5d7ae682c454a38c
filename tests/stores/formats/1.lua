-- Format 1: every call of the store contract, as one script.
--
-- KEYS[1] is the agent's prefix. It holds a hash tag, so all keys below it are in one cluster slot.
-- KEYS[2] is any other key of that slot. A cluster refuses a call with several keys, one of them missing, while
-- their slot moves to another node. Without that, the script would run on half of the data.
-- ARGV is a run of calls, each a name, a count and that many arguments. The reply has {ok, result} for each.
--
-- Redis cannot roll back, but once a script has written it is no longer refused for lack of memory. So a
-- call checks first and writes last. A client may send a script twice, so each call is safe to repeat.

local redis_call, prefix, calls = redis.call, KEYS[1], {}
local leases, expiry, due = prefix .. 'leases', prefix .. 'expiry', prefix .. 'due'
local claims, claim_expiry = prefix .. 'claims', prefix .. 'claim-expiry'

-- One clock for all replicas.
local clock = redis_call('TIME')
local now = clock[1] + clock[2] / 1e6

local function key(kind, id) return prefix .. kind .. ':' .. id end

local function overdue(index, time, limit)
  return redis_call('ZRANGEBYSCORE', index, '-inf', time, 'LIMIT', 0, limit)
end

-- A task is in four lists: its scope's and its context's, each whole and by state.
local function lists(scope, context, state)
  return {key('list', scope), key('list', scope .. state), key('list', context), key('list', context .. state)}
end

local function unlist(id)
  local scope, context, state, rank =
    unpack(redis_call('HMGET', key('task', id), 'scope', 'context', 'state', 'rank'))
  for _, list in ipairs(rank and lists(scope, context, state) or {}) do redis_call('ZREM', list, rank .. id) end
end

function calls.open(format)
  local kind = redis_call('TYPE', prefix .. 'format').ok
  if kind == 'none' then redis_call('SET', prefix .. 'format', format) elseif kind ~= 'string' then return kind end
  return redis_call('GET', prefix .. 'format')
end

-- Any further arguments are fields of the task's hash, with their values.
function calls.append(id, start, writer, nonce, origin, events, position, owner, lease, expires, scope, context, state, rank, ...)
  local task, log, entry = key('task', id), key('log', id), position .. '-0'
  local old = redis_call('HMGET', task, 'position', 'owner', 'state', 'rank', 'expires')
  if (old[1] or '0') ~= start or (old[2] or '') ~= writer then
    local found = redis_call('XRANGE', log, entry, entry)[1]
    return found ~= nil and found[2][2] == nonce
  end
  redis_call('XADD', log, entry, 'nonce', nonce, 'events', events)
  if old[3] ~= state or old[4] ~= rank then
    unlist(id)
    for _, list in ipairs(lists(scope, context, state)) do redis_call('ZADD', list, 0, rank .. id) end
  end
  if owner ~= writer then
    if owner == '' then redis_call('ZREM', leases, id) else redis_call('ZADD', leases, now + lease, id) end
  end
  if old[5] ~= expires then
    if tonumber(expires) == 0 then redis_call('ZREM', expiry, id) else redis_call('ZADD', expiry, expires, id) end
  end
  redis_call('HSET', task, 'position', position, 'owner', owner, 'expires', expires,
    'scope', scope, 'context', context, 'state', state, 'rank', rank, ...)
  redis_call('PUBLISH', key('changed', id), origin)
  return true
end

function calls.get(id, ...) return redis_call('HMGET', key('task', id), 'head', 'owner', ...) end

function calls.read(id, first, max_bytes)
  local found, left, count = {}, tonumber(max_bytes), 1
  while true do
    local entries = redis_call('XRANGE', key('log', id), first, '+', 'COUNT', count)
    for _, entry in ipairs(entries) do
      local events = entry[2][4]
      found[#found + 1] = {tonumber(entry[1]:sub(1, -3)), events}
      -- The first record may be mostly behind the reader, so it does not count.
      if #found > 1 then left = left - #events end
      if left <= 0 then return found end
      first = '(' .. entry[1]
    end
    if #entries < count then return found end
    count = math.min(32, math.ceil(left / #found[#found][2]))
  end
end

function calls.find(name, since, before, limit)
  local list, heads = key('list', name), {}
  for i, member in ipairs(redis_call('ZREVRANGEBYLEX', list, '(' .. before, '[' .. since, 'LIMIT', 0, limit)) do
    heads[i] = calls.get(member:sub(#since + 1))
  end
  return {heads, redis_call('ZLEXCOUNT', list, '[' .. since, '+')}
end

function calls.renew(id, owner, lease)
  if redis_call('HGET', key('task', id), 'owner') ~= owner then return false end
  redis_call('ZADD', leases, now + lease, id)
  return true
end

function calls.revoke(id, revoked)
  if (redis_call('HGET', key('task', id), 'owner') or '') == '' then return end
  redis_call('HSET', key('task', id), 'owner', revoked)
  redis_call('PUBLISH', prefix .. 'revoked', id)
end

function calls.lapsed(limit) return overdue(leases, now, limit) end

function calls.claim(name, value, expires)
  if redis_call('HSETNX', claims, name, value) == 1 then redis_call('ZADD', claim_expiry, expires, name) end
  return redis_call('HGET', claims, name)
end

-- A task's hooks are one hash, from id to {config, position, holder}. Their times are in `due`.
local function hook_name(id, hook) return cmsgpack.pack({id, hook}) end
local function set_hook(id, hook, fields) redis_call('HSET', key('hooks', id), hook, cmsgpack.pack(fields)) end
local function get_hook(id, hook)
  local packed = redis_call('HGET', key('hooks', id), hook)
  return packed and cmsgpack.unpack(packed)
end

function calls.put_hook(id, hook, config, position)
  if redis_call('EXISTS', key('task', id)) == 0 then return end
  local known = get_hook(id, hook)
  set_hook(id, hook, known and {config, known[2], known[3]} or {config, tonumber(position), ''})
  if not known then redis_call('ZADD', due, now, hook_name(id, hook)) end
end

function calls.hooks(id)
  local found = redis_call('HKEYS', key('hooks', id))
  for i, hook in ipairs(found) do found[i] = {hook, unpack(get_hook(id, hook), 1, 2)} end
  return found
end

function calls.delete_hook(id, hook)
  redis_call('HDEL', key('hooks', id), hook)
  redis_call('ZREM', due, hook_name(id, hook))
end

function calls.hold_hook(id, hook, holder, position, seconds)
  local known = get_hook(id, hook)
  if not known then return end
  local taken = known[3] ~= '' and known[3] ~= holder
  if taken and tonumber(redis_call('ZSCORE', due, hook_name(id, hook))) > now then return end
  position = math.max(position, known[2])
  set_hook(id, hook, {known[1], position, holder})
  redis_call('ZADD', due, now + seconds, hook_name(id, hook))
  return {known[1], position}
end

function calls.release_hook(id, hook, holder, due_in)
  local known = get_hook(id, hook)
  if not known or known[3] ~= holder then return end
  set_hook(id, hook, {known[1], known[2], ''})
  redis_call('ZADD', due, due_in == '' and '+inf' or now + due_in, hook_name(id, hook))
end

function calls.due_hooks(limit)
  local found = overdue(due, now, limit)
  for i, name in ipairs(found) do found[i] = cmsgpack.unpack(name) end
  return found
end

-- Returns whether there may be more to remove.
function calls.expire(time, limit)
  local ids, names = overdue(expiry, time, limit), overdue(claim_expiry, time, limit)
  for _, id in ipairs(ids) do
    unlist(id)
    for _, hook in ipairs(redis_call('HKEYS', key('hooks', id))) do calls.delete_hook(id, hook) end
    redis_call('UNLINK', key('task', id), key('log', id))
    redis_call('ZREM', leases, id)
    redis_call('ZREM', expiry, id)
  end
  for _, name in ipairs(names) do
    redis_call('HDEL', claims, name)
    redis_call('ZREM', claim_expiry, name)
  end
  return math.max(#ids, #names) == tonumber(limit)
end

local replies, at = {}, 1
while ARGV[at] do
  local last = at + 1 + ARGV[at + 1]
  local ok, result = pcall(calls[ARGV[at]], unpack(ARGV, at + 2, last))
  if not ok then
    result = result.err or result
    if result:find('READONLY') then return redis.error_reply('READONLY This server is a replica') end
  end
  replies[#replies + 1] = {ok and 1 or 0, result or false}
  at = last + 1
end
return replies
