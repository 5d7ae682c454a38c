-- The format marker, and the calls of migration.py. All but the import calls run on the root prefix, where format 1
-- kept its keys. Each is idempotent.

-- Renames a format-1 key, and leaves a string in its place. Every call of release 0.1 on that key then fails with
-- WRONGTYPE, which it reports as an unavailable store.
local function fence_key(name, ...)
  local key_type = redis_call('TYPE', prefix .. name).ok
  if key_type == 'string' then return end
  if key_type ~= 'none' then redis_call('RENAME', prefix .. name, build_key('format1', name)) end
  redis_call('SET', prefix .. name, 'migrated to format 2', ...)
end

local function fence_task(id)
  fence_key('task:' .. id, 'EX', 24 * 3600)
end

local function fence_format1()
  for _, id in ipairs(redis_call('ZRANGE', prefix .. 'leases', 0, -1)) do fence_task(id) end
  for _, name in ipairs({'leases', 'expiry', 'due', 'claims', 'claim-expiry'}) do fence_key(name) end
end

-- Returns the format and the shard count, which are set unless the format is unknown.
function calls.open_namespace(shard_count)
  local key_type = redis_call('TYPE', prefix .. 'format').ok
  local format = key_type == 'string' and redis_call('GET', prefix .. 'format') or key_type
  if format == 'none' or format == '1' then
    -- The first write is the one that a full server rejects, before anything has changed.
    redis_call('MSET', prefix .. 'format', '2', prefix .. 'shard-count', shard_count)
    if format == '1' then fence_format1() end
    format = '2'
  end
  return {format, redis_call('GET', prefix .. 'shard-count')}
end

-- A format-1 task has a lease if it is running, and an expiry time otherwise.
function calls.list_format1_tasks(limit)
  local ids = redis_call('ZRANGE', build_key('format1', 'leases'), 0, limit - 1)
  return #ids > 0 and ids or redis_call('ZRANGE', build_key('format1', 'expiry'), 0, limit - 1)
end

-- Returns {head, owner, saved, lease end, webhooks}, where each webhook is {id, config, position, holder, due time}.
function calls.export_task(id)
  fence_task(id)
  local task = redis_call('HMGET', build_key('format1', 'task:' .. id), 'head', 'owner', 'saved')
  task[4] = redis_call('ZSCORE', build_key('format1', 'leases'), id) or '0'
  task[5] = {}
  for index, webhook_id in ipairs(redis_call('HKEYS', build_key('hooks', id))) do
    local config, position, holder = unpack(cmsgpack.unpack(redis_call('HGET', build_key('hooks', id), webhook_id)))
    local due_time = redis_call('ZSCORE', build_key('format1', 'due'), cmsgpack.pack({id, webhook_id}))
    task[5][index] = {webhook_id, config, position, holder, due_time or '0'}
  end
  return task
end

function calls.delete_format1_task(id)
  local task_key = build_key('format1', 'task:' .. id)
  local scope, context, state, rank = unpack(redis_call('HMGET', task_key, 'scope', 'context', 'state', 'rank'))
  for _, list in ipairs(rank and {scope, scope .. state, context, context .. state} or {}) do
    redis_call('ZREM', build_key('list', list), rank .. id)
  end
  for _, webhook_id in ipairs(redis_call('HKEYS', build_key('hooks', id))) do
    redis_call('ZREM', build_key('format1', 'due'), cmsgpack.pack({id, webhook_id}))
  end
  redis_call('UNLINK', task_key, build_key('log', id), build_key('hooks', id))
  redis_call('ZREM', build_key('format1', 'leases'), id)
  redis_call('ZREM', build_key('format1', 'expiry'), id)
end

-- Returns {key, expiry time, value} for each.
function calls.list_format1_claims(limit)
  local claims = list_by_score(build_key('format1', 'claim-expiry'), '+inf', limit)
  for _, claim in ipairs(claims) do claim[3] = redis_call('HGET', build_key('format1', 'claims'), claim[1]) end
  return claims
end

function calls.delete_format1_claim(key)
  redis_call('HDEL', build_key('format1', 'claims'), key)
  redis_call('ZREM', build_key('format1', 'claim-expiry'), key)
end

-- `...` holds each record's end and data in turn. Records that an earlier attempt imported are skipped.
function calls.import_records(id, ...)
  local log_key, fields = build_key('log', id), {...}
  local last_entry = redis_call('XREVRANGE', log_key, '+', '-', 'COUNT', 1)[1]
  local last_end = last_entry and tonumber(last_entry[1]:sub(1, -3)) or 0
  for index = 1, #fields, 2 do
    if tonumber(fields[index]) > last_end then append_record(log_key, fields[index], fields[index + 1]) end
  end
end

-- The next two calls change nothing once the task exists: a faster replica may be serving it already.
function calls.import_webhook(task_id, ...)
  if redis_call('EXISTS', build_key('task', task_id)) == 0 then set_webhook(task_id, ...) end
end

function calls.import_task(packed_head, lease_end, ...)
  local head = decode_head(packed_head)
  if redis_call('EXISTS', build_key('task', head[ID])) == 1 then return end
  write_head({}, head, packed_head)
  set_values(build_key('task', head[ID]), ...)
  set_time(due_tasks, head[ID], tonumber(lease_end))
end
