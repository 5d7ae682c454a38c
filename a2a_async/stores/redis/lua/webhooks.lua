-- `webhooks:TASK` is a hash from webhook id to {config, position, holder}.
-- `due-webhooks` is a sorted set of {task id, webhook id} by due time, which is also the end of a holder's lease.

local due_webhooks = prefix .. 'due-webhooks'

local function get_webhook(task_id, webhook_id)
  local packed = redis_call('HGET', build_key('webhooks', task_id), webhook_id)
  if packed then return unpack(cmsgpack.unpack(packed)) end
end

local function set_webhook(task_id, webhook_id, config, position, holder, due_time)
  redis_call('HSET', build_key('webhooks', task_id), webhook_id, cmsgpack.pack({config, tonumber(position), holder}))
  if due_time then redis_call('ZADD', due_webhooks, due_time, cmsgpack.pack({task_id, webhook_id})) end
end

function calls.put_webhook(task_id, webhook_id, config, position)
  if redis_call('EXISTS', build_key('task', task_id)) == 0 then return end
  local exists, stored_position, holder = get_webhook(task_id, webhook_id)
  if exists then
    set_webhook(task_id, webhook_id, config, stored_position, holder)
  else
    set_webhook(task_id, webhook_id, config, position, '', get_time())
  end
end

function calls.list_webhooks(task_id)
  local webhooks = {}
  for index, webhook_id in ipairs(redis_call('HKEYS', build_key('webhooks', task_id))) do
    local config, position = get_webhook(task_id, webhook_id)
    webhooks[index] = {webhook_id, config, position}
  end
  return webhooks
end

function calls.delete_webhook(task_id, webhook_id)
  redis_call('HDEL', build_key('webhooks', task_id), webhook_id)
  redis_call('ZREM', due_webhooks, cmsgpack.pack({task_id, webhook_id}))
end

function calls.acquire_webhook_lease(task_id, webhook_id, holder, position, duration)
  local config, stored_position, current_holder = get_webhook(task_id, webhook_id)
  if not config then return end
  if current_holder ~= '' and current_holder ~= holder then
    local lease_end = redis_call('ZSCORE', due_webhooks, cmsgpack.pack({task_id, webhook_id}))
    if tonumber(lease_end) > get_time() then return end
  end
  position = math.max(position, stored_position)
  set_webhook(task_id, webhook_id, config, position, holder, get_time() + duration)
  return {config, position}
end

function calls.release_webhook_lease(task_id, webhook_id, holder, due_in)
  local config, position, current_holder = get_webhook(task_id, webhook_id)
  if current_holder ~= holder then return end
  set_webhook(task_id, webhook_id, config, position, '', due_in == '' and '+inf' or get_time() + due_in)
end

-- Returns {due time, task id, webhook id} for each.
function calls.list_due_webhooks(limit)
  local webhooks = {}
  for index, due in ipairs(list_by_score(due_webhooks, get_time(), limit)) do
    webhooks[index] = {due[2], unpack(cmsgpack.unpack(due[1]))}
  end
  return webhooks
end
