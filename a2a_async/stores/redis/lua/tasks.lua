-- `task:TASK` is a hash of `Head` (MessagePack), `Owner` (which overrides the head's) and the named values, whose
-- names are lowercase. `log:TASK` and `journal:TASK` are streams.
-- `due-tasks` and `task-expiry` are sorted sets of task ids by time. `listing` is a lexicographic index.

local due_tasks, task_expiry, listing = prefix .. 'due-tasks', prefix .. 'task-expiry', prefix .. 'listing'

-- Indexes into a decoded Head.
local ID, CONTEXT_ID, SCOPE, STATE, UPDATED, POSITION, OWNER, EXPIRES, VERSION, WAKE_TIME =
  1, 2, 3, 5, 6, 7, 10, 11, 12, 15

-- cmsgpack grows a table field by field, which costs more than the fields. This skips the array's header,
-- which has one byte for up to 15 fields.
local function decode_head(packed_head)
  return {cmsgpack.unpack(packed_head:sub(2))}
end

-- The operator `..` would format the length as a float, which is several times slower.
local function format_length(text)
  return string.format('%d:', #text)
end

-- The prefix of the members of one filter. With the lengths, no filter's prefix begins another's.
local function build_filter(scope, context_id, state)
  local context = context_id and format_length(context_id) .. context_id or '*'
  return format_length(scope) .. scope .. context .. state .. ':'
end

-- A member is a filter's prefix and a sort key: `updated` as 16 hexadecimal digits, then the task id. A task matches
-- two filters: its scope and its context, each with its state.
local function build_members(head)
  local sort_key = string.format('%016x', head[UPDATED]) .. head[ID]
  return build_filter(head[SCOPE], nil, head[STATE]) .. sort_key,
    build_filter(head[SCOPE], head[CONTEXT_ID], head[STATE]) .. sort_key
end

local function update_listing(old_head, head)
  if old_head[STATE] == head[STATE] and old_head[UPDATED] == head[UPDATED] then return end
  if old_head[ID] then redis_call('ZREM', listing, build_members(old_head)) end
  local by_scope, by_context = build_members(head)
  redis_call('ZADD', listing, '0', by_scope, '0', by_context)
end

local function set_time(index_key, id, time)
  if time == 0 then redis_call('ZREM', index_key, id) else redis_call('ZADD', index_key, time, id) end
end

-- `...` holds names and values in turn.
local function set_values(task_key, ...)
  local fields = {...}
  for index = 1, #fields, 2 do
    local name, value = fields[index], fields[index + 1]
    if value == '' then redis_call('HDEL', task_key, name) else redis_call('HSET', task_key, name, value) end
  end
end

local function write_head(old_head, head, packed_head)
  redis_call('HSET', build_key('task', head[ID]), 'Head', packed_head, 'Owner', head[OWNER])
  update_listing(old_head, head)
  if head[EXPIRES] ~= (old_head[EXPIRES] or 0) then set_time(task_expiry, head[ID], head[EXPIRES]) end
end

local publish_command, origin, lease_end

-- `settings` is the same in all appends of a batch. It is MessagePack, as is `webhook`: {id, position}, or empty.
function calls.append_events(settings, expected_owner, packed_head, events, journal, webhook, config, ...)
  if not origin then
    settings = cmsgpack.unpack(settings)
    publish_command, origin, lease_end = settings[1], settings[2], string.format('%.6f', get_time() + settings[3])
  end
  local head = decode_head(packed_head)
  local id, owner = head[ID], head[OWNER]
  local task_key = build_key('task', id)
  local stored = redis_call('HMGET', task_key, 'Head', 'Owner')
  local old_head = stored[1] and decode_head(stored[1]) or {}
  if (old_head[VERSION] or 0) ~= head[VERSION] - 1 or (stored[2] or '') ~= expected_owner then return false end

  if events ~= '' then append_record(build_key('log', id), head[POSITION], events) end
  if journal ~= '' then append_record(build_key('journal', id), head[VERSION], journal) end
  write_head(old_head, head, packed_head)
  if ... then set_values(task_key, ...) end
  if owner ~= '' then
    if owner ~= expected_owner then set_time(due_tasks, id, lease_end) end
  elseif stored[1] or head[WAKE_TIME] ~= 0 then
    set_time(due_tasks, id, head[WAKE_TIME])
  end
  if webhook ~= '' then
    local webhook_id, position = unpack(cmsgpack.unpack(webhook))
    calls.put_webhook(id, webhook_id, config, position)
  end
  if events ~= '' then redis_call(publish_command, build_key('appends', id), origin) end
  return true
end

-- Returns the head, the owner and the values named in `...`.
function calls.load_task(id, ...)
  return redis_call('HMGET', build_key('task', id), 'Head', 'Owner', ...)
end

-- `...` holds the states. Returns the number of matches from `min_key` on, and {sort key, head, owner} for the latest
-- `limit` of those before `max_key`. Lua compares strings by locale, so the caller decides between equal times.
function calls.list_heads(scope, context_id, min_key, max_key, limit, ...)
  local total, matches = 0, {}
  for _, state in ipairs({...}) do
    local filter = build_filter(scope, context_id ~= '' and context_id, state)
    local minimum = '[' .. filter .. min_key
    local count = redis_call('ZLEXCOUNT', listing, minimum, '(' .. filter .. 'g')
    local maximum = '(' .. filter .. max_key
    local members = count > 0 and redis_call('ZREVRANGEBYLEX', listing, maximum, minimum, 'LIMIT', 0, limit)
    for _, member in ipairs(members or {}) do
      local sort_key = member:sub(#filter + 1)
      matches[#matches + 1] = {sort_key = sort_key, updated = tonumber(sort_key:sub(1, 16), 16)}
    end
    total = total + count
  end
  table.sort(matches, function(first, second) return first.updated > second.updated end)
  local rows, last_match = {}, matches[tonumber(limit)]
  for index, match in ipairs(matches) do
    if last_match and match.updated < last_match.updated then break end
    rows[index] = {match.sort_key, unpack(calls.load_task(match.sort_key:sub(17)))}
  end
  return {total, rows}
end

function calls.renew_lease(id, owner, lease)
  if owner == '' or redis_call('HGET', build_key('task', id), 'Owner') ~= owner then return false end
  set_time(due_tasks, id, get_time() + lease)
  return true
end

function calls.revoke_owner(id, revoked_owner, publish_command)
  if (redis_call('HGET', build_key('task', id), 'Owner') or '') == '' then return end
  redis_call('HSET', build_key('task', id), 'Owner', revoked_owner)
  calls.publish_signal(id, publish_command)
end

-- Returns {due time, head, owner} for each.
function calls.list_due_tasks(limit)
  local rows = {}
  for index, due in ipairs(list_by_score(due_tasks, get_time(), limit)) do
    rows[index] = {due[2], unpack(calls.load_task(due[1]))}
  end
  return rows
end

local function delete_task(id)
  local task_key = build_key('task', id)
  local packed_head = redis_call('HGET', task_key, 'Head')
  if packed_head then redis_call('ZREM', listing, build_members(decode_head(packed_head))) end
  for _, webhook_id in ipairs(redis_call('HKEYS', build_key('webhooks', id))) do
    calls.delete_webhook(id, webhook_id)
  end
  redis_call('UNLINK', task_key, build_key('log', id), build_key('journal', id))
  redis_call('ZREM', due_tasks, id)
  redis_call('ZREM', task_expiry, id)
end
