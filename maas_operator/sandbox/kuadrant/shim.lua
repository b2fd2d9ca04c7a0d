-- The Envoy half of the fake wasm-shim. shim.py makes every decision.
-- shim_filters.py prepends the constants CLUSTER, REQUEST_PATH and STATE_HEADERS.

local METADATA_NAMESPACE = "sandbox.wasm-shim"

local function call_server(handle, path, body, content_type)
  local headers = {
    [":method"] = "POST",
    [":path"] = path,
    [":authority"] = CLUSTER,
    ["x-content-type"] = content_type,
  }
  local response_headers, response_body = handle:httpCall(CLUSTER, headers, body, 0)
  return response_headers[":status"] == "200", response_body or ""
end

local function decode_hex(text)
  return (text:gsub("..", function(pair) return string.char(tonumber(pair, 16)) end))
end

function envoy_on_request(handle)
  local headers, lines = handle:headers(), {}
  for _, name in ipairs(STATE_HEADERS) do
    if headers:get(name) then headers:remove(name) end
  end
  for name, value in pairs(headers) do
    lines[#lines + 1] = name .. " " .. value
  end
  local is_ok, instructions = call_server(handle, REQUEST_PATH, table.concat(lines, "\n"))
  if not is_ok then
    handle:respond({[":status"] = "500"}, "Internal Server Error.\n")
  end
  local denial_headers = {}
  for operation, hex_name, hex_value in instructions:gmatch("(%S+) (%x*) (%x*)\n") do
    local name, value = decode_hex(hex_name), decode_hex(hex_value)
    if operation == "set-header" then
      handle:headers():replace(name, value)
    elseif operation == "set-filter-state" then
      handle:streamInfo():filterState():set(name, "envoy.string", value)
    elseif operation == "set-denial-header" then
      denial_headers[name] = value
    elseif operation == "deny" then
      handle:respond(denial_headers, value)
    elseif operation == "await-response" then
      handle:streamInfo():dynamicMetadata():set(METADATA_NAMESPACE, "pending", value)
    end
  end
end

function envoy_on_response(handle)
  local metadata = handle:streamInfo():dynamicMetadata():get(METADATA_NAMESPACE)
  if not metadata then return end
  local content_type = handle:headers():get("content-type")
  local parts = {metadata.pending .. "\n"}
  for chunk in handle:bodyChunks() do
    parts[#parts + 1] = chunk:length() > 0 and chunk:getBytes(0, chunk:length()) or ""
  end
  -- Envoy holds the last chunk until this call returns.
  if #parts > 1 then call_server(handle, "/response", table.concat(parts), content_type) end
end
