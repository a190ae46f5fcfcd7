#!lua
-- Replace the configuration. Claims made under the old one fail from now on, and whatever waits
-- is matched again. Returns the new version.
-- uses: hosts shapes
call('SET', K.CONFIG, opaque(args.source))
local version = call('HINCRBY', K.CLUSTER, 'config', 1)
for _, shape in ipairs(call('SMEMBERS', K.SHAPES)) do ask_for_match(shape) end
note_opening()
return version
