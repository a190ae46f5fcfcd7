#!lua flags=no-writes
-- Returns {the configuration's version, its source}. A full Redis refuses MULTI.
return {call('HGET', K.CLUSTER, 'config') or '0', call('GET', K.CONFIG) or ''}
